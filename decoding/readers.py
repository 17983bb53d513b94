"""How the model is asked for the logits of a block's open positions.

A view decides which tokens of one sequence a forward runs over; it owns the cache and the shift.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from torch import Tensor

from decoding.canvas import Canvas
from decoding.denoiser import Denoiser, Pass, Store
from decoding.types import Ints, Tick

_IMPOSSIBLE = -1e9  # stands in for a logit of -inf, which guidance would turn into NaN


class View(Protocol):
    def __call__(self, ids: Ints, block: slice, outputs: Ints) -> list[Pass]:
        """The passes that give these outputs. Positions count from the start of the sequence."""


def whole_canvas(ids: Ints, block: slice, outputs: Ints) -> list[Pass]:
    return [Pass(ids, outputs)]


@dataclass
class CachedView:
    """A block's first step runs the whole canvas; later ones reuse what lies outside the block."""

    keep_suffix: bool
    shift: int
    _store: Store | None = None
    _block: slice | None = None

    def __call__(self, ids: Ints, block: slice, outputs: Ints) -> list[Pass]:
        self._store = self._store or Store(len(ids))
        start, stop = 0, len(ids)
        if block == self._block:
            start, stop = max(0, block.start - self.shift), block.stop if self.keep_suffix else stop
        self._block = block
        return [Pass(ids[start:stop], outputs - start, start, self._store, reach=len(ids))]


@dataclass
class ContextCausalView:
    """Finished text is appended causally; a block sees that and all of itself."""

    _store: Store | None = None
    _appended: int = 0

    def __call__(self, ids: Ints, block: slice, outputs: Ints) -> list[Pass]:
        self._store = store = self._store or Store(len(ids))
        done, start, self._appended = self._appended, block.start, block.start
        before, inside = outputs[outputs < start] - done, outputs[outputs >= start] - start
        passes = []
        if done < start:
            passes.append(Pass(ids[done:start], before, done, store, reach=start, causal=True))
        if len(inside):
            passes.append(Pass(ids[block], inside, start, store, reach=block.stop))
        return passes


@dataclass
class Reader:
    denoiser: Denoiser
    new_view: Callable[[], View] = lambda: whole_canvas
    shift: int = 0  # position i is predicted by the output at i − shift
    cfg_scale: float = 0.0
    _views: dict[Canvas, tuple[View, View]] = field(default_factory=dict)

    def read(self, canvases: Sequence[Canvas], ticks: Sequence[Tick]) -> Sequence[Tensor]:
        """For each canvas, float32 logits [open, V] of its block's open positions."""
        # Finished canvases drop out here, and their caches with them.
        self._views = {
            canvas: self._views.get(canvas) or (self.new_view(), self.new_view())
            for canvas in canvases
        }
        passes, unprompted_passes, sizes = [], [], []
        for canvas, tick in zip(canvases, ticks, strict=True):
            block = slice(canvas.start + tick.block.start, canvas.start + tick.block.stop)
            outputs = np.maximum(canvas.start + canvas.open_positions(tick.block) - self.shift, 0)
            view, unprompted_view = self._views[canvas]
            passes += view(canvas.ids, block, outputs)
            if self.cfg_scale:
                unprompted_passes += unprompted_view(_without_prompt(canvas), block, outputs)
            sizes.append(len(outputs))
            canvas.forwards += 1
        logits = self.denoiser(passes + unprompted_passes).float()
        if self.cfg_scale:
            prompted, unprompted = logits.clamp(min=_IMPOSSIBLE).chunk(2)
            logits = prompted + self.cfg_scale * (prompted - unprompted)
        return logits.split(sizes)


def _without_prompt(canvas: Canvas) -> Ints:
    """Given text inside the answer is a prompt too."""
    ids = canvas.ids.copy()
    ids[: canvas.start] = canvas.vocabulary.mask_id
    ids[canvas.start + np.flatnonzero(canvas.given)] = canvas.vocabulary.mask_id
    return ids
