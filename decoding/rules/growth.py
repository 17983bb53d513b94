"""When a canvas gets longer, and by how much."""

from dataclasses import dataclass, replace

import numpy as np

from decoding.canvas import Canvas
from decoding.types import BEFORE_THE_FIRST, Proposal, StepPlan

# DAEDAL's values. A shorter canvas is judged by its last quarter.
_TAIL, _ENOUGH = 32, 0.5
_SHORTEST_TAIL = 4
_MOST_ADDED = 64  # at once, as in ρ-EOS


@dataclass(frozen=True)
class Growth:
    """Any canvas grows when it is full and holds no ending. A model that sees the whole canvas
    squeezes its answer to fit, so its canvas also grows earlier: after the first forward of a
    block, unless that predicts endings at the canvas's end. The next forward then checks again.
    """

    block_length: int
    sees_ahead: bool
    gradual: bool  # or it doubles, and commits nothing while it is too short

    def grow(self, canvas: Canvas) -> None:
        """Adds whole blocks. A model that does not see ahead never reads the spare ones."""
        added = canvas.length
        if self.gradual and self.sees_ahead:
            added = min(added, _MOST_ADDED)
        canvas.grow(canvas.length + -(-added // self.block_length) * self.block_length)
        canvas.plan = BEFORE_THE_FIRST

    def watching_the_tail(self, canvas: Canvas, plan: StepPlan) -> StepPlan:
        if not (self.sees_ahead and plan.opens_block and canvas.may_grow):
            return plan
        return replace(plan, tail=canvas.open_positions(slice(_tail_start(canvas), canvas.length)))

    def is_too_short(self, proposal: Proposal, canvas: Canvas) -> bool:
        """Judges by the ending score: the endings' mean probability, where one is the favourite."""
        if "tail" not in proposal.extras:
            return False
        tail = proposal.extras["tail"]
        ends = canvas.vocabulary.is_ending(tail.top(1)[0][:, 0])
        return bool(np.mean(tail.ending_probability() * ends) < _ENOUGH)

    def commits_meanwhile(self, canvas: Canvas, plan: StepPlan) -> bool:
        """Tells whether a canvas that is too short may take tokens. Those near its end may not, as
        they were predicted to wind the answer up there.
        """
        return self.gradual and plan.block.stop <= _tail_start(canvas)


def _tail_start(canvas: Canvas) -> int:
    return max(0, canvas.length - min(_TAIL, max(_SHORTEST_TAIL, canvas.length // 4)))
