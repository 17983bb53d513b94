"""Many small arrays in one copy between the host and the device. Ids below 2**24 are exact."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from decoding.types import Floats, Ints


def upload(arrays: Mapping[str, NDArray[Any]], device: torch.device) -> dict[str, Tensor]:
    """Sends flattened arrays to the device: integers as int64, and the others as float32."""
    flat = {name: array.ravel() for name, array in arrays.items()}
    whole = {name: array for name, array in flat.items() if array.dtype.kind == "i"}
    ordered = whole | flat  # the integers first
    if not ordered:
        return {}
    packed = torch.from_numpy(np.concatenate([*ordered.values()], dtype=np.float32))
    # A blocking copy would wait for the forward that is still running.
    packed = packed.to(device, non_blocking=device.type == "cuda")
    sizes = [len(array) for array in ordered.values()]
    integers = packed.long().split_with_sizes(sizes)[: len(whole)]
    floats = packed.split_with_sizes(sizes)[len(whole) :] if len(whole) < len(flat) else ()
    return dict(zip(ordered, (*integers, *floats), strict=True))


class Downloads:
    """Gathers tensors until the first is needed, and then waits for the device once for all."""

    def __init__(self) -> None:
        self._pending: list[tuple[dict[str, Floats], str, Tensor]] = []

    def add(self, tensors: Mapping[str, Tensor]) -> Callable[[], dict[str, Floats]]:
        """Returns a function that gives the tensors as arrays."""
        arrays: dict[str, Floats] = {}
        self._pending += [(arrays, name, tensor) for name, tensor in tensors.items()]

        def wait() -> dict[str, Floats]:
            if len(arrays) < len(tensors):
                packed = torch.cat([tensor.float().flatten() for _, _, tensor in self._pending])
                flat, end = packed.cpu().numpy().astype(np.float64), 0
                for owner, name, tensor in self._pending:
                    owner[name] = flat[end : (end := end + tensor.numel())].reshape(tensor.shape)
                self._pending = []
            return arrays

        return wait


def resident(ids: Ints, size: int, device: torch.device) -> Tensor:
    """Returns the ids below `size` on the device. A set that recurs is uploaded once."""
    return _resident(ids.astype(np.int64, copy=False).tobytes(), size, device)


@lru_cache(maxsize=64)
def _resident(ids: bytes, size: int, device: torch.device) -> Tensor:
    listed = np.frombuffer(ids, np.int64)
    return torch.from_numpy(listed[listed < size]).to(device)
