"""Which of a window's tokens become masks again before a step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from decoding.canvas import Canvas
from decoding.rules.step_view import CommittedView
from decoding.types import NONE, Bools, Ints, Tick


class Reopening(Protocol):
    def is_due(self, canvas: Canvas, tick: Tick) -> bool:
        """Whether it is worth a step that the schedule would otherwise skip."""

    def __call__(self, canvas: Canvas, tick: Tick) -> Ints: ...


@dataclass(frozen=True)
class Remasking:
    """A fixed number, the least confident first."""

    count: int = 0

    def is_due(self, canvas: Canvas, tick: Tick) -> bool:
        return bool(self.count and len(canvas.commitments(tick.window)))

    def __call__(self, canvas: Canvas, tick: Tick) -> Ints:
        if not self.count or tick.index >= tick.steps:
            return NONE
        commitments = canvas.commitments(tick.window)
        weakest = np.argsort(canvas.confidence[commitments], kind="stable")[: self.count]
        return np.sort(commitments[weakest])


@dataclass(frozen=True)
class ByRule:
    """The rule is asked once for each forward, and not after the window's last step."""

    rule: Callable[[CommittedView], Bools]

    def is_due(self, canvas: Canvas, tick: Tick) -> bool:
        return False

    def __call__(self, canvas: Canvas, tick: Tick) -> Ints:
        written = canvas.written(tick.window)
        if not len(written) or tick.index >= tick.steps:
            return NONE
        return written[self.rule(CommittedView(canvas, tick, written))]
