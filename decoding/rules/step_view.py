"""What the functions that users register are shown as `step`. Every array is read-only."""

from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from decoding.canvas import Canvas
from decoding.types import Floats, Ints, Proposal, StepPlan


class PositionsView:
    """What every part sees. A logits processor sees just this, for the block's open positions."""

    def __init__(self, canvas: Canvas, plan: StepPlan, positions: Ints) -> None:
        self._canvas, self._positions = canvas, positions
        self.index = plan.index  # this step of the window, from 0
        self.steps = plan.steps  # the most that the window may take
        self.rng = canvas.rng  # the run's own, so a seed replays its draws
        self.state = canvas.state  # a dict that is kept for the run

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of step {self.index} of {self.steps}: {self.positions}>"

    @cached_property
    def positions(self) -> Ints:
        """Counted from the start of the answer, left to right."""
        return self._shown(self._positions)

    @cached_property
    def canvas(self) -> Ints:
        """The ids of the whole answer, with the mask's id where nothing is written."""
        return _read_only(self._canvas.answer[: self._canvas.length])

    def _shown(self, values: NDArray[Any]) -> NDArray[Any]:
        return _read_only(values[: len(self._positions)])


class CommittedView(PositionsView):
    """What a reopen rule sees: the positions of the window that hold a token of the model's."""

    @cached_property
    def tokens(self) -> Ints:
        return self._shown(self._canvas.answer[self._positions])

    @cached_property
    def confidence(self) -> Floats:
        """Of each token, when it was committed."""
        return self._shown(self._canvas.confidence[self._positions])


class StepView(PositionsView):
    """The open positions of a step, left to right. Each array but `canvas` has a value for each,
    and is read-only. An order sees those of the block, and a commit rule those of the window.
    """

    def __init__(
        self, canvas: Canvas, plan: StepPlan, proposal: Proposal, ranked: Ints | None = None
    ) -> None:
        # A window's open positions are the first of its block's.
        super().__init__(
            canvas, plan, proposal.positions[: None if ranked is None else len(ranked)]
        )
        self._proposal, self._ranked = proposal, ranked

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


def _read_only(values: NDArray[Any]) -> NDArray[Any]:
    shown = values.copy()
    shown.flags.writeable = False
    return shown
