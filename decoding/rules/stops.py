"""Reasons to leave steps untaken. Each looks at the canvas after a step's commits."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from decoding.canvas import Canvas
from decoding.types import NONE, Ints, Proposal, StepPlan


class Verdict(NamedTuple):
    accepted: Ints = NONE  # indices into the proposal, to commit as well
    finished: bool = False


Stop = Callable[[Proposal, Canvas, StepPlan], Verdict]


@dataclass(frozen=True)
class AcceptConvergedBlock:
    wait_for_ending: bool = False

    def __call__(self, proposal: Proposal, canvas: Canvas, plan: StepPlan) -> Verdict:
        predicted = canvas.answer.copy()
        predicted[proposal.positions] = proposal.tokens
        block = predicted[plan.block]
        ending = canvas.vocabulary.first_ending(block)
        previous = canvas.memory.get("predicted")
        canvas.memory["predicted"] = block[:ending].tolist()
        waiting = self.wait_for_ending and canvas.open[plan.block][ending : ending + 1].any()
        converged = canvas.memory["predicted"] == previous and not waiting
        return Verdict(np.arange(len(proposal.positions)) if converged else NONE)


def join_endings(proposal: Proposal, canvas: Canvas, plan: StepPlan) -> Verdict:
    """A window with nothing but endings left to write needs no step for each."""
    window = np.flatnonzero(proposal.positions < plan.window.stop)
    return Verdict(window if canvas.vocabulary.is_ending(proposal.tokens[window]).all() else NONE)


def stop_at_ending(proposal: Proposal, canvas: Canvas, plan: StepPlan) -> Verdict:
    return Verdict(finished=has_ended(canvas))


def has_ended(canvas: Canvas) -> bool:
    ending = canvas.vocabulary.first_ending(canvas.answer)
    return ending < len(canvas.open) and not canvas.open[: ending + 1].any()


@dataclass(frozen=True)
class StopAtText:
    is_over: Callable[[list[int]], bool]  # of the tokens that can no longer change
    settled: Callable[[Canvas], int]

    def __call__(self, proposal: Proposal, canvas: Canvas, plan: StepPlan) -> Verdict:
        return Verdict(finished=self.is_met(canvas))

    def is_met(self, canvas: Canvas) -> bool:
        return self.is_over(canvas.answer[: self.settled(canvas)].tolist())
