"""Reads guesses at the next canvases beside the real one. A right guess saves a model call."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Protocol

from torch import Tensor

from decoding.canvas import Canvas
from decoding.denoiser import Pass
from decoding.reading.readers import Reader, Reading
from decoding.types import Seen, StepPlan


class Drafter(Protocol):
    def __call__(
        self, seen: Seen, canvas: Canvas, plan: StepPlan, a_step: int, count: int
    ) -> list[dict[int, int]]:
        """Up to `count` sets of tokens by position, which the next steps may commit."""


@dataclass
class DraftingReader:
    inner: Reader
    drafter: Drafter
    drafts: int
    quota: Callable[[Canvas, StepPlan], int]
    _asked: dict[bytes, int] = field(default_factory=dict)  # canvas -> its rows of the outputs
    _known: dict[bytes, Tensor] = field(default_factory=dict)

    def refill(self, canvas: Canvas, plan: StepPlan) -> list[Pass]:
        return self.inner.refill(canvas, plan)

    def copy(self) -> Reader:
        return replace(self, inner=self.inner.copy(), _known=dict(self._known))

    def passes(self, canvas: Canvas, plan: StepPlan) -> list[Pass]:
        self._asked = {}
        if _key(canvas, plan) in self._known:
            return []
        guesses = []
        if canvas.seen and canvas.seen.block == plan.block and not plan.opens_block:
            a_step = max(1, self.quota(canvas, plan))
            guesses = self.drafter(canvas.seen, canvas, plan, a_step, self.drafts - 1)
        # The real canvas goes first. Each guess then overwrites no more of a cache than the next
        # step would.
        passes = []
        for one in (canvas, *map(canvas.with_tokens, guesses)):
            own = self.inner.passes(one, plan)
            self._asked[_key(one, plan)] = sum(len(each.logit_positions) for each in own)
            passes += own
        return passes

    def read(self, outputs: Tensor, canvas: Canvas, plan: StepPlan) -> Reading:
        if self._asked:
            self._known = dict(
                zip(self._asked, outputs.split([*self._asked.values()]), strict=True)
            )
        return self.inner.read(self._known.pop(_key(canvas, plan)), canvas, plan)


def _key(canvas: Canvas, plan: StepPlan) -> bytes:
    return f"{plan.block}{plan.window}".encode() + canvas.answer.tobytes() + canvas.open.tobytes()
