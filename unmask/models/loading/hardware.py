"""Which device and number type a model gets."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psutil
import torch

from unmask.errors import UnmaskError, first_line
from unmask.models.loading import quantization

HOST = torch.device("cpu")
_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_HEADROOM = 1.15  # for activations and caches
_CGROUP = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class LoadOptions:
    """What the user asked for, checked. None leaves the choice to the model's back end."""

    device: torch.device
    device_named: bool
    dtype: torch.dtype | None
    threads: int | None
    notice: str | None = None  # why a GPU is passed over
    quantize: str | None = None
    gpu_layers: int | None = None
    compile: bool = False

    @classmethod
    def of(
        cls,
        device: str | torch.device,
        dtype: str | torch.dtype,
        threads: int | None,
        quantize: str | None = None,
        gpu_layers: int | None = None,
        compile: bool = False,
    ) -> Self:
        if threads is not None and (type(threads) is not int or not 1 <= threads <= 512):
            raise UnmaskError(f"threads must be 1 to 512, not {threads!r:.60}.")
        if gpu_layers is not None and (type(gpu_layers) is not int or not -1 <= gpu_layers < 2**31):
            raise UnmaskError(f"gpu_layers must be a count, or -1 for all, not {gpu_layers!r:.60}.")
        if quantize is not None:
            _check_quantize(quantize)
        if type(compile) is not bool:
            raise UnmaskError(f"compile must be True or False, not {compile!r:.60}.")
        if compile and on_zerogpu():
            raise UnmaskError(
                "compile cannot be used on ZeroGPU, whose short-lived workers would compile again "
                "for each visitor."
            )
        named = device != "auto"
        found, notice = (_named_device(device), None) if named else _best_device()
        kind = _dtype(dtype)
        return cls(torch.device(found), named, kind, threads, notice, quantize, gpu_layers, compile)


def _check_quantize(quantize: object) -> None:
    if quantize not in [*quantization.BYTES_A_WEIGHT]:
        raise UnmaskError(f"quantize must be 4bit or 8bit, not {quantize!r:.60}.")
    if on_zerogpu():
        raise UnmaskError("quantize needs the GPU while loading, which ZeroGPU does not give.")
    if not quantization.is_installed():
        raise UnmaskError(f"quantize needs bitsandbytes; {quantization.INSTALL}")


def on_zerogpu() -> bool:
    return os.environ.get("SPACES_ZERO_GPU", "").lower() in ("1", "t", "true")


def _best_device() -> tuple[str, str | None]:
    if on_zerogpu():
        return "cuda", None
    if torch.cuda.is_available():
        fault = _fault_of(torch.device("cuda"))
        return ("cpu", f"Going on with the CPU, because {fault}.") if fault else ("cuda", None)
    if torch.backends.mps.is_available():
        return "mps", None
    if shutil.which("nvidia-smi"):
        cause = cpu_only_build() or "torch cannot use its driver"
        return "cpu", f"The NVIDIA card is not used: {cause}; see pytorch.org/get-started."
    return "cpu", None


def cpu_only_build() -> str | None:
    able = torch.version.cuda or torch.version.hip or torch.backends.mps.is_built()
    return None if able else f"torch {torch.__version__} is a CPU-only build"


def _fault_of(card: torch.device) -> str | None:
    """Tries a kernel, since torch also lists a card that is too old or too new for it."""
    try:
        torch.ones(1, device=card).sum().item()
    except RuntimeError as error:
        return f"torch {torch.__version__} cannot run on the GPU ({first_line(error)})"
    return None


def _named_device(name: str | torch.device) -> torch.device:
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
        cause = f": {cpu_only_build()}" if cpu_only_build() else " on this machine"
        raise UnmaskError(f"The device {device} is not available{cause}.")
    if device.type == "cuda" and not on_zerogpu() and (fault := _fault_of(device)):
        raise UnmaskError(f"The device {device} is not available: {fault}.")
    return device


def _dtype(name: str | torch.dtype) -> torch.dtype | None:
    short = str(name).removeprefix("torch.")
    if short != "auto" and short not in _DTYPES:
        raise UnmaskError(f"dtype must be auto, {', '.join(_DTYPES)}, not {name!r}.")
    return _DTYPES.get(short)


def dtype_for(
    parameters: int, device: torch.device, quantized: bool = False
) -> tuple[torch.dtype, str | None]:
    """Chooses a model's default type, with a notice if that is a poor one."""
    if device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0):
        return torch.bfloat16, None
    if device.type == "mps" and torch.backends.mps.is_macos_or_newer(14, 0):
        return torch.bfloat16, None
    if quantized and device.type == "cpu":  # in which bitsandbytes computes there
        return torch.bfloat16, None
    if not quantized and fits(parameters * torch.float32.itemsize, device):
        return torch.float32, None
    if device.type == "cpu":
        slow = "The model does not fit in float32, so it runs in BF16, which is slow on a CPU."
        return torch.bfloat16, slow
    return torch.float16, "This GPU has no BF16, so the model runs in float16, which may overflow."


def free_bytes(device: torch.device) -> float:
    if device.type == "cuda" and on_zerogpu():
        return float("inf")
    if device.type == "cuda":  # what torch has cached is free to torch
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return min([psutil.virtual_memory().available, *_container_limit("memory.max")])


def weight_bytes(
    parameters: int, quantizable: int, dtype: torch.dtype, quantize: str | None
) -> int:
    each = quantization.BYTES_A_WEIGHT[quantize] if quantize else dtype.itemsize
    return int((parameters - quantizable) * dtype.itemsize + quantizable * each)


def fits(weight_bytes: int, device: torch.device) -> bool:
    return weight_bytes * _HEADROOM <= free_bytes(device)


def require_room(name: str, weight_bytes: int, device: torch.device, instead: str) -> None:
    if not fits(weight_bytes, device):
        raise UnmaskError(
            f"{name} needs about {weight_bytes * _HEADROOM / 1e9:.1f} GB on {device}, and "
            f"{free_bytes(device) / 1e9:.1f} GB is free; try {instead}."
        )


def usable_cores() -> int:
    """Counts the cores within the affinity and the container's quota. One more is far slower."""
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
    """Reads a cgroup's numbers. There are none where there is no limit."""
    path = _CGROUP / name
    words = path.read_text().split() if path.exists() else []
    return [*map(int, words)] if all(word.isdigit() for word in words) else []
