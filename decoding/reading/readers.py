"""How the model is asked for the logits of a block's open positions.

A view decides which tokens of one sequence a forward runs over; it owns the cache and the shift.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from torch import Tensor

from decoding.canvas import Canvas
from decoding.denoiser import Attention, Pass, Store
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

    grain: int = 1  # on a grid, the block's length
    _store: Store | None = None
    _appended: int = 0

    def __call__(self, ids: Ints, block: slice, outputs: Ints) -> list[Pass]:
        self._store = store = self._store or Store(len(ids))
        start = block.start - block.start % self.grain  # the prompt may end inside a block
        done, self._appended = self._appended, start
        before, inside = outputs[outputs < start] - done, outputs[outputs >= start] - start
        passes = []
        if done < start:
            passes.append(
                Pass(ids[done:start], before, done, store, start, Attention.CAUSAL, self.grain)
            )
        if len(inside):
            passes.append(Pass(ids[start : block.stop], inside, start, store, reach=block.stop))
        return passes


class Reader(Protocol):
    """One row's side of a forward."""

    def passes(self, canvas: Canvas, tick: Tick) -> list[Pass]:
        """None at all if it knows the logits already."""

    def logits(self, outputs: Tensor, canvas: Canvas, tick: Tick) -> Tensor:
        """From the outputs of those passes: float32 [open, V], for the block's open positions."""


class ViewReader:
    def __init__(self, new_view: Callable[[], View], shift: int, cfg_scale: float) -> None:
        self._view, self._unprompted_view = new_view(), new_view()
        self._shift, self._cfg_scale = shift, cfg_scale

    def passes(self, canvas: Canvas, tick: Tick) -> list[Pass]:
        passes = self._through(self._view, canvas.ids, canvas, tick)
        if self._cfg_scale:
            passes += self._through(self._unprompted_view, _without_prompt(canvas), canvas, tick)
        return passes

    def _through(self, view: View, ids: Ints, canvas: Canvas, tick: Tick) -> list[Pass]:
        shift = 1 if tick.lead else self._shift
        outputs = np.maximum(canvas.start + canvas.open_positions(tick.block) - shift, 0)
        return view(ids, _block_of(canvas, tick), outputs)

    def logits(self, outputs: Tensor, canvas: Canvas, tick: Tick) -> Tensor:
        logits = outputs.float()
        if not self._cfg_scale:
            return logits
        prompted, unprompted = logits.clamp(min=_IMPOSSIBLE).chunk(2)
        return prompted + self._cfg_scale * (prompted - unprompted)


@dataclass
class NoisyReader:
    """For a model with no mask: it is shown random ids there, and its own last logits."""

    view: View
    vocab_size: int
    temperature: Callable[[Tick], float]  # of those logits
    _last: tuple[slice, Tensor] | None = None

    def passes(self, canvas: Canvas, tick: Tick) -> list[Pass]:
        ids, block = canvas.ids.copy(), _block_of(canvas, tick)
        noise = canvas.rng.integers(self.vocab_size, size=block.stop - block.start)
        ids[block] = np.where(ids[block] == canvas.vocabulary.mask_id, noise, ids[block])
        *context, own = self.view(ids, block, np.arange(block.start, block.stop))
        hint = self._last[1] if self._last and self._last[0] == tick.block else None
        return [*context, replace(own, hint=hint)]

    def logits(self, outputs: Tensor, canvas: Canvas, tick: Tick) -> Tensor:
        self._last = tick.block, outputs / self.temperature(tick)
        return outputs[canvas.open_positions(tick.block) - tick.block.start].float()


def _block_of(canvas: Canvas, tick: Tick) -> slice:
    return slice(canvas.start + tick.block.start, canvas.start + tick.block.stop)


def _without_prompt(canvas: Canvas) -> Ints:
    """Given text inside the answer is a prompt too."""
    ids = canvas.ids.copy()
    ids[: canvas.start] = canvas.vocabulary.mask_id
    ids[canvas.start + np.flatnonzero(canvas.given)] = canvas.vocabulary.mask_id
    return ids
