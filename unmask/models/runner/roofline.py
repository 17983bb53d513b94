"""The least time that a forward can take on a device, from its measured peak rates."""

import timeit
from typing import NamedTuple, Self

import torch

from unmask.models.backends.native.linear import Linear
from unmask.models.loading.hardware import free_bytes
from unmask.models.loading.placement import Placement


class Roofline(NamedTuple):
    bandwidth: float  # bytes a second
    peak: float  # FLOPs a second

    @classmethod
    def measure(cls, placement: Placement) -> Self:
        return cls(_bandwidth(placement.device), _peak(placement.device, placement.dtype))

    def floor(self, bytes_read: float, flops: float) -> float:
        return max(bytes_read / self.bandwidth, flops / self.peak)

    def __str__(self) -> str:
        return f"{self.bandwidth / 1e9:,.0f} GB/s and {self.peak / 1e12:.3g} TFLOP/s"


def _bandwidth(device: torch.device) -> float:
    """Measures how fast the device reads its memory, as a step does with the weights."""
    size = min(2**28 if device.type == "cpu" else 2**31, free_bytes(device) / 4)
    data = torch.ones(int(size) // 4, device=device)
    return data.nbytes / min(timeit.repeat(lambda: data.sum().item(), number=1, repeat=5))


def _peak(device: torch.device, dtype: torch.dtype) -> float:
    """Measures how fast the device multiplies large matrices."""
    size = 512 if device.type == "cpu" else 4096
    x = torch.randn(size, size, device=device, dtype=dtype)
    linear, products = Linear(x), 2 if device.type == "cpu" else 16

    def multiply() -> None:
        for _ in range(products):
            y = linear(x)
        y[0, 0].item()

    return products * 2 * size**3 / min(timeit.repeat(multiply, number=1, repeat=5))
