"""CUDA graphs of all that lies between one layer's attention and the next one's.

That work treats each token alone, so its only size is the number of tokens, and a few padded sizes
serve any mix of prompts, blocks and cache lengths. Attention itself is launched as usual.
"""

import os
from bisect import bisect_left
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from unmask.models.loading.hardware import on_zerogpu
from unmask.models.loading.placement import Placement

# Padding adds less than a quarter. Beyond the last size, the arithmetic hides Python's time.
SIZES = (
    *range(1, 8),
    *(quarters << shift for shift in range(1, 7) for quarters in range(4, 8)),
    *range(512, 1025, 64),
)

# (the next layer's number, x, attention's output, rotations) -> that layer's x and its q, k and v
Segment = Callable[[int, Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]
Replay = Callable[[], None]


def should_record(placement: Placement) -> bool:
    """Decides whether to record. A ZeroGPU worker is short-lived, and 8-bit products wait."""
    is_able = placement.device.type == "cuda" and not on_zerogpu() and placement.quantize != "8bit"
    return is_able and os.environ.get("UNMASK_CUDA_GRAPHS") != "0"


class CudaGraphs:
    def __init__(self, segment: Segment, layers: range, examples: tuple[Tensor, ...]) -> None:
        """Records every size, and raises a RuntimeError unless each replays what `segment` does.

        `examples` are one token's x, attention output, rotations, and q, k and v.
        """
        self._segment, device = segment, examples[0].device
        # All graphs read and write these, and keep nothing else between replays.
        self._buffers = [one.new_zeros(SIZES[-1], *one.shape[1:]) for one in examples]
        self._replays: dict[int, dict[int, Replay]] = {}
        record = _cuda_recorder(device) if device.type == "cuda" else _stand_in
        generator = torch.Generator(device).manual_seed(0)
        for size in reversed(SIZES):  # so that the smaller ones reuse the memory of the largest
            self._replays[size] = record({n: partial(self._run, n, size) for n in layers})
            for number in layers:
                self._check(number, size, generator)

    def segment_for(self, rotations: Tensor) -> Segment:
        """Begins a forward. What each call returns is valid until the next call."""
        tokens = len(rotations)
        if tokens > SIZES[-1]:
            return self._segment
        replays = self._replays[SIZES[bisect_left(SIZES, tokens)]]
        own_x, own_attention, own_rotations, qkv = (one[:tokens] for one in self._buffers)
        own_rotations.copy_(rotations)

        def replay(number: int, x: Tensor, attention: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
            if x is not own_x:
                own_x.copy_(x)
            own_attention.copy_(attention)
            replays[number]()
            return own_x, qkv

        return replay

    def _run(self, number: int, size: int) -> None:
        x, attention, rotations, qkv = (one[:size] for one in self._buffers)
        new_x, new_qkv = self._segment(number, x, attention, rotations)
        x.copy_(new_x)
        qkv.copy_(new_qkv)

    def _check(self, number: int, size: int, generator: torch.Generator) -> None:
        """Uses inputs that the recording never saw, so that a stale one shows."""
        x, attention, rotations = (
            torch.empty_like(one[:size]).uniform_(-1, 1, generator=generator)
            for one in self._buffers[:3]
        )
        expected = self._segment(number, x, attention, rotations)
        found = self.segment_for(rotations)(number, x, attention, rotations)
        for ours, eager in zip(found, expected, strict=True):
            # The kernels are the same, so at most the order of a sum may differ.
            if not (ours - eager).abs().max() <= 4 * torch.finfo(x.dtype).eps * eager.abs().max():
                raise RuntimeError(f"the graph for {size} tokens gives other results")


def _stand_in(runs: dict[int, Replay]) -> dict[int, Replay]:
    """Records nothing. With it, a CPU runs the same padding and the same buffers."""
    return runs


def _cuda_recorder(device: torch.device) -> Callable[[dict[int, Replay]], dict[int, Replay]]:
    pool, stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(device)

    def record(runs: dict[int, Replay]) -> dict[int, Replay]:
        # Not `torch.cuda.graph`, which would empty the allocator's cache for each graph.
        graphs = {number: torch.cuda.CUDAGraph() for number in runs}
        torch.cuda.synchronize(device)
        with torch.cuda.stream(stream):
            for number, run in runs.items():
                run()  # loads kernels and makes workspaces, which a recording may not
                graphs[number].capture_begin(pool, capture_error_mode="thread_local")
                try:
                    run()
                finally:
                    graphs[number].capture_end()
        torch.cuda.synchronize(device)
        return {number: graph.replay for number, graph in graphs.items()}

    return record
