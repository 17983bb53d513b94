"""How many of the ranked positions are committed in a step."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple, Protocol

import numpy as np

from decoding.canvas import Canvas
from decoding.rules.step_view import StepView
from decoding.schedule import share
from decoding.types import NONE, Bools, Ints, Proposal, StepPlan

Pace = Callable[[int, int, int], int]  # (holes, steps, steps taken) -> holes filled by then

PACES: dict[str, Pace] = {
    "front": lambda holes, steps, taken: taken * (holes // steps) + min(taken, holes % steps),
    "round": lambda holes, steps, taken: round(Fraction(holes * taken, steps)),
    "ceil": lambda holes, steps, taken: -(-holes * taken // steps),
}


class Decision(NamedTuple):
    """What a step does to the canvas."""

    chosen: Ints  # indices into the proposal
    unsure: Ints = NONE  # those that the rule would leave open; committing one forces it
    threshold: float | None = None
    reopened: Ints = NONE  # positions
    tentative: bool = False  # the window's tokens may still be replaced
    instead: Proposal | None = None  # from which the chosen are taken


class Commitment(Protocol):
    def quota(self, canvas: Canvas, plan: StepPlan) -> int:
        """The fewest positions that this step commits."""

    def __call__(
        self, ranked: Ints, proposal: Proposal, canvas: Canvas, plan: StepPlan
    ) -> Decision: ...


@dataclass(frozen=True)
class Paced:
    pace: Pace

    def quota(self, canvas: Canvas, plan: StepPlan) -> int:
        due = self.pace(plan.holes, plan.steps, plan.index + 1)
        return due - len(canvas.commitments(plan.window))

    def __call__(
        self, ranked: Ints, proposal: Proposal, canvas: Canvas, plan: StepPlan
    ) -> Decision:
        return Decision(ranked[: max(0, self.quota(canvas, plan))])


def of_the_holes(plan: StepPlan) -> int:
    return -(-plan.holes // plan.steps)


def of_a_whole_window(size: int, plan: StepPlan) -> int:
    """SDAR's and LLaDA2's floor: given tokens count too, and the larger shares come first."""
    return max(1, share(size, plan.steps, plan.index))


@dataclass(frozen=True)
class Ruled:
    """Commits what a rule is sure of, and enough more, by rank, to stay within the steps."""

    rule: Callable[[StepView], Bools]
    threshold: Callable[[StepView], float | None] = lambda step: None  # only reported
    hold_endings: bool = False
    floor: Callable[[StepPlan], int] = of_the_holes
    catches_up: bool = False  # tokens get reopened, so the floor alone may not fill the window

    def quota(self, canvas: Canvas, plan: StepPlan) -> int:
        if not self.catches_up:
            return self.floor(plan)
        masks = np.count_nonzero(canvas.answer[plan.window] == canvas.vocabulary.mask_id)
        return max(self.floor(plan), -(-int(masks) // max(1, plan.steps - plan.index)))

    def __call__(
        self, ranked: Ints, proposal: Proposal, canvas: Canvas, plan: StepPlan
    ) -> Decision:
        step = StepView(canvas, plan, proposal, ranked)
        ranked = ranked[canvas.answer[proposal.positions[ranked]] == canvas.vocabulary.mask_id]
        sure = self.rule(step)[ranked]
        unsure, endings = ranked[~sure], canvas.vocabulary.is_ending(proposal.tokens[ranked])
        if self.hold_endings and not (sure | endings).all():
            sure &= ~endings
        missing = max(0, self.quota(canvas, plan) - int(sure.sum()))
        chosen = np.concatenate([ranked[sure], ranked[~sure][:missing]])
        return Decision(chosen, unsure, self.threshold(step))
