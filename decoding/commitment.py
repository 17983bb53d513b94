"""How many of the ranked positions are committed in a step, and which are opened again."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Protocol

import numpy as np

from decoding.canvas import Canvas
from decoding.types import Ints, Proposal, Tick

Pace = Callable[[int, int, int], int]  # (holes, steps, steps taken) -> holes filled by then

PACES: dict[str, Pace] = {
    "front": lambda holes, steps, taken: taken * (holes // steps) + min(taken, holes % steps),
    "round": lambda holes, steps, taken: round(Fraction(holes * taken, steps)),
    "ceil": lambda holes, steps, taken: -(-holes * taken // steps),
}


class Commitment(Protocol):
    def quota(self, canvas: Canvas, tick: Tick) -> int:
        """The fewest positions that this step commits."""

    def threshold(self, tick: Tick) -> float | None: ...

    def __call__(self, ranked: Ints, proposal: Proposal, canvas: Canvas, tick: Tick) -> Ints:
        """Those of `ranked` that are committed."""


@dataclass(frozen=True)
class Paced:
    pace: Pace

    def quota(self, canvas: Canvas, tick: Tick) -> int:
        due = self.pace(tick.holes, tick.steps, tick.index + 1)
        return due - len(canvas.commitments(tick.window))

    def threshold(self, tick: Tick) -> None:
        return None

    def __call__(self, ranked: Ints, proposal: Proposal, canvas: Canvas, tick: Tick) -> Ints:
        return ranked[: self.quota(canvas, tick)]


@dataclass(frozen=True)
class Thresholded:
    level: Callable[[Tick], float]
    hold_endings: bool = False

    def quota(self, canvas: Canvas, tick: Tick) -> int:
        return -(-tick.holes // tick.steps)

    def threshold(self, tick: Tick) -> float:
        return self.level(tick)

    def __call__(self, ranked: Ints, proposal: Proposal, canvas: Canvas, tick: Tick) -> Ints:
        sure = proposal.confidence[ranked] >= self.level(tick)
        endings = canvas.vocabulary.is_ending(proposal.tokens[ranked])
        if self.hold_endings and not (sure | endings).all():
            sure &= ~endings
        missing = max(0, self.quota(canvas, tick) - int(sure.sum()))
        return np.concatenate([ranked[sure], ranked[~sure][:missing]])


def apd_level(tick: Tick, aggressiveness: float) -> float:
    """Holds at 0.9 for the first 15% of a window's steps, then falls along a cosine to 0.5."""
    if tick.steps == 1:
        return (1 - aggressiveness) * 0.5
    progress = max(0.0, (tick.index / (tick.steps - 1) - 0.15) / 0.85)
    return (1 - aggressiveness) * (0.7 + 0.2 * math.cos(math.pi * progress))


@dataclass(frozen=True)
class Remasking:
    count: int = 0

    def weakest(self, canvas: Canvas, tick: Tick) -> Ints:
        commitments = canvas.commitments(tick.window)
        return commitments[np.argsort(canvas.confidence[commitments], kind="stable")[: self.count]]

    def __call__(self, canvas: Canvas, tick: Tick) -> Ints:
        positions = self.weakest(canvas, tick)
        canvas.answer[positions] = canvas.vocabulary.mask_id
        return np.sort(positions)
