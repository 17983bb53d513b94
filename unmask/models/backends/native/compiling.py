"""`compile=True`: fewer calls from Python for the same arithmetic.

torch.compile fuses all that lies between two layers' attention. Every layer and every batch size
shares that code, so it compiles in seconds. On CUDA the layers' kernels are then also recorded as
one graph for each shape of a forward.
"""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from decoding.denoiser import Denoiser, Pass
from unmask.errors import UnmaskError, first_line
from unmask.models.backends.native.transformer import Transformer
from unmask.models.backends.packing import Packed
from unmask.models.backends.pool import Pool

Layers = Callable[[Packed, Tensor], tuple[Tensor, Tensor]]
_MOST_GRAPHS = 64
_MOST_TOKENS = 1024  # in a graph; beyond that the arithmetic hides Python's time


def compile_model(model: Denoiser) -> None:
    assert isinstance(model, Transformer)
    # The guards check the sizes, so the compiled code need not.
    compiled = torch.compile(
        model.between_attentions, fullgraph=True, options={"size_asserts": False}
    )
    model.between_attentions = compiled  # type: ignore[method-assign]
    try:
        with torch.inference_mode():
            for tokens in (32, 48):  # the second length makes the code general
                model([Pass(np.zeros(tokens, np.int64), np.zeros(1, np.int64))])
    except RuntimeError as error:
        needs = "Triton" if model.embedding.is_cuda else "a C++ compiler"
        raise UnmaskError(
            f"torch.compile failed ({first_line(error)}); check that {needs} is installed, or "
            "load the model without compile."
        ) from error
    if model.embedding.is_cuda:
        record_graphs(model)


def record_graphs(model: Transformer) -> None:
    model.pool = Pool(model.dimensions.cache_sizes, keep_empty=True)  # a graph holds addresses
    model.through_layers = _Graphs(model.through_layers, model.embedding.device)  # type: ignore[method-assign]


class _Graph(NamedTuple):
    recorded: torch.cuda.CUDAGraph
    numbers: Tensor  # its input
    outputs: tuple[Tensor, Tensor]  # valid until any graph is replayed


class _Graphs:
    """A shape runs as usual the first time, which warms it up, and is recorded the second."""

    def __init__(self, run: Layers, device: torch.device) -> None:
        self._run, self._memory = run, torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream(device)
        self._seen: set[Hashable] = set()
        self._graphs: dict[Hashable, _Graph] = {}  # the last one used is the last

    def __call__(self, packed: Packed, rotations: Tensor) -> tuple[Tensor, Tensor]:
        addresses = (shelf and shelf.allocation for shelf in packed.shelves)
        key = packed.groups, len(rotations), *addresses
        if key not in self._graphs and key not in self._seen:
            if len(self._seen) > _MOST_GRAPHS:
                self._seen.clear()
            if sum(group.tokens for group in packed.groups) <= _MOST_TOKENS:
                self._seen.add(key)
            return self._run(packed, rotations)
        graph = self._graphs.pop(key) if key in self._graphs else self._record(packed, rotations)
        self._graphs[key] = graph
        if len(self._graphs) > _MOST_GRAPHS:
            del self._graphs[next(iter(self._graphs))]
        graph.numbers.copy_(packed.numbers)
        graph.recorded.replay()
        return graph.outputs

    def _record(self, packed: Packed, rotations: Tensor) -> _Graph:
        recorded, numbers = torch.cuda.CUDAGraph(), packed.numbers.clone()
        with torch.cuda.graph(recorded, self._memory, self._stream, "thread_local"):
            outputs = self._run(packed._replace(numbers=numbers), rotations)
        return _Graph(recorded, numbers, outputs)
