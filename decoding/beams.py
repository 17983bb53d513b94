"""Tries several commits at each step. The next forward reads them all, and the best goes on.

They take the same proposal's tokens at different positions. Until the next forward has judged
them, the row shows the first, and its canvas holds the others as `rivals`.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from torch import Tensor

from decoding.canvas import Canvas
from decoding.choosing.lattice.guidance import NO_TOKEN, NgramScorer, no_ngrams
from decoding.denoiser import Denoiser, Pass
from decoding.loop import Row
from decoding.sampler.distribution import Distribution
from decoding.sampler.query import Query
from decoding.steps import Step
from decoding.types import Ints, Proposal, StepPlan

_SHUFFLE = 0.6  # the share of a ranking by which a position may fall


@dataclass(eq=False)
class BeamRow(Row):
    beams: int = 1
    scorer: NgramScorer = no_ngrams

    def ask(self, denoiser: Denoiser) -> list[Pass]:
        canvases = [self.canvas, *(canvas for canvas, _ in self.canvas.rivals)]
        self._rows = [*map(self._row_of, canvases)]
        asked = [row.ask(denoiser) for row in self._rows]
        self.forwards = self._rows[0].forwards
        self.tokens_read += sum(row.tokens_read for row in self._rows)
        self._sizes = [sum(len(one.logit_positions) for one in passes) for passes in asked]
        return [one for passes in asked for one in passes]

    def queries(self, outputs: Tensor) -> list[Query]:
        parts = zip(self._rows, outputs.split(self._sizes), strict=True)
        return [query for row, part in parts for query in row.queries(part)]

    def propose(self, distributions: Sequence[Distribution]) -> Any:
        each, remaining = len(distributions) // len(self._rows), iter(distributions)
        found = [row.propose([*islice(remaining, each)]) for row in self._rows]
        return lambda: [one() if callable(one) else one for one in found]

    def advance(self, proposals: Any, denoiser: Denoiser) -> Step:
        shown, rivals = self.canvas, self.canvas.rivals
        best = int(np.argmax([*map(self._score, self._rows, proposals)]))
        row, proposal, shown.rivals = self._rows[best], proposals[best], []
        left = np.flatnonzero(row.canvas.open & ~shown.open).tolist()
        came = np.flatnonzero(shown.open & ~row.canvas.open).tolist()
        others = [copy.copy(row) for _ in range(1, self.beams)]
        for variant, other in enumerate(others):
            other.canvas, other.rank = copy.deepcopy(row.canvas), partial(_apart, row.rank, variant)
        row.has_stepped = self.has_stepped and not best  # else its progress holds the whole canvas
        step = row.advance(proposal, denoiser)
        self.canvas, self.forwards, self.has_stepped = row.canvas, row.forwards, True
        if _stays_in_its_window(self.canvas):
            steps = [(other.canvas, other.advance(proposal, denoiser)) for other in others]
            distinct = {canvas.open.tobytes(): (canvas, own) for canvas, own in steps}
            distinct.pop(self.canvas.open.tobytes(), None)
            self.canvas.rivals = [one for one in distinct.values() if _stays_in_its_window(one[0])]
        earlier = rivals[best - 1][1].predictions if best else []
        predictions = [*step.predictions, *(one for one in earlier if one.position in came)]
        return replace(
            step,
            committed=sorted([*came, *step.committed]),
            reopened=left,
            predictions=sorted(predictions, key=lambda one: one.position),
        )

    def _row_of(self, canvas: Canvas) -> Row:
        parts = {name: vars(self)[name] for name in Row.__dataclass_fields__}
        return replace(Row(**parts), canvas=canvas, tokens_read=0)

    def _score(self, row: Row, proposal: Proposal) -> float:
        """Adds the log-probabilities of the block's tokens to the n-gram scores of its commits."""
        canvas, block = row.canvas, row.canvas.plan.block
        proposed = proposal.candidates.own_probs[np.arange(len(proposal.picks)), proposal.picks]
        probs = np.append(canvas.own_probs[canvas.commitments(block)], proposed)
        ids = np.where(canvas.open, NO_TOKEN, canvas.answer)
        pairs, triples = self.scorer(ids[block, None])
        return float(np.log(probs.clip(1e-30)).sum() + pairs.sum() + triples.sum())


def _stays_in_its_window(canvas: Canvas) -> bool:
    """Only then can the rivals share its cache."""
    return not canvas.done and bool(canvas.open[canvas.plan.window].any())


def _apart(
    rank: Callable[..., Ints], variant: int, proposal: Proposal, canvas: Canvas, plan: StepPlan
) -> Ints:
    """Goes down the ranking, and puts off each position that is close to one already taken.

    Each variant after the first shuffles the ranking a little, in a way that needs no seed.
    """
    ranked, taken = rank(proposal, canvas, plan), list[int]()
    count, positions = len(ranked), proposal.positions
    if variant:
        noise = np.random.default_rng([variant, canvas.steps]).random(count)
        ranked = ranked[np.argsort(np.arange(count) + _SHUFFLE * count * noise)]
    for index in ranked.tolist():
        if (abs(positions[taken] - positions[index]) >= max(2, count // 8)).all():
            taken.append(index)
    return np.concatenate([taken, ranked[~np.isin(ranked, taken)]])
