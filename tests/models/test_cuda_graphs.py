"""The graphs' padding, buffers and self-check, with a recorder that works on a CPU."""

from contextlib import nullcontext

import bench_host
import numpy as np
import pytest
import torch
from support import LLADA, PROMPTS, twin
from torch.utils._python_dispatch import TorchDispatchMode

import unmask
from decoding.denoiser import Pass
from unmask import loader
from unmask.models.backends.weight_updates import update_weights
from unmask.models.loading.placement import Placement
from unmask.models.runner import cuda_graphs
from unmask.models.runner.cuda_graphs import SIZES


class Graph(TorchDispatchMode):
    """Like a CUDA graph, it replays the same operations on the same memory, without Python."""

    replays = 0

    def capture_begin(self, pool, capture_error_mode):
        self.calls = []
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        if "_local_scalar" in str(function) or "item" in str(function):
            raise RuntimeError("operation not permitted when stream is capturing")
        result = function(*arguments, **options or {})
        self.calls.append((function, arguments, options or {}, result))
        return result

    def replay(self):
        Graph.replays += 1
        for function, arguments, options, result in self.calls:
            again = function(*arguments, **options)
            if isinstance(result, torch.Tensor) and again.data_ptr() != result.data_ptr():
                result.copy_(again)


@pytest.fixture
def load(monkeypatch):
    """Loads a model as on CUDA, through the real recorder."""
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    for name in ("graph_pool_handle", "Stream", "synchronize", "stream"):
        monkeypatch.setattr(torch.cuda, name, lambda *_: nullcontext())
    monkeypatch.setattr(cuda_graphs, "_stand_in", cuda_graphs._cuda_recorder(torch.device("cpu")))
    monkeypatch.setattr(loader, "should_record", lambda placement: True)
    return lambda model=LLADA: unmask.load(model, None, "cpu")


def answers(pipe):
    asked = {"preset": "llada", "cache": "dual", "length": 24, "block_length": 8}
    return [one.token_ids for one in pipe.generate_batch(PROMPTS, **asked)]


def test_replayed_graphs_answer_alike_while_rows_leave(plain, load):
    pipe, Graph.replays = load(), 0
    assert (answers(pipe), pipe.notices) == (answers(plain), [])
    assert Graph.replays > 20


def test_padding_and_earlier_forwards_reach_no_row(tmp_path):
    oracle = twin(tmp_path, "llama", num_hidden_layers=3, max_position_embeddings=2048)
    oracle.config.is_causal = False
    model, rng = unmask.load(tmp_path, None, "cpu")._engine.model.denoiser, np.random.default_rng(0)
    assert model.record_graphs() is None
    for lengths in [(1,), (9,), (30, 3), (9,), (70, 70, 1), (600, 424), (600, 425)]:
        texts = [rng.integers(490, size=n) for n in lengths]
        with torch.inference_mode():
            for buffer in model.graphs._buffers:
                buffer.fill_(torch.nan)
            found = model([Pass(ids, np.arange(len(ids))) for ids in texts])
            expected = [oracle(torch.from_numpy(ids[None])).logits[0] for ids in texts]
        torch.testing.assert_close(found, torch.cat(expected), atol=1e-3, rtol=0)
        assert model.graphs._buffers[0][0].isnan().all() == (sum(lengths) > SIZES[-1])


def test_graphs_follow_updated_weights(load):
    model = load()._engine.model
    name, one = "model.transformer.blocks.0.attn_out.weight", Pass(np.arange(9), np.arange(9))
    with torch.inference_mode():
        before = model.denoiser([one])
        update_weights(model.denoiser, model.placement, [(name, torch.eye(64))])
        replayed, model.denoiser.graphs = model.denoiser([one]), None
        torch.testing.assert_close(replayed, model.denoiser([one]), atol=1e-4, rtol=0)
    assert not torch.allclose(replayed, before, atol=0.01)


@pytest.mark.parametrize("fault", ["a stale input", "a wait for the device"])
def test_a_faulty_recording_is_told_once_and_not_used(plain, load, monkeypatch, fault):
    def faulty(graphs, number, size):
        x, attention, rotations, qkv = (one[:size] for one in graphs._buffers)
        if fault == "a wait for the device":
            x.sum().item()
        elif size == 40:  # a copy that the recording does not see
            attention = torch.from_numpy(attention.numpy().copy())
        x[:], qkv[:] = graphs._segment(number, x, attention, rotations)

    monkeypatch.setattr(cuda_graphs.CudaGraphs, "_run", faulty)
    pipe, Graph.replays = load(), 0
    (notice,) = pipe.notices
    assert "CUDA graphs are off" in notice
    assert ("for 40 tokens" if fault == "a stale input" else "not permitted") in notice
    assert (answers(pipe), Graph.replays) == (answers(plain), 0)


def test_graphs_are_the_default_on_cuda_alone(monkeypatch):
    def wanted(device="cuda", **more):
        return cuda_graphs.should_record(Placement(torch.device(device), torch.float16, **more))

    assert wanted()
    assert not any([wanted("cpu"), wanted("mps"), wanted(quantize="8bit")])
    for variable, value in [("SPACES_ZERO_GPU", "true"), ("UNMASK_CUDA_GRAPHS", "0")]:
        with monkeypatch.context() as patch:
            patch.setenv(variable, value)
            assert not wanted()


def test_few_sizes_serve_a_busy_server_with_little_padding(tmp_path):
    assert len(SIZES) <= 48
    assert all(min(s for s in SIZES if s >= n) < 1.25 * n for n in range(1, SIZES[-1] + 1))
    engine = unmask.load(bench_host.write_narrow(tmp_path, layers=1), None, "cpu")._engine
    assert np.mean(np.array(bench_host.tokens_under_load(engine, 120)) <= SIZES[-1]) >= 0.95
