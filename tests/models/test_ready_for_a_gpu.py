"""What a GPU needs of a step, as far as a CPU can show it."""

import bench_host
import pytest
import torch
import twins
from support import LLADA, PROMPTS, TABLES

import unmask
from decoding.choosing.constraint import block, shortlist

CACHED = {"preset": "llada", "cache": "dual", "length": 16, "block_length": 8, "early_stop": False}


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    folder = bench_host.write_narrow(tmp_path_factory.mktemp("narrow"))
    return unmask.load(folder, TABLES, "cpu")._engine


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


@pytest.mark.parametrize("model", ["guided", "pangu"])  # of which the second may think first
def test_sixteen_constrained_rows_wait_twice_a_step(request, monkeypatch, model):
    def answers():
        asked = {"regex": "( [a-z]+)+", "length": 8, "block_length": 8, "early_stop": False}
        return pipe.generate_batch([f"Count to {n}." for n in range(16)], batch_size=16, **asked)

    pipe = request.getfixturevalue(model)
    expected = [one.token_ids for one in answers()]
    monkeypatch.setattr(block, "shortlist", shortlist.on_the_device)
    with bench_host.counting() as counts:
        found = answers()
    assert [one.token_ids for one in found] == expected
    assert counts["waits"] <= 2 * (max(one.forwards for one in found) + 1)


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
