"""A model whose weights are loaded."""

from dataclasses import dataclass

from decoding.denoiser import Denoiser
from unmask.models.checkpoint import Checkpoint
from unmask.models.loading.placement import Placement
from unmask.models.runner.kv_cache import KVCache


@dataclass(frozen=True)
class Model:
    checkpoint: Checkpoint
    denoiser: Denoiser
    placement: Placement
    reason: str  # why this one
    kv_cache: KVCache | None = None  # where our own attention runs it

    def __str__(self) -> str:
        return f"{self.checkpoint.name} on {self.placement}, {self.reason}"
