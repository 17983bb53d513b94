"""The keys and values of all sequences, in one tensor that is allocated once.

Each sequence has a slot: consecutive positions, which attention reads in place. When a sequence
ends, its slot stays until the room is needed, so that another can copy the prompt that they share.
"""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from weakref import ref

import numpy as np
import torch
from torch import Tensor

from decoding.denoiser import PAGE, Attention, Pass, SequenceCache, shared_length
from decoding.types import Ints
from unmask.errors import UnmaskError
from unmask.models.loading.hardware import free_bytes, on_zerogpu

_MOST_TOKENS = 65_536  # unless the model's context needs more
_ZEROGPU_BYTES = 16e9  # its free memory is unknown until a worker has the GPU
_MOST_UNUSED = 256  # slots, since each new prompt is compared with all of them


def slot_size(length: int) -> int:
    """Rounds up by less than an eighth or less than a page, so that a slot seldom grows."""
    return length + -length % max(PAGE, 1 << max(0, int(length).bit_length() - 4))


@dataclass(eq=False)
class Slot:
    kv_cache: "KVCache"
    owner: ref[SequenceCache]  # the slot is unused once that is gone
    start: int = 0
    size: int = 0
    key: tuple[str, int] | None = None  # the scope and block size within which it is shared
    # Its first tokens, as far as their keys and values depend on nothing that follows.
    ids: Ints = field(default_factory=lambda: np.zeros(0, np.int64))

    def __deepcopy__(self, memo: dict[int, Any]) -> "Slot":
        return self.kv_cache.fork(self, memo[id(self.owner())])


class KVCache:
    def __init__(self, sizes: tuple[int, int, int], context: int, like: Tensor) -> None:
        """`sizes` are the layers, the keys' and values' heads together, and the head size."""
        self._sizes, self._context, self._like = sizes, context, like
        # [layers, keys' then values' heads, positions, d]. The first slot allocates it, so
        # a ZeroGPU worker makes its own, and a model that caches nothing pays nothing.
        self.tensor: Tensor | None = None
        self._slots: list[Slot] = []  # the least recently used first
        self._lock = threading.Lock()

    @property
    def capacity(self) -> int:
        """In tokens. Until it is allocated, it follows the free memory, of which it takes half."""
        if self.tensor is not None:
            return self.tensor.shape[2]
        budget = _ZEROGPU_BYTES if on_zerogpu() else free_bytes(self._like.device) / 2
        fitting = int(budget / (math.prod(self._sizes) * self._like.itemsize))
        return min(fitting - fitting % PAGE, max(_MOST_TOKENS, 2 * slot_size(self._context)))

    @property
    def used(self) -> int:
        """The tokens that running sequences hold."""
        return sum(slot.size for slot in [*self._slots] if slot.owner())

    @contextmanager
    def forward(self, passes: Sequence[Pass]) -> Iterator[None]:
        """Gives the passes room, keeps their slots in place, and notes what may be shared."""
        with self._lock:
            for one in passes:
                if one.cache:
                    slot = self._reserve(one.cache, max(one.kv_length, one.start + len(one.ids)))
                    slot.ids = slot.ids[: one.start]
            yield
            for one in passes:
                if one.cache and (slot := one.cache.slot).key:
                    is_final = one.attention is Attention.CAUSAL and one.start == len(slot.ids)
                    slot.ids = np.append(slot.ids, one.ids) if is_final else slot.ids[: one.start]

    @contextmanager
    def weight_update(self) -> Iterator[None]:
        """Holds forwards off, and ends the sharing of all that the old weights computed."""
        with self._lock:
            for slot in self._slots:
                slot.key = None
            yield

    def reuse(self, prompt: Pass, scope: str) -> int:
        """Fills a new sequence with what its scope has read of this causal pass.

        Returns how many of the pass's first tokens need not be read.
        """
        cache, key = prompt.cache, (scope, prompt.block_size)
        assert cache
        with self._lock:
            matches = {s: shared_length(prompt, s.ids) for s in self._slots if s.key == key}
            source = max(matches, key=matches.__getitem__, default=None)
            length = matches[source] if source else 0
            if source and length:
                self._slots.remove(source)
                self._slots.append(source)
                if not source.owner() and len(source.ids) - length <= PAGE:  # as in a next turn
                    cache.slot, source.owner = source, ref(cache)
                    source.size = min(source.size, slot_size(prompt.kv_length))
            slot = self._reserve(cache, prompt.kv_length)
            if source not in self._slots:  # it had to make room
                length = 0
            elif source and source is not slot:
                self._copy([(source.start, slot.start, length)])
            slot.key, slot.ids = key, prompt.ids[:length].copy()
            return length

    def fork(self, source: Slot, cache: SequenceCache) -> Slot:
        """Gives a new sequence a copy of a slot."""
        with self._lock:
            slot = self._reserve(cache, source.size)
            self._copy([(source.start, slot.start, source.size)])
            slot.key, slot.ids = source.key, source.ids
            return slot

    def _reserve(self, cache: SequenceCache, length: int) -> Slot:
        """Makes the sequence's slot hold this length. It keeps its contents, and may move."""
        slot: Slot = cache.slot or Slot(self, ref(cache))
        if slot.size >= length:
            return slot
        if self.tensor is None:
            layers, heads, head_size = self._sizes
            with torch.inference_mode(False):  # callers outside that mode may write there too
                self.tensor = self._like.new_empty(layers, heads, self.capacity, head_size)
        size = slot_size(length)
        running = [one for one in self._slots if one is not slot and one.owner()]
        if (free := self.capacity - sum(one.size for one in running)) < size:
            raise UnmaskError(
                f"Out of memory: the cache has room for {free:,} more tokens, not {size:,}; try a "
                "shorter prompt, a smaller length or batch, or a smaller model."
            )
        others = [one for one in self._slots if one is not slot]
        unused = [one for one in others if one not in running and one.key and len(one.ids) >= PAGE]
        del unused[:-_MOST_UNUSED]
        while (start := self._gap(running + unused, size)) is None and unused:
            del unused[0]
        kept = {*running, *unused}
        self._slots = [*(one for one in others if one in kept), slot]
        if start is None:  # there is room, but in pieces
            starts = np.cumsum([0, *(one.size for one in running)]).tolist()
            self._move(dict(zip(self._slots, starts, strict=True)))
        else:
            self._move({slot: start})
        cache.slot, slot.size = slot, size
        return slot

    def _gap(self, slots: Sequence[Slot], size: int) -> int | None:
        """Finds the lowest, so that a CPU touches no more memory than it needs."""
        end = 0
        for start, length in [*sorted((s.start, s.size) for s in slots), (self.capacity, 0)]:
            if start - end >= size:
                return end
            end = start + length
        return None

    def _move(self, starts: dict[Slot, int]) -> None:
        keys = {slot: slot.key for slot in starts}
        for slot in starts:
            slot.key = None  # if the copy is interrupted, nobody may share what it left
        self._copy([(slot.start, start, slot.size) for slot, start in starts.items()])
        for slot, start in starts.items():
            slot.start, slot.key = start, keys[slot]

    def _copy(self, spans: Sequence[tuple[int, int, int]]) -> None:
        """Copies (from, to, length) spans, which may overlap. It needs spare room for one layer."""
        assert self.tensor is not None
        spans = [(old, new, length) for old, new, length in spans if length and old != new]
        for layer in self.tensor if spans else ():
            parts = [(new, layer.narrow(1, old, length).clone()) for old, new, length in spans]
            for new, part in parts:
                layer.narrow(1, new, part.shape[1]).copy_(part)
