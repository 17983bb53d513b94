"""The keys and values of all running sequences.

Sequences of like length share a shelf, in which each has a slot. The slots in use are always the
first ones, so that one view of a shelf serves a whole batch and nothing is gathered at each step.
"""

from collections.abc import MutableMapping, Sequence
from dataclasses import dataclass
from itertools import count
from weakref import WeakSet, WeakValueDictionary

import torch
from torch import Tensor

from decoding.denoiser import Pass, SequenceCache

_SMALLEST_SHELF = 256  # positions
_MOST_SPARE = 2048  # positions in a shelf's unused slots, which save copying it at every change
_allocations = count()


def rounded(size: int, unit: int) -> int:
    """Up to a power of two until `unit`, and to a multiple of `unit` from there."""
    return size + -size % unit if size > unit else 1 << max(0, size - 1).bit_length()


def positions_held(reach: int) -> int:
    """For a sequence of this length."""
    return max(_SMALLEST_SHELF, 1 << int(reach - 1).bit_length())


@dataclass(eq=False)
class Place:
    """What a store keeps. When the store is dropped, its slot is free."""

    shelf: "Shelf"
    slot: int


class Shelf:
    def __init__(self, positions: int, sizes: tuple[int, int, int], like: Tensor) -> None:
        layers, heads, head_size = sizes
        self.positions = positions
        # [slots, keys' then values' heads, positions, d]. A tensor for each layer, so that
        # resizing needs little spare memory.
        self.layers = [like.new_empty(0, heads, positions, head_size)] * layers
        self.allocation = next(_allocations)  # changes whenever the tensors do
        self._places: WeakSet[Place] = WeakSet()
        self._view: dict[tuple[int, ...], list[Sequence[Tensor]]] = {}

    def keys_and_values(self, first: int, slots: int, reach: int) -> list[Sequence[Tensor]]:
        """Two views [slots, heads, reach, d] for each layer. The next step mostly asks the same."""
        if (asked := (first, slots, reach)) not in self._view:
            if len(self._view) > 16:
                self._view.clear()
            parts = (layer[first : first + slots, :, :reach] for layer in self.layers)
            self._view[asked] = [part.chunk(2, 1) for part in parts]
        return self._view[asked]

    def arrange(self, newcomers: Sequence[SequenceCache]) -> None:
        """Gives these stores slots, closes the gaps that others left, and frees spare memory."""
        places = [*self._places]
        used = len(places) + len(newcomers)
        slots = rounded(used, min(4, max(1, _MOST_SPARE // self.positions)))
        self._resize(max(slots, self.layers[-1].shape[0]))
        free = sorted({*range(used)} - {place.slot for place in places})
        for store in newcomers:
            store.slot = self._filled(free.pop(0), store.slot)
            self._places.add(store.slot)
        for place in places:
            if place.slot >= used:
                place.slot = self._filled(free.pop(0), place).slot
        self._resize(slots)

    def _filled(self, slot: int, old: Place | None) -> Place:
        for number, layer in enumerate(self.layers):
            layer[slot] = 0  # a mask cannot hide a NaN
            if old:
                layer[slot, :, : old.shelf.positions] = old.shelf.layers[number][old.slot]
        return Place(self, slot)

    def _resize(self, slots: int) -> None:
        """If memory runs out on the way, every layer still holds what it held."""
        if self.layers[0].shape[0] == self.layers[-1].shape[0] == slots:
            return
        self.allocation, self._view = next(_allocations), {}
        with torch.inference_mode(False):  # callers outside that mode may then write there too
            for number, old in enumerate(self.layers):
                new = old.new_empty(slots, *old.shape[1:])
                new[: len(old)] = old[:slots]
                self.layers[number] = new


class Pool:
    def __init__(self, sizes: tuple[int, int, int], keep_empty: bool = False) -> None:
        """`sizes` are the layers, the keys' and values' heads together, and the head size."""
        self._sizes = sizes
        self._shelves: MutableMapping[int, Shelf] = {} if keep_empty else WeakValueDictionary()

    def admit(self, passes: Sequence[Pass], like: Tensor) -> None:
        """Gives each store room for what these passes reach. It keeps what it holds."""
        needs: dict[SequenceCache, int] = {}
        for one in passes:
            reach = max(one.kv_length, one.start + len(one.ids))
            if one.cache and (not one.cache.slot or one.cache.slot.shelf.positions < reach):
                needs[one.cache] = max(needs.get(one.cache, 0), positions_held(reach))
        # The longest first, since a store that grows leaves a gap in a shorter one.
        for positions in sorted({*self._shelves, *needs.values()}, reverse=True):
            newcomers = [store for store, need in needs.items() if need == positions]
            shelf = self._shelves.get(positions)
            if newcomers and not shelf:
                shelf = self._shelves[positions] = Shelf(positions, self._sizes, like)
            if shelf:
                shelf.arrange(newcomers)
