"""How the model is asked for the logits of a block's open positions.

A view decides which tokens of one sequence a forward runs over; it owns the cache and the shift.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor

from decoding.canvas import Canvas
from decoding.denoiser import Attention, Pass, SequenceCache
from decoding.sampler.query import Query
from decoding.types import Ints, StepPlan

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
    _cache: SequenceCache = field(default_factory=SequenceCache)
    _size: int = 0
    _block: slice | None = None

    @property
    def has_been_filled(self) -> bool:
        return self._block is not None

    def __call__(self, ids: Ints, block: slice, outputs: Ints) -> list[Pass]:
        if self._size != len(ids):  # the canvas has grown
            self._size, self._block = len(ids), None
        start, stop = 0, len(ids)
        if block == self._block:
            start, stop = max(0, block.start - self.shift), block.stop if self.keep_suffix else stop
        self._block = block
        return [Pass(ids[start:stop], outputs - start, start, self._cache, kv_length=len(ids))]


@dataclass
class ContextCausalView:
    """Finished text is appended causally; a block sees that and all of itself."""

    block_size: int = 1  # on a grid, the block's length
    _cache: SequenceCache = field(default_factory=SequenceCache)
    _appended: int = 0

    def __call__(self, ids: Ints, block: slice, outputs: Ints) -> list[Pass]:
        cache = self._cache
        start = block.start - block.start % self.block_size  # the prompt may end inside a block
        done, self._appended = self._appended, start
        before, inside = outputs[outputs < start] - done, outputs[outputs >= start] - start
        passes = []
        if done < start:
            passes.append(
                Pass(ids[done:start], before, done, cache, start, Attention.CAUSAL, self.block_size)
            )
        if len(inside):
            passes.append(Pass(ids[start : block.stop], inside, start, cache, kv_length=block.stop))
        return passes


class Reading(NamedTuple):
    logits: Tensor  # [open, V], for the block's open positions
    extras: dict[str, Query]  # what other parts want to know of the same forward, by name


class Reader(Protocol):
    """One row's side of a forward."""

    def passes(self, canvas: Canvas, plan: StepPlan) -> list[Pass]:
        """None at all if it knows the logits already."""

    def read(self, outputs: Tensor, canvas: Canvas, plan: StepPlan) -> Reading:
        """From the outputs of those passes."""

    def refill(self, canvas: Canvas, plan: StepPlan) -> list[Pass]:
        """Gives passes to run first, for a row that starts in the middle of a block."""

    def copy(self) -> "Reader":
        """Returns a reader that goes on from here with caches of its own."""


class ViewReader:
    def __init__(self, new_view: Callable[[], View], shift: int, cfg_scale: float) -> None:
        self._views = {True: new_view(), False: new_view()}  # with the prompt, and without
        self._shift, self._cfg_scale = shift, cfg_scale

    def refill(self, canvas: Canvas, plan: StepPlan) -> list[Pass]:
        """Reads the canvas as it stood when the block began, which the cache should hold."""
        if not isinstance(view := self._views[True], CachedView):
            return []
        written = canvas.written(plan.block).tolist()
        if plan.opens_block or "cached" not in canvas.memory:
            canvas.memory["cached"] = written
            return []
        if view.has_been_filled:
            return []
        earlier = canvas.with_tokens({})
        earlier.reopen(np.setdiff1d(written, canvas.memory["cached"]).astype(np.int64))
        return self.passes(earlier, plan)

    def copy(self) -> Reader:
        return copy.deepcopy(self)

    def passes(self, canvas: Canvas, plan: StepPlan) -> list[Pass]:
        passes = self._through(True, canvas, plan)
        return passes + self._through(False, canvas, plan) if self._cfg_scale else passes

    def read(self, outputs: Tensor, canvas: Canvas, plan: StepPlan) -> Reading:
        return self._divided(self._guided(outputs), canvas, plan)

    def _through(self, prompted: bool, canvas: Canvas, plan: StepPlan) -> list[Pass]:
        shift, positions = 1 if plan.lead else self._shift, canvas.open_positions(plan.block)
        for more in filter(len, (plan.tail, plan.ahead)):
            positions = np.union1d(positions, more)
        ids = canvas.ids if prompted else _without_prompt(canvas)
        outputs = np.maximum(canvas.start + positions - shift, 0)
        return self._views[prompted](ids, _block_of(canvas, plan), outputs)

    def _guided(self, outputs: Tensor) -> Tensor:
        if not self._cfg_scale:
            return outputs
        prompted, unprompted = outputs.float().clamp(min=_IMPOSSIBLE).chunk(2)
        return prompted + self._cfg_scale * (prompted - unprompted)

    def _divided(self, logits: Tensor, canvas: Canvas, plan: StepPlan) -> Reading:
        """Takes the block's rows from the start, and the others from the end. They may overlap."""
        extras = {}
        for name, positions in (("tail", plan.tail), ("ahead", plan.ahead)):
            if bans := [*map(canvas.bans.get, positions.tolist())]:
                extras[name] = Query(logits[-len(bans) :], canvas.vocabulary, 1, bans, endings=True)
        own = logits[: len(canvas.open_positions(plan.block))] if extras else logits
        return Reading(own, extras)


@dataclass
class NoisyReader:
    """For a model with no mask: it is shown random ids there, and its own last logits."""

    view: View
    vocab_size: int
    temperature: Callable[[StepPlan], float]  # of those logits
    _last: tuple[slice, Tensor] | None = None

    def refill(self, canvas: Canvas, plan: StepPlan) -> list[Pass]:
        return []

    def copy(self) -> Reader:
        return replace(self, view=copy.deepcopy(self.view))

    def passes(self, canvas: Canvas, plan: StepPlan) -> list[Pass]:
        ids, block = canvas.ids.copy(), _block_of(canvas, plan)
        noise = canvas.rng.integers(self.vocab_size, size=block.stop - block.start)
        ids[block] = np.where(ids[block] == canvas.vocabulary.mask_id, noise, ids[block])
        *context, own = self.view(ids, block, np.arange(block.start, block.stop))
        hint = self._last[1] if self._last and self._last[0] == plan.block else None
        return [*context, replace(own, hint=hint)]

    def read(self, outputs: Tensor, canvas: Canvas, plan: StepPlan) -> Reading:
        self._last = plan.block, outputs / self.temperature(plan)
        rows = canvas.open_positions(plan.block) - plan.block.start
        return Reading(outputs if len(rows) == outputs.shape[0] else outputs[rows], {})


def _block_of(canvas: Canvas, plan: StepPlan) -> slice:
    return slice(canvas.start + plan.block.start, canvas.start + plan.block.stop)


def _without_prompt(canvas: Canvas) -> Ints:
    """An infill's text is a prompt too, and a pin is not."""
    ids = canvas.ids.copy()
    ids[: canvas.start] = canvas.vocabulary.mask_id
    ids[canvas.start + canvas.prefilled] = canvas.vocabulary.mask_id
    return ids
