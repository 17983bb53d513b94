"""Which device and number type a model gets."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch

from unmask.errors import UnmaskError

_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_HEADROOM = 1.15  # for activations and caches


@dataclass(frozen=True)
class Placement:
    device: torch.device
    dtype: torch.dtype
    notice: str | None = None

    def __str__(self) -> str:
        return f"{self.device} in {str(self.dtype).removeprefix('torch.')}"


def on_zerogpu() -> bool:
    return os.environ.get("SPACES_ZERO_GPU", "").lower() in ("1", "t", "true")


def choose_device(name: str | torch.device) -> torch.device:
    if name == "auto":
        fallback = "mps" if torch.backends.mps.is_available() else "cpu"
        name = "cuda" if on_zerogpu() or torch.cuda.is_available() else fallback
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        raise UnmaskError(f"device must be auto, cpu, cuda, cuda:N or mps, not {name!r}.") from None
    present: dict[str, Callable[[], bool]] = {
        "cpu": lambda: True,
        "cuda": lambda: on_zerogpu() or (device.index or 0) < torch.cuda.device_count(),
        "mps": torch.backends.mps.is_available,
    }
    if not present.get(device.type, lambda: False)():
        raise UnmaskError(f"The device {device} is not available on this machine.")
    return device


def choose_dtype(name: str | torch.dtype) -> torch.dtype | None:
    """None leaves the choice to the free memory."""
    short = str(name).removeprefix("torch.")
    if short != "auto" and short not in _DTYPES:
        raise UnmaskError(f"dtype must be auto, {', '.join(_DTYPES)}, not {name!r}.")
    return _DTYPES.get(short)


def free_bytes(device: torch.device) -> float:
    if device.type == "cuda":
        return float("inf") if on_zerogpu() else torch.cuda.mem_get_info(device)[0]
    container = Path("/sys/fs/cgroup/memory.max")
    limit = container.read_text().strip() if container.exists() else "max"
    return min(psutil.virtual_memory().available, int(limit) if limit.isdigit() else float("inf"))


def needed_bytes(parameters: int, dtype: torch.dtype) -> float:
    return parameters * dtype.itemsize * _HEADROOM


def fits(parameters: int, dtype: torch.dtype, device: torch.device) -> bool:
    return needed_bytes(parameters, dtype) <= free_bytes(device)
