"""Which of a window's open positions go first."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from decoding.canvas import Canvas
from decoding.rules.step_view import StepView
from decoding.types import Floats, Ints, Proposal, StepPlan

Order = Callable[[StepView], Floats]  # higher goes first


def leaning_left(order: Order, bias: float) -> Order:
    """Discounts a probability by exp(−bias) for each position past the first open one."""
    return lambda step: order(step) * np.exp(-bias * (step.positions - step.positions[0]))


@dataclass(frozen=True)
class Ranking:
    order: Order
    endings_last: bool = False

    def __call__(self, proposal: Proposal, canvas: Canvas, plan: StepPlan) -> Ints:
        """Indices into the proposal, best first. The sort is stable, so ties go to the left."""
        delayed = canvas.vocabulary.is_ending(proposal.tokens) & self.endings_last
        scores = self.order(StepView(canvas, plan, proposal))
        ranked = np.lexsort((-scores, delayed))
        return ranked[proposal.positions[ranked] < plan.window.stop]
