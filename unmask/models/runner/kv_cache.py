"""The keys and values of all sequences, in one tensor that is allocated once.

Each sequence has a slot: consecutive positions, which attention reads in place. When a sequence
ends, its slot stays until the room is needed, so that another can copy the prompt that they share.
If that is not enough, idle sequences are swapped out to the host until their next forward.
"""

import math
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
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
    swapped: Tensor | None = None  # its contents while it has no room; never written, so shared
    key: tuple[str, int, int] | None = None  # shared within a scope, block size and weights version
    # Its first tokens, as far as their keys and values depend on nothing that follows.
    ids: Ints = field(default_factory=lambda: np.zeros(0, np.int64))

    def __deepcopy__(self, memo: dict[int, Any]) -> "Slot":
        return self.kv_cache.fork(self, memo[id(self.owner())])


class KVCache:
    def __init__(self, sizes: tuple[int, int, int], context: int, like: Tensor) -> None:
        """Creates a cache. `sizes` are the layers, the key and value heads, and the head size."""
        self._sizes, self._context, self._like = sizes, context, like
        # [layers, keys' then values' heads, positions, d]. The first slot allocates it, so
        # a ZeroGPU worker makes its own, and a model that caches nothing pays nothing.
        self.tensor: Tensor | None = None
        self._slots: list[Slot] = []  # those that have room, the least recently used first
        self._generation = 0
        self._lock = threading.Lock()

    def __deepcopy__(self, memo: dict[int, Any]) -> "KVCache":
        return self  # a row's fork runs on the same model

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
        """The tokens that running and paused sequences hold."""
        return _tokens(slot for slot in [*self._slots] if slot.owner())

    @contextmanager
    def forward(self, passes: Sequence[Pass]) -> Iterator[None]:
        """Gives the passes room, keeps their slots in place, and notes what may be shared."""
        with self._lock:
            running = {one.cache for one in passes if one.cache}
            for one in passes:
                if one.cache:
                    length = max(one.kv_length, one.start + len(one.ids))
                    slot = self._reserve(one.cache, length, running)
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
            self._generation += 1
            yield

    def drop_prompts(self) -> None:
        """Ends the sharing of all that has been read so far."""
        with self._lock:
            self._generation += 1

    def reuse(self, prompt: Pass, scope: str) -> int:
        """Fills a new sequence with what its scope has read of this causal pass.

        Returns how many of the pass's first tokens need not be read.
        """
        cache = prompt.cache
        assert cache
        with self._lock:
            key = scope, prompt.block_size, self._generation
            matches = {s: shared_length(prompt, s.ids) for s in self._slots if s.key == key}
            source = max(matches, key=matches.__getitem__, default=None)
            length = matches[source] if source else 0
            is_next_turn = source and length and len(source.ids) - length <= PAGE
            if source and is_next_turn and not source.owner() and not cache.slot:
                cache.slot, source.owner = source, ref(cache)  # it takes the slot over
                source.size = min(source.size, slot_size(prompt.kv_length))
            slot = self._copy_of(source, cache, length, prompt.kv_length)
            slot.key, slot.ids = key, prompt.ids[:length].copy()
            return length

    def fork(self, source: Slot, cache: SequenceCache) -> Slot:
        """Gives a new sequence a copy of a slot."""
        with self._lock:
            if source.swapped is not None:
                return replace(source, owner=ref(cache))
            slot = self._copy_of(source, cache, source.size, source.size)
            slot.key, slot.ids = source.key, source.ids
            return slot

    def _copy_of(self, source: Slot | None, cache: SequenceCache, copied: int, length: int) -> Slot:
        """Reserves `length` tokens, of which the first `copied` are those of `source`."""
        if not source or not copied or source is cache.slot:
            return self._reserve(cache, length)
        # While this owner lives, the source may be moved or swapped out, but not dropped.
        owner = source.owner() or SequenceCache(source)
        source.owner = ref(owner)
        self._mark_used(source)
        slot = self._reserve(cache, length)
        self.contents(slot)[:, :, :copied] = self.contents(source)[:, :, :copied]
        return slot

    def contents(self, slot: Slot) -> Tensor:
        """Returns a view of a slot, which is valid only while the cache is locked."""
        assert self.tensor is not None
        return (
            self.tensor.narrow(2, slot.start, slot.size) if slot.swapped is None else slot.swapped
        )

    def _mark_used(self, slot: Slot) -> None:
        self._slots.remove(slot)
        self._slots.append(slot)

    def _reserve(
        self, cache: SequenceCache, length: int, running: Collection[SequenceCache] = ()
    ) -> Slot:
        """Makes the sequence's slot hold this length. It keeps its contents, and may move."""
        slot: Slot = cache.slot or Slot(self, ref(cache))
        if slot.size >= length and slot.swapped is None:
            self._mark_used(slot)
            return slot
        if self.tensor is None:
            layers, heads, head_size = self._sizes
            with torch.inference_mode(False):  # callers outside that mode may write there too
                self.tensor = self._like.new_empty(layers, heads, self.capacity, head_size)
        size = max(slot.size, slot_size(length))
        others = [one for one in self._slots if one is not slot]
        owned = [one for one in others if one.owner()]
        idle = [one for one in owned if one.owner() not in running]
        if (free := self.capacity - _tokens(owned) + _tokens(idle)) < size:
            raise UnmaskError(
                f"Out of memory: the cache has room for {free:,} more tokens, not {size:,}; try a "
                "shorter prompt, a smaller length or batch, or a smaller model."
            )
        unused = [one for one in others if one not in owned and one.key and len(one.ids) >= PAGE]
        del unused[:-_MOST_UNUSED]
        while _tokens(owned) + size > self.capacity:
            oldest = idle.pop(0)
            oldest.swapped = self.contents(oldest).to("cpu", copy=True)
            owned.remove(oldest)
            self._slots.remove(oldest)
        while (start := self._gap(owned + unused, size)) is None and unused:
            del unused[0]
        kept = {*owned, *unused}
        self._slots = [*(one for one in others if one in kept), slot]
        if start is None:  # there is room, but in pieces
            starts = np.cumsum([0, *(one.size for one in owned)]).tolist()
            self._move(dict(zip(self._slots, starts, strict=True)))
        else:
            self._move({slot: start})
        cache.slot, slot.size = slot, size
        return slot

    def _gap(self, slots: Iterable[Slot], size: int) -> int | None:
        """Finds the lowest, so that a CPU touches no more memory than it needs."""
        end = 0
        for start, length in [*sorted((s.start, s.size) for s in slots), (self.capacity, 0)]:
            if start - end >= size:
                return end
            end = start + length
        return None

    def _move(self, starts: dict[Slot, int]) -> None:
        """Moves slots to places that may overlap their old ones, with spare room for a layer."""
        assert self.tensor is not None
        moved = [s for s in starts if s.size and (s.start != starts[s] or s.swapped is not None)]
        keys, old = [slot.key for slot in moved], [*map(self.contents, moved)]
        for slot in moved:
            slot.key = None  # if the copy is interrupted, nobody may share what it left
        for number, layer in enumerate(self.tensor) if moved else ():
            for slot, part in zip(moved, [one[number].clone() for one in old], strict=True):
                layer.narrow(1, starts[slot], slot.size).copy_(part)
        for slot, key in zip(moved, keys, strict=True):
            slot.key, slot.swapped = key, None
        for slot, start in starts.items():
            slot.start = start


def _tokens(slots: Iterable[Slot]) -> int:
    return sum(slot.size for slot in slots)
