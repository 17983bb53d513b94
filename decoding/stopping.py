"""Reasons to leave steps untaken. Each looks at the canvas after a step's commits."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from decoding.canvas import Canvas
from decoding.types import Proposal, Tick

Stop = Callable[[Proposal, Canvas, Tick], None]


@dataclass(frozen=True)
class AcceptConvergedBlock:
    wait_for_ending: bool = False

    def __call__(self, proposal: Proposal, canvas: Canvas, tick: Tick) -> None:
        predicted = canvas.answer.copy()
        predicted[proposal.positions] = proposal.tokens
        block = predicted[tick.block]
        ending = canvas.vocabulary.first_ending(block)
        previous = canvas.last_prediction
        canvas.last_prediction = tick.block, block[:ending].tolist()
        still_open = canvas.open_positions(tick.block)
        waiting = self.wait_for_ending and tick.block.start + ending in still_open
        if canvas.last_prediction == previous and not waiting:
            canvas.commit(proposal, np.searchsorted(proposal.positions, still_open))


def stop_at_ending(proposal: Proposal, canvas: Canvas, tick: Tick) -> None:
    before_ending = canvas.answer[: canvas.vocabulary.first_ending(canvas.answer)]
    canvas.stopped = canvas.vocabulary.mask_id not in before_ending
