"""Which of a window's open positions go first."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from decoding.canvas import Canvas
from decoding.types import Floats, Ints, Proposal, Tick

Order = Callable[[Proposal, np.random.Generator], Floats]  # higher goes first

ORDERS: dict[str, Order] = {
    "confidence": lambda proposal, rng: proposal.confidence,
    "entropy": lambda proposal, rng: -proposal.entropies(),
    "margin": lambda proposal, rng: proposal.margins(),
    "path_margin": lambda proposal, rng: proposal.path_margins(),
    "path_probability": lambda proposal, rng: proposal.path_probabilities(),
    "random": lambda proposal, rng: rng.random(len(proposal.positions)),
}


def leaning_left(order: Order, bias: float) -> Order:
    """Discounts a probability by exp(−bias) for each position past the first open one."""

    def discounted(proposal: Proposal, rng: np.random.Generator) -> Floats:
        return order(proposal, rng) * np.exp(-bias * (proposal.positions - proposal.positions[0]))

    return discounted


@dataclass(frozen=True)
class Ranking:
    order: Order
    endings_last: bool = False

    def __call__(self, proposal: Proposal, canvas: Canvas, tick: Tick) -> Ints:
        """Indices into the proposal, best first. The sort is stable, so ties go to the left."""
        delayed = canvas.vocabulary.is_ending(proposal.tokens) & self.endings_last
        ranked = np.lexsort((-self.order(proposal, canvas.rng), delayed))
        return ranked[proposal.positions[ranked] < tick.window.stop]
