"""Writes new weights into a loaded model, in place, so that its CUDA graphs stay valid."""

from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor

from unmask.errors import UnmaskError
from unmask.models.loading.placement import Placement


class Destination(NamedTuple):
    """Where a checkpoint's tensor is held."""

    shape: tuple[int, ...]  # in the checkpoint
    views: list[Tensor]  # of its rows in turn; a single view may repeat it


def destinations_of(module: torch.nn.Module) -> dict[str, Destination]:
    return {name: Destination(one.shape, [one]) for name, one in module.state_dict().items()}


def update_weights(
    denoiser: Any, placement: Placement, named_tensors: Iterable[tuple[str, Tensor]]
) -> None:
    """Takes any of the checkpoint's tensors by name. If one is wrong, nothing changes."""
    if placement.quantize or not hasattr(denoiser, "destinations"):
        kind = "quantized weights" if placement.quantize else "a GGUF file"
        raise UnmaskError(f"update_weights cannot change {kind}; load the original weights.")
    writes = _checked_writes(named_tensors, denoiser.destinations())
    kv_cache = getattr(denoiser, "kv_cache", None)
    with kv_cache.weight_update() if kv_cache else nullcontext(), torch.inference_mode():
        for view, values in writes:
            view.copy_(values)


def _checked_writes(
    named_tensors: Iterable[tuple[str, Any]], destinations: Mapping[str, Destination]
) -> list[tuple[Tensor, Tensor]]:
    """Pairs each view with its new values."""
    writes: list[tuple[Tensor, Tensor]] = []
    given: dict[int, tuple[str, Tensor]] = {}  # by address, since tied tensors have two names
    for name, tensor in named_tensors:
        if name not in destinations:
            raise UnmaskError(
                f"The model has no tensor {name!r:.100}; its names are like {min(destinations)!r}."
            )
        shape, views = destinations[name]
        is_tensor = isinstance(tensor, Tensor) and not tensor.is_meta and not tensor.is_sparse
        if not is_tensor or tensor.is_floating_point() != views[0].is_floating_point():
            raise UnmaskError(f"{name} must be a dense tensor of values like {views[0].dtype}.")
        if tensor.shape != shape:
            raise UnmaskError(f"{name} must have the shape {[*shape]}, not {[*tensor.shape]}.")
        other, values = given.setdefault(views[0].data_ptr(), (name, tensor))
        if values is not tensor and not torch.equal(values, tensor.to(values)):
            raise UnmaskError(f"{other} and {name} are one tensor, but were given two values.")
        parts = tensor.split([*map(len, views)]) if len(views) > 1 else [tensor]
        writes += zip(views, parts, strict=True)
    return writes
