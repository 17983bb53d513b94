"""What an order or a commit rule is shown."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from decoding.types import Floats, Ints, Proposal


@dataclass(frozen=True)
class StepView:
    """The open positions of a step, left to right. Each array has a value for each, and is
    read-only. An order sees those of the block, and a commit rule those of the window.
    """

    index: int  # this step of the window, from 0
    steps: int  # the most that the window may take
    rng: np.random.Generator = field(repr=False)  # the run's own, so a seed replays its draws
    _proposal: Proposal = field(repr=False)
    _ranked: Ints | None = field(default=None, repr=False)

    @cached_property
    def positions(self) -> Ints:
        """Counted from the start of the answer."""
        return self._shown(self._proposal.positions)

    @cached_property
    def tokens(self) -> Ints:
        """What each position would take."""
        return self._shown(self._proposal.tokens)

    @cached_property
    def confidence(self) -> Floats:
        """The probability of that token."""
        return self._shown(self._proposal.confidence)

    @cached_property
    def entropy(self) -> Floats:
        """Of the model's whole distribution, in nats."""
        return self._shown(self._proposal.entropies())

    @cached_property
    def margin(self) -> Floats:
        """The highest probability less the second."""
        return self._shown(self._proposal.margins())

    @cached_property
    def path_margin(self) -> Floats:
        """The best path through that token, less the best through another. Needs a lattice."""
        return self._shown(self._proposal.path_margins())

    @cached_property
    def path_probability(self) -> Floats:
        """That token's share of all paths. Needs a lattice."""
        return self._shown(self._proposal.path_probabilities())

    @cached_property
    def causal_probability(self) -> Floats:
        """Of that token after all before it, by a BYOD model's base. It costs a forward."""
        return self._shown(self._proposal.causal())

    @cached_property
    def ranked(self) -> Ints:
        """For a commit rule: indices into the other arrays, in the order's order."""
        if self._ranked is None:
            raise AttributeError("step.ranked is what an order decides, so an order cannot read it")
        return self._shown(self._ranked)

    def _shown(self, values: NDArray[Any]) -> NDArray[Any]:
        # A window's open positions are the first of its block's.
        shown = values[: None if self._ranked is None else len(self._ranked)].copy()
        shown.flags.writeable = False
        return shown
