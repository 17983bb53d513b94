"""Leaves it to the model, and not to the format, whether a thought begins and where it ends.

Any text is valid in a thought. So the best valid path would open one, or stay in one, merely to
write text that the format forbids.
"""

import copy
from collections.abc import Iterator
from functools import cache

import numpy as np

from decoding.canvas import Canvas
from decoding.choosing.constraint.constraint import Constraint
from decoding.sampler.distribution import Distribution
from decoding.sampler.query import Query
from decoding.types import NONE, Ints, StepPlan


def with_the_models_marks(
    canvas: Canvas, positions: Ints, distribution: Distribution, constraint: Constraint
) -> Canvas:
    """Returns a canvas whose bans hold this step to the marks that the model favours."""
    for position, banned in _bans(canvas, positions, distribution, constraint):
        trial = copy.copy(canvas)
        trial.bans = {**canvas.bans, position: banned}
        if constraint.allows(trial):
            canvas = trial
    return canvas


def ask_for_favourites(
    constraint: Constraint, query: Query, canvas: Canvas, plan: StepPlan
) -> None:
    """Spares the row a pass over its logits, and a wait for the device, of its own."""
    query.k = max(query.k, 1 if _undecided_marks(canvas, constraint) else 0)


def _undecided_marks(canvas: Canvas, constraint: Constraint) -> tuple[int, int] | None:
    marks = constraint.automaton.spellings.marks
    return None if marks is None or marks[1] in canvas.answer[~canvas.open] else marks


def _bans(
    canvas: Canvas, positions: Ints, distribution: Distribution, constraint: Constraint
) -> Iterator[tuple[int, Ints]]:
    if (marks := _undecided_marks(canvas, constraint)) is None:
        return
    (opening, closing), favourites = marks, distribution.top(1)[0][:, 0]
    size = len(constraint.automaton.classes)
    if positions[0] == 0 and favourites[0] == opening:
        yield 0, _all_but(opening, size)
    elif positions[0] == 0:
        yield 0, np.union1d(canvas.bans.get(0, NONE), [opening])
    for position in positions[favourites == closing][:1].tolist():
        yield position, _all_but(closing, size)


@cache  # a constraint keeps every array of bans that it has seen
def _all_but(token: int, size: int) -> Ints:
    return np.delete(np.arange(size), token)
