"""llama.cpp as a denoiser."""

import hashlib
import logging
import threading
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from decoding.denoiser import Attention, Pass
from unmask.errors import UnmaskError
from unmask.files.cache import cache_folder
from unmask.models.backends.gguf.header import ARCHITECTURE, Header
from unmask.models.backends.gguf.library import Context, Weights
from unmask.models.loading.hardware import usable_cores
from unmask.models.loading.placement import Placement

# llama.cpp keeps no keys and values for these, but does for the same tensors under another name.
_WITH_A_CACHE = {"llada": "llama", "dream": "qwen2"}
_CAUSAL_TOKENS_AT_ONCE = 512


class GgufDenoiser:
    def __init__(self, header: Header, placement: Placement) -> None:
        self._header, self._load = header, partial(Weights, gpu_layers=placement.gpu_layers)
        self._weights = self._load(header.path)
        self._relabel_as = _WITH_A_CACHE.get(header.values[ARCHITECTURE])
        self._threads = placement.threads or usable_cores()
        self._exact = placement.dtype == torch.float32
        self._shared: Context | None = None  # for passes that keep nothing
        self._lock = threading.Lock()

    def __call__(self, passes: Sequence[Pass]) -> Tensor:
        with self._lock:
            parts = [self._run(one) for one in passes]
        return torch.from_numpy(parts[0] if len(parts) == 1 else np.concatenate(parts))

    def _run(self, one: Pass) -> NDArray[np.float32]:
        size, causal = len(one.ids), one.attention is Attention.CAUSAL
        if not one.cache:
            if not self._shared or self._shared.widest < size:
                self._shared = None  # freed before the larger one is made
                self._shared = self._context(size, widest=size)
            return self._shared.logits(one.ids, one.logit_positions, causal=causal)
        if one.kv_length != one.start + size:
            raise UnmaskError(
                "llama.cpp cannot cache the text after a block, so it has no dual cache."
            )
        kept: Context | None = one.cache.slot
        if not kept or kept.positions < one.kv_length or (kept.widest < size and not causal):
            self._switch_to_the_cached_copy()
            needed = max(256, one.kv_length, kept.positions if kept else 0)
            positions = 1 << int(needed - 1).bit_length()
            widest = max(_CAUSAL_TOKENS_AT_ONCE, 0 if causal else size + -size % 256)
            larger = self._context(positions, min(positions, widest))
            if kept and one.start:
                larger.copy_cache_of(kept)
            one.cache.slot = kept = larger
        return kept.logits(one.ids, one.logit_positions, one.start, causal)

    def _context(self, positions: int, widest: int) -> Context:
        return Context(self._weights, positions, widest, self._threads, self._exact)

    def _switch_to_the_cached_copy(self) -> None:
        """Loads the relabelled copy for all later passes, so that the weights are held once."""
        if not self._relabel_as:
            return
        path = self._header.path
        stamp = f"{path.resolve()} {path.stat().st_size} {path.stat().st_mtime_ns}"
        digest = hashlib.sha256(stamp.encode(errors="replace")).hexdigest()[:12]
        copy = cache_folder() / f"{path.stem}-{self._relabel_as}-{digest}.gguf"
        if not copy.exists():
            logging.getLogger("unmask").info("Copying the model to %s, once, for its cache.", copy)
            copy.parent.mkdir(parents=True, exist_ok=True)
            self._header.relabel(self._relabel_as, copy)
        self._weights, self._shared, self._relabel_as = self._load(copy), None, None
