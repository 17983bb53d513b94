"""Matrix products, through the library that is fastest for their size."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def _fewest_rows_for_onednn() -> float:
    """Returns the number of rows from which oneDNN's float32 product beats torch's default, MKL.

    It is twice as fast on a block's few rows, and on AMD's processors even on one.
    """
    if not (torch.backends.mkl.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")):
        return math.inf
    with suppress(OSError), Path("/proc/cpuinfo").open() as described:
        if "AuthenticAMD" in described.read(200):
            return 1
    return 5


# By default oneDNN keeps 1,024 compiled shapes a thread: 410 MB after one long run. A forward
# needs nine.
for _capacity in ("LRU_CACHE_CAPACITY", "ONEDNN_PRIMITIVE_CACHE_CAPACITY"):
    os.environ.setdefault(_capacity, "16")
_ONEDNN_ROWS = _fewest_rows_for_onednn()


@dataclass(frozen=True)
class Linear:
    weight: Tensor
    bias: Tensor | None = None

    def __call__(self, x: Tensor) -> Tensor:
        on_cpu = x.is_cpu and x.dtype == torch.float32
        # torch.compile takes oneDNN's product only with weights that are constants of its graph.
        if on_cpu and not torch.compiler.is_compiling() and x.shape[0] >= _ONEDNN_ROWS:
            return torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, "none", [], "")
        return functional.linear(x, self.weight, self.bias)


def with_fast_linears(model: Any) -> Any:
    """Sends the linear layers of a model that is ours to change through `Linear`."""

    def forward(layer: torch.nn.Linear, x: Tensor) -> Tensor:
        return Linear(layer.weight, layer.bias)(x.flatten(0, -2)).unflatten(0, x.shape[:-1])

    for module in model.modules():
        if type(module) is torch.nn.Linear:
            module.forward = partial(forward, module)  # type: ignore[method-assign]
    return model
