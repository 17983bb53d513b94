"""Where a model's weights are, and in which number type."""

from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Placement:
    device: torch.device
    dtype: torch.dtype
    notice: str | None = None
    label: str | None = None  # in place of the dtype's name
    threads: int | None = None
    quantize: str | None = None
    gpu_layers: int = 0
    weight_bytes: int = 0

    def __str__(self) -> str:
        bits = f" with {self.quantize[0]}-bit weights" if self.quantize else ""
        return f"{self.device} in {self.label or str(self.dtype).removeprefix('torch.')}{bits}"
