"""What a GPU needs of a step, as far as a CPU can show it."""

from collections import Counter

import pytest
import torch
from support import PROMPTS
from torch.overrides import TorchFunctionMode

from unmask.models.backends.native.forward import Transformer


@pytest.fixture
def seen(monkeypatch):
    """The arguments of each forward on tensors."""
    calls, forward = [], Transformer.forward

    def watched(model, *arguments):
        calls.append(arguments)
        return forward(model, *arguments)

    monkeypatch.setattr(Transformer, "forward", watched)
    return calls


@pytest.mark.parametrize("preset", ["guided", "fast", "llada"])
def test_a_run_uses_at_most_four_shapes(guided, seen, preset):
    guided.generate(PROMPTS[1], preset=preset, early_stop=False)
    shapes = {
        (
            packed.numbers.shape,
            packed.spans,
            turns.shape,
            *(s.shape for s in packed.stores if s is not None),
        )
        for packed, turns in seen
    }
    assert len(seen) > 8
    assert len(shapes) <= 4
    assert len({id(turns) for _, turns in seen}) == 1


@pytest.mark.slow
@pytest.mark.parametrize("rows", [1, 2])
def test_the_cached_step_compiles_whole_and_once_a_shape(guided, monkeypatch, rows):
    model, graphs = guided._engine.model.denoiser, []
    asked = {"preset": "llada", "cache": "dual", "length": 64, "early_stop": False}
    expected = guided.generate_batch(PROMPTS[:rows], **asked)

    def backend(graph, examples):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, examples)

    compiled = torch.compile(model.forward, backend=backend, fullgraph=True, dynamic=False)
    monkeypatch.setitem(vars(model), "forward", compiled)
    found = guided.generate_batch(PROMPTS[:rows], **asked)
    torch.compiler.reset()
    assert [one.token_ids for one in found] == [one.token_ids for one in expected]
    assert len(graphs) == {1: 4, 2: 5}[rows]


class Crossings(TorchFunctionMode):
    """Counts what would cross between host and device, were the model's tensors on one."""

    WAITS = frozenset(
        [
            "cpu",
            "numpy",
            "item",
            "tolist",
            "nonzero",
            "__bool__",
            "__int__",
            "__float__",
            "__index__",
        ]
    )

    def __init__(self):
        super().__init__()
        self.counts, self.on_host = Counter(), []

    def __torch_function__(self, function, types, arguments=(), options=None):
        name = function.__name__
        from_host = bool(arguments) and any(arguments[0] is one for one in self.on_host)
        self.counts["waits"] += name in self.WAITS and not from_host
        index = arguments[1] if name in ("__getitem__", "__setitem__") else ()
        parts = index if isinstance(index, tuple) else (index,)
        listed = any(isinstance(one, list) or hasattr(one, "__array_interface__") for one in parts)
        self.counts["uploads"] += name in ("tensor", "as_tensor") or listed
        joined = arguments[0] if name == "cat" else ()
        assert not any(one is other for one in joined for other in self.on_host)
        result = function(*arguments, **options or {})
        if name == "cpu" or from_host:
            self.on_host.append(result)
        return result


@pytest.mark.parametrize("preset", ["guided", "fluent", "fast", "llada"])
def test_a_step_makes_one_upload_and_one_wait(guided, monkeypatch, preset):
    frames, from_numpy = (
        guided.stream(PROMPTS[1], preset=preset, early_stop=False),
        torch.from_numpy,
    )
    next(frames)  # it places what is kept on the device
    crossings = Crossings()
    monkeypatch.setattr(
        torch, "from_numpy", lambda array: crossings.counts.update(["uploads"]) or from_numpy(array)
    )
    with crossings:
        steps = len([*frames])
    assert crossings.counts == {"uploads": steps, "waits": steps}


def test_a_second_look_at_the_logits_mixes_no_devices(guided):
    with Crossings() as crossings:
        result = guided.generate(PROMPTS[1], order="margin", ending_delay=10, length=8)
    assert crossings.counts["waits"] == 2 * result.forwards


def test_keys_and_values_are_allocated_once_and_zeroed(pangu, seen):
    prompt = pangu._engine.prepare(PROMPTS[0], {}).framing.before
    frames = pangu.stream(PROMPTS[0], length=64, early_stop=False)
    next(frames)
    (store,) = seen[0][0].stores
    assert store[..., : len(prompt), :].all()
    assert not store[..., len(prompt) :, :].any()
    assert [*frames]
    assert all(one is store for packed, _ in seen for one in packed.stores)
