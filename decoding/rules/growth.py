"""When a canvas gets longer, and by how much."""

from dataclasses import dataclass, replace

import numpy as np

from decoding.canvas import Canvas
from decoding.types import BEFORE_THE_FIRST, Proposal, Tick

# DAEDAL's values. A shorter canvas is judged by its last quarter.
_TAIL, _ENOUGH = 32, 0.5
_SHORTEST_TAIL = 4


@dataclass(frozen=True)
class Growth:
    """Any canvas grows when it is full and holds no ending. A model that sees the whole canvas
    squeezes its answer to fit, so its canvas also grows earlier: at the first forward of a block,
    unless that predicts endings at the canvas's end.
    """

    block_length: int
    sees_ahead: bool

    def grow(self, canvas: Canvas) -> None:
        """It doubles, so that a long answer costs few forwards that commit nothing."""
        canvas.grow(canvas.length + -(-canvas.length // self.block_length) * self.block_length)
        canvas.tick = BEFORE_THE_FIRST

    def watching_the_tail(self, canvas: Canvas, tick: Tick) -> Tick:
        if not (self.sees_ahead and tick.opens_block and canvas.may_grow):
            return tick
        start = max(0, canvas.length - _tail_length(canvas))
        return replace(tick, tail=canvas.open_positions(slice(start, canvas.length)))

    def is_too_short(self, proposal: Proposal, canvas: Canvas) -> bool:
        """By the ending score: the endings' mean probability, where one is the favourite."""
        if "tail" not in proposal.asides:
            return False
        tail = proposal.asides["tail"]
        ends = canvas.vocabulary.is_ending(tail.top(1)[0][:, 0])
        return bool(np.mean(tail.ending_probability() * ends) < _ENOUGH)


def _tail_length(canvas: Canvas) -> int:
    return min(_TAIL, max(_SHORTEST_TAIL, canvas.length // 4))
