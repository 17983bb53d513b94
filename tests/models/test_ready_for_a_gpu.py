"""What a GPU needs of a step, as far as a CPU can show it."""

from contextlib import contextmanager
from types import SimpleNamespace

import bench_host
import pytest
import torch
import twins
from support import LLADA, PROMPTS, TABLES

import unmask
from unmask.models.backends.native import compiling
from unmask.models.backends.native.transformer import Transformer

CACHED = {"preset": "llada", "cache": "dual", "length": 16, "block_length": 8, "early_stop": False}


@pytest.fixture
def seen(monkeypatch):
    """What each forward ran on."""
    calls, through_layers = [], Transformer.through_layers

    def watched(model, packed, rotations):
        calls.append(packed)
        return through_layers(model, packed, rotations)

    monkeypatch.setattr(Transformer, "through_layers", watched)
    return calls


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    folder = bench_host.write_narrow(tmp_path_factory.mktemp("narrow"))
    return unmask.load(folder, TABLES, "cpu")._engine


@pytest.mark.parametrize("preset", ["guided", "fast", "llada"])
def test_a_run_uses_at_most_four_shapes(guided, seen, preset):
    guided.generate(PROMPTS[1], preset=preset, early_stop=False)
    assert len(seen) > 8
    assert len({(packed.groups, packed.wanted.shape) for packed in seen}) <= 4


def test_a_cached_steps_shape_depends_only_on_its_rows_and_their_reach(tmp_path):
    engine = unmask.load(bench_host.write_narrow(tmp_path, layers=1), None, "cpu")._engine
    cached, _ = bench_host.shapes_under_load(engine, steps=120, rows=5)
    assert len(cached) > 80
    allowed = {
        (((rows, 1, 32, 8), (rows, 1, keys, 8)),) for rows in range(1, 6) for keys in (128, 192)
    }
    assert {*cached} <= allowed


@pytest.mark.parametrize("preset", ["guided", "fluent", "fast", "llada"])
def test_a_step_makes_one_wait_and_at_most_two_uploads(guided, preset):
    frames = guided.stream(PROMPTS[1], preset=preset, early_stop=False)
    next(frames)  # it places what is kept on the device
    with bench_host.counting() as counts:
        steps = len([*frames])
    assert counts["waits"] == steps <= counts["uploads"] <= 2 * steps


def test_sixteen_mixed_rows_cost_the_host_little_more_than_one(narrow):
    one, sixteen = (bench_host.counts_of_a_step(narrow, bench_host.mixed(n)) for n in (1, 16))
    assert (sixteen["waits"], sixteen["uploads"]) == (1, 2)
    assert sixteen["operations"] <= 1.3 * one["operations"]


def test_keys_and_values_stay_where_they_are_during_a_run(guided, seen):
    allocations = {seen[-1].shelves[0].allocation for _ in guided.stream(PROMPTS[0], **CACHED)}
    assert len(allocations) == 1


@pytest.mark.slow
def test_a_compiled_model_answers_alike_and_compiles_nothing_more(plain):
    pipe = unmask.load(LLADA, None, "cpu", compile=True)
    with torch.compiler.set_stance("fail_on_recompile"):
        for rows in (1, 5):
            found, expected = (
                one.generate_batch(PROMPTS[:rows], **CACHED) for one in (pipe, plain)
            )
            assert [one.token_ids for one in found] == [one.token_ids for one in expected]
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"]
    torch.compiler.reset()


def test_compile_is_refused_where_it_cannot_work(monkeypatch, tmp_path):
    twins.nemotron(tmp_path)
    with pytest.raises(unmask.UnmaskError, match=r"compile cannot be used with .* dense"):
        unmask.load(tmp_path, None, "cpu", compile=True)
    monkeypatch.setenv("SPACES_ZERO_GPU", "true")
    with pytest.raises(unmask.UnmaskError, match="compile cannot be used on ZeroGPU"):
        unmask.load(LLADA, None, compile=True)


class Recording(torch.utils._python_dispatch.TorchDispatchMode):
    """Like a CUDA graph, it replays the same operations on the same memory, without Python."""

    replays = 0

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        assert "_local_scalar" not in str(function), "a graph cannot wait for the device"
        result = function(*arguments, **options or {})
        self.calls.append((function, arguments, options or {}, result))
        return result

    def replay(self):
        Recording.replays += 1
        for function, arguments, options, result in self.calls:
            again = function(*arguments, **options)
            if isinstance(result, torch.Tensor) and again.data_ptr() != result.data_ptr():
                result.copy_(again)


def test_replayed_graphs_answer_alike_while_rows_leave(plain, monkeypatch):
    @contextmanager
    def graph(recording, *_):
        with recording:
            yield

    stand_ins = {"CUDAGraph": Recording, "graph": graph, "graph_pool_handle": SimpleNamespace}
    for name, stand_in in (stand_ins | {"Stream": lambda device: None}).items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    engine = unmask.load(LLADA, None, "cpu")._engine
    compiling.record_graphs(engine.model.denoiser)

    def answers(engine):
        asked = [CACHED | {"length": length} for length in (8, 24, 16)]
        return [one.token_ids for one in engine.finish([*map(engine.prepare, PROMPTS, asked)])]

    assert answers(engine) == answers(engine) == answers(plain._engine)
    assert Recording.replays > 30
