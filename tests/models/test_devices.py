"""What must hold on hardware that the tests do not have."""

import os
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import LLADA, PROMPTS, ROOT
from torch.utils._python_dispatch import TorchDispatchMode

import unmask
from decoding.denoiser import without_cudnn_attention
from decoding.sampler.operations import top_ids
from unmask.models.loading import default_model, hardware

CUDA = torch.device("cuda")


@given(
    st.integers(0, 999), st.integers(1, 9000), st.integers(1, 70), st.sampled_from([1, 3, 10**6])
)
def test_top_k_equals_a_plain_sort(seed, size, k, levels):
    rng = np.random.default_rng(seed)
    values = -rng.integers(levels, size=(3, size)).astype(np.float32) / 7
    values[rng.random(values.shape) < rng.choice([0, 0.5, 0.999])] = -np.inf
    expected = np.argsort(-values, kind="stable")[:, :k]
    for is_mps in (False, True):
        with mock.patch.object(torch.Tensor, "is_mps", is_mps):
            assert top_ids(torch.from_numpy(values), k).tolist() == expected.tolist()


class WhatMpsLacks(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        dtypes = {one.dtype for one in args if isinstance(one, torch.Tensor)}
        assert torch.float64 not in dtypes, func
        assert torch.int64 not in dtypes or not any(n in str(func) for n in ("topk", "sort")), func
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    "settings",
    [{"preset": "fluent"}, {"preset": "pangu-code"}, {"choice": "independent", "temperature": 1}],
)
def test_decoding_uses_nothing_that_mps_lacks(guided, settings):
    with WhatMpsLacks(), mock.patch.object(torch.Tensor, "is_mps", True):
        assert guided.generate(PROMPTS[2], length=8, **settings).text
        with pytest.raises(AssertionError):
            torch.arange(3).topk(1)


def test_forwards_that_overlap_leave_cudnn_as_it_was():
    first, second = without_cudnn_attention(), without_cudnn_attention()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert not torch.backends.cuda.cudnn_sdp_enabled()
    second.__exit__(None, None, None)
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_attention_is_kept_off_cudnn_during_a_forward_only():
    def logits_fn(ids):
        allowed.append(torch.backends.cuda.cudnn_sdp_enabled())
        return torch.zeros(*ids.shape, 4)

    allowed = []
    next(unmask.decode_ids(logits_fn, [0], 1, length=1))
    assert (allowed, torch.backends.cuda.cudnn_sdp_enabled()) == ([False], True)


@pytest.fixture
def card(monkeypatch):
    """A card with 4 GB free, and 6 GB more that torch has cached."""
    facts = {"is_available": True, "device_count": 1, "mem_get_info": (4e9, 16e9)}
    for name, value in (facts | {"memory_reserved": 7e9, "memory_allocated": 1e9}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)


@pytest.mark.parametrize(
    ("capability", "parameters", "dtype"),
    [((8, 0), 1e9, torch.bfloat16), ((7, 5), 2e9, torch.float32), ((7, 5), 4e9, torch.float16)],
)
def test_a_card_gets_a_type_that_it_has(card, monkeypatch, capability, parameters, dtype):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert hardware.free_bytes(CUDA) == 10e9
    chosen, notice = hardware.dtype_for(parameters, CUDA)
    assert (chosen, bool(notice)) == (dtype, dtype == torch.float16)


def test_an_unsupported_card_gives_way_to_the_cpu(card, monkeypatch):
    def ones(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch, "ones", ones)
    pipe = unmask.load(LLADA, scorer=None)
    assert " on cpu " in repr(pipe)
    assert "no kernel image" in pipe.notices[0]
    with pytest.raises(unmask.UnmaskError, match="no kernel image"):
        unmask.load(LLADA, device="cuda")


def test_a_cpu_only_build_is_named(monkeypatch):
    for name in ("cuda", "hip"):
        monkeypatch.setattr(torch.version, name, None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    for name in ("is_built", "is_available"):
        monkeypatch.setattr(torch.backends.mps, name, lambda: False)
    monkeypatch.setattr("shutil.which", lambda name: name)
    assert "CPU-only build" in unmask.load(LLADA, scorer=None).notices[0]
    assert (
        "CPU-only build"
        in next(default_model.picks(hardware.LoadOptions.of("auto", "auto", None))).reason
    )
    with pytest.raises(unmask.UnmaskError, match="CPU-only build"):
        unmask.load(LLADA, device="cuda")


def test_zerogpu_never_settles_for_a_smaller_model(hub, monkeypatch):
    monkeypatch.setenv("SPACES_ZERO_GPU", "true")
    monkeypatch.setattr(default_model, "SMALL_CHAT", str(LLADA))
    with pytest.raises(unmask.UnmaskError, match="GSAI-ML/LLaDA-8B-Instruct"):
        unmask.load(scorer=None)


@pytest.mark.slow
def test_a_run_of_many_shapes_leaves_little_memory_behind():
    script = f"""
import psutil, unmask
pipe = unmask.load({str(LLADA)!r}, None, "cpu")
pipe.generate("Hi", length=4)
before = psutil.Process().memory_info().rss
pipe.generate("Hi", length=192, steps=192, block_length=192, early_stop=False)
print(psutil.Process().memory_info().rss - before)
"""
    unset = {name: value for name, value in os.environ.items() if "CACHE_CAPACITY" not in name}
    assert int(subprocess.check_output([sys.executable, "-c", script], env=unset)) < 30e6


@pytest.mark.slow
def test_the_gpu_benchmark_needs_neither_the_server_nor_an_install():
    script = """
import runpy, sys
sys.modules |= dict.fromkeys(["gradio", "spaces", "fastapi", "pyarrow", "cloudpickle"])
sys.modules |= dict.fromkeys(["charset_normalizer", "matplotlib"])
sys.path.insert(0, "scripts/benchmarks")
sys.argv = ["bench_gpu.py", "--device", "cpu", "--small"]
runpy.run_path("scripts/benchmarks/bench_gpu.py", run_name="__main__")
"""
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    printed = subprocess.check_output(
        [sys.executable, "-c", script], cwd=ROOT, env=offline, text=True
    )
    assert "differ from the CPU: none" in printed
    assert "Cached step, 16 at once" in printed
