"""Which of a window's tokens become masks again before a step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from decoding.canvas import Canvas
from decoding.rules.step_view import CommittedView
from decoding.types import NONE, Bools, Ints, StepPlan


class Reopening(Protocol):
    def is_due(self, canvas: Canvas, plan: StepPlan) -> bool:
        """Whether it is worth a step that the schedule would otherwise skip."""

    def __call__(self, canvas: Canvas, plan: StepPlan) -> Ints: ...


@dataclass(frozen=True)
class Remasking:
    """A fixed number, the least confident first."""

    count: int = 0

    def is_due(self, canvas: Canvas, plan: StepPlan) -> bool:
        return bool(self.count and len(canvas.commitments(plan.window)))

    def __call__(self, canvas: Canvas, plan: StepPlan) -> Ints:
        if not self.count or plan.index >= plan.steps:
            return NONE
        commitments = canvas.commitments(plan.window)
        weakest = np.argsort(canvas.confidence[commitments], kind="stable")[: self.count]
        return np.sort(commitments[weakest])


@dataclass(frozen=True)
class ByRule:
    """The rule is asked once for each forward, and not after the window's last step."""

    rule: Callable[[CommittedView], Bools]

    def is_due(self, canvas: Canvas, plan: StepPlan) -> bool:
        return False

    def __call__(self, canvas: Canvas, plan: StepPlan) -> Ints:
        written = canvas.written(plan.window)
        if not len(written) or plan.index >= plan.steps:
            return NONE
        return written[self.rule(CommittedView(canvas, plan, written))]
