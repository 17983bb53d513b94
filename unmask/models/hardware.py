"""Which device and number type a model gets."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psutil
import torch

from unmask.errors import UnmaskError

_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_HEADROOM = 1.15  # for activations and caches
_CGROUP = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Placement:
    device: torch.device
    dtype: torch.dtype
    notice: str | None = None
    label: str | None = None  # in place of the dtype's name
    threads: int | None = None

    def __str__(self) -> str:
        return f"{self.device} in {self.label or str(self.dtype).removeprefix('torch.')}"


@dataclass(frozen=True)
class Wish:
    """What the user asked for, checked. None leaves the choice to the model's back end."""

    device: torch.device
    device_named: bool
    dtype: torch.dtype | None
    threads: int | None

    @classmethod
    def of(cls, device: str | torch.device, dtype: str | torch.dtype, threads: int | None) -> Self:
        if threads is not None and (type(threads) is not int or not 1 <= threads <= 512):
            raise UnmaskError(f"threads must be 1 to 512, not {threads!r:.60}.")
        return cls(_device(device), device != "auto", _dtype(dtype), threads)


def on_zerogpu() -> bool:
    return os.environ.get("SPACES_ZERO_GPU", "").lower() in ("1", "t", "true")


def _device(name: str | torch.device) -> torch.device:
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


def _dtype(name: str | torch.dtype) -> torch.dtype | None:
    short = str(name).removeprefix("torch.")
    if short != "auto" and short not in _DTYPES:
        raise UnmaskError(f"dtype must be auto, {', '.join(_DTYPES)}, not {name!r}.")
    return _DTYPES.get(short)


def free_bytes(device: torch.device) -> float:
    if device.type == "cuda":
        return float("inf") if on_zerogpu() else torch.cuda.mem_get_info(device)[0]
    return min([psutil.virtual_memory().available, *_container_limit("memory.max")])


def fits(weight_bytes: int, device: torch.device) -> bool:
    return weight_bytes * _HEADROOM <= free_bytes(device)


def require_room(name: str, weight_bytes: int, device: torch.device, instead: str) -> None:
    if not fits(weight_bytes, device):
        raise UnmaskError(
            f"{name} needs about {weight_bytes * _HEADROOM / 1e9:.1f} GB on {device}, and "
            f"{free_bytes(device) / 1e9:.1f} GB is free; try {instead}."
        )


def usable_cores() -> int:
    """Within this process's affinity and its container's quota. One thread more is far slower."""
    limits = [psutil.cpu_count(logical=False) or os.cpu_count() or 1]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    quota = _container_limit("cpu.max") or [
        *_container_limit("cpu/cpu.cfs_quota_us"),
        *_container_limit("cpu/cpu.cfs_period_us"),
    ]
    if len(quota) == 2:
        limits.append(max(1, quota[0] // quota[1]))
    return min(limits)


def _container_limit(name: str) -> list[int]:
    """No numbers where there is no limit."""
    path = _CGROUP / name
    words = path.read_text().split() if path.exists() else []
    return [*map(int, words)] if all(word.isdigit() for word in words) else []
