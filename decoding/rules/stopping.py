"""Reasons to leave steps untaken. Each looks at the canvas after a step's commits."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from decoding.canvas import Canvas
from decoding.types import NONE, Ints, Proposal, Tick


class Verdict(NamedTuple):
    accepted: Ints = NONE  # indices into the proposal, to commit as well
    finished: bool = False


Stop = Callable[[Proposal, Canvas, Tick], Verdict]


@dataclass
class AcceptConvergedBlock:
    wait_for_ending: bool = False
    _last: tuple[slice, list[int]] | None = None

    def __call__(self, proposal: Proposal, canvas: Canvas, tick: Tick) -> Verdict:
        predicted = canvas.answer.copy()
        predicted[proposal.positions] = proposal.tokens
        block = predicted[tick.block]
        ending = canvas.vocabulary.first_ending(block)
        previous, self._last = self._last, (tick.block, block[:ending].tolist())
        waiting = self.wait_for_ending and canvas.open[tick.block][ending : ending + 1].any()
        converged = self._last == previous and not waiting
        return Verdict(np.arange(len(proposal.positions)) if converged else NONE)


def join_endings(proposal: Proposal, canvas: Canvas, tick: Tick) -> Verdict:
    """A window with nothing but endings left to write needs no step for each."""
    window = np.flatnonzero(proposal.positions < tick.window.stop)
    return Verdict(window if canvas.vocabulary.is_ending(proposal.tokens[window]).all() else NONE)


def stop_at_ending(proposal: Proposal, canvas: Canvas, tick: Tick) -> Verdict:
    ending = canvas.vocabulary.first_ending(canvas.answer)
    return Verdict(finished=not canvas.open[: ending + 1].any())


@dataclass(frozen=True)
class StopAtText:
    is_over: Callable[[list[int]], bool]  # of the tokens that can no longer change

    def __call__(self, proposal: Proposal, canvas: Canvas, tick: Tick) -> Verdict:
        return Verdict(finished=self.is_over(canvas.answer[: canvas.settled(tick.window)].tolist()))
