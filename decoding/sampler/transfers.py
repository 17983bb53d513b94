"""Many small arrays in one copy between the host and the device. Ids below 2**24 are exact."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from decoding.types import Floats, Ints


def upload(arrays: Mapping[str, ArrayLike], device: torch.device) -> dict[str, Tensor]:
    """Each is flattened. Integers arrive as int64, and the others as float32."""
    flat = {name: np.ravel(array) for name, array in arrays.items()}
    whole = {name: array for name, array in flat.items() if array.dtype.kind == "i"}
    ordered = whole | flat  # the integers first
    if not ordered:
        return {}
    packed = torch.from_numpy(np.concatenate([*ordered.values()], dtype=np.float32))
    # A blocking copy would wait for the forward that is still running.
    packed = packed.to(device, non_blocking=device.type == "cuda")
    sizes = [len(array) for array in ordered.values()]
    integers = packed.long().split(sizes)[: len(whole)]
    return dict(zip(ordered, (*integers, *packed.split(sizes)[len(whole) :]), strict=True))


def download(tensors: Mapping[str, Tensor]) -> dict[str, Floats]:
    """This is where the host waits for the device."""
    if not tensors:
        return {}
    packed = torch.cat([tensor.float().flatten() for tensor in tensors.values()])
    ends = np.cumsum([tensor.numel() for tensor in tensors.values()])
    parts = np.split(packed.cpu().numpy().astype(np.float64), ends[:-1])
    return {
        name: part.reshape(tensor.shape)
        for (name, tensor), part in zip(tensors.items(), parts, strict=True)
    }


def resident(ids: Ints, size: int, device: torch.device) -> Tensor:
    """Those of the ids that are below `size`. A set that recurs is uploaded once."""
    return _resident(ids.astype(np.int64, copy=False).tobytes(), size, device)


@lru_cache(maxsize=64)
def _resident(ids: bytes, size: int, device: torch.device) -> Tensor:
    listed = np.frombuffer(ids, np.int64)
    return torch.from_numpy(listed[listed < size]).to(device)
