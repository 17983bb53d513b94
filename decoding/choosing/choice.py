"""Which token each open position would take: alone, or jointly with its neighbours."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from torch import Tensor

from decoding.canvas import Canvas
from decoding.choosing.lattice.chain import Lattice
from decoding.choosing.lattice.guidance import Guidance, Offers
from decoding.sampler.distribution import Distribution
from decoding.sampler.query import Draw, Query
from decoding.types import Candidates, Floats, Ints, Proposal, StepPlan, Stopwatch

LEADING = 5  # candidates that a step reports at each position, beside the chosen one
OFFERED = LEADING + 1  # drafts guess among these
_MOST_CELLS_BESIDE_OTHERS = 2**21  # a larger lattice is searched at once, to hold one at a time


Search = Callable[[], Proposal]  # what is left needs no device, and may run on another core


class AfterDownload(partial[Proposal]):
    """A search that waits for the device. It runs once all rows have asked, so they wait once."""


Asking = Callable[[Tensor, Canvas, StepPlan], Query]  # what a choice needs of the logits
Choice = Callable[[Distribution, Canvas, StepPlan], Proposal | Search]


def _query(logits: Tensor, canvas: Canvas, plan: StepPlan) -> Query:
    positions = canvas.open_positions(plan.block).tolist() if canvas.bans else []
    return Query(logits, canvas.vocabulary, bans=[*map(canvas.bans.get, positions)])


@dataclass(frozen=True)
class IndependentChoice:
    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    final_temperature: float | None = None  # toward which it falls over a window's steps
    tempered: bool = False  # confidence and entropy are those of the draw

    def temperature_at(self, plan: StepPlan) -> float:
        if self.final_temperature is None or not self.temperature:
            return self.temperature
        left = max(plan.steps - plan.index, 1) / plan.steps
        return self.final_temperature + (self.temperature - self.final_temperature) * left

    def bare_query(self, logits: Tensor, canvas: Canvas, plan: StepPlan) -> Query:
        """It asks for no candidates, as a constraint finds its own."""
        query = _query(logits, canvas, plan)
        query.entropy_temperature = (self.tempered and self.temperature_at(plan)) or 1.0
        return query

    def query(self, logits: Tensor, canvas: Canvas, plan: StepPlan) -> Query:
        query = self.bare_query(logits, canvas, plan)
        query.k = OFFERED
        if self.temperature:
            uniforms = canvas.rng.random(logits.shape[0])
            query.draw = Draw(uniforms, self.temperature_at(plan), self.top_k, self.top_p)
        return query

    def __call__(self, distribution: Distribution, canvas: Canvas, plan: StepPlan) -> Proposal:
        positions = canvas.open_positions(plan.block)
        ids, log_probs = distribution.top(OFFERED)
        if not self.temperature:
            picks = np.zeros(len(positions), np.int64)
            return unguided(positions, ids, log_probs, picks, distribution)
        drawn, drawn_log_probs, chances = distribution.drawn()
        ids, log_probs = (
            np.column_stack([ids, drawn]),
            np.column_stack([log_probs, drawn_log_probs]),
        )
        picks = (ids == drawn[:, None]).argmax(-1)
        proposal = unguided(positions, ids, log_probs, picks, distribution)
        tempered = chances if self.tempered else None
        return replace(proposal, chances=tempered, drawn_alone=True, draw_probs=lambda: chances)


def unguided(
    positions: Ints, ids: Ints, log_probs: Floats, picks: Ints, distribution: Distribution
) -> Proposal:
    zeros = np.zeros(ids.shape)
    candidates = Candidates(ids, log_probs, np.exp(log_probs), zeros, zeros, zeros)
    measures = distribution.entropies, distribution.margins, distribution.ending_probability
    return Proposal(positions, candidates, picks, *measures)


@dataclass(frozen=True)
class LatticeChoice:
    guidance: Guidance
    top_k: int
    ending_delay: float = 0.0
    explains: bool = True  # whether to find each candidate's terms, which only a viewer needs

    def bare_query(self, logits: Tensor, canvas: Canvas, plan: StepPlan) -> Query:
        """It asks for no candidates, as a constraint finds its own."""
        query = _query(logits, canvas, plan)
        bias = max(0, 1 - (plan.index + 1) / plan.steps) * math.log(max(self.ending_delay, 1))
        if bias and canvas.vocabulary.ending_ids:
            query.ending_bias, query.endings = bias, True
            query.shift(dict.fromkeys(canvas.vocabulary.ending_ids, -bias))
        return query

    def query(self, logits: Tensor, canvas: Canvas, plan: StepPlan) -> Query:
        query = self.bare_query(logits, canvas, plan)
        query.k = max(self.top_k, 2)  # a margin needs two
        return query

    def __call__(
        self, distribution: Distribution, canvas: Canvas, plan: StepPlan
    ) -> Proposal | Search:
        search = partial(self.among, *distribution.top(self.top_k), distribution, canvas, plan)
        cells = (plan.block.stop - plan.block.start) * self.top_k**3
        return search if cells <= _MOST_CELLS_BESIDE_OTHERS else search()

    def among(
        self,
        ids: Ints,
        log_probs: Floats,
        distribution: Distribution,
        canvas: Canvas,
        plan: StepPlan,
        restricted: Callable[[Lattice, Offers], Lattice] = lambda lattice, offers: lattice,
    ) -> Proposal:
        with (stopwatch := Stopwatch()):
            offers = Offers.for_block(canvas, plan.block, ids, log_probs)
            lattice = restricted(
                self.guidance.lattice(offers, canvas.vocabulary, plan.index), offers
            )
            path = lattice.draw_path(self.guidance.temperature, canvas.rng)
            unexplained = np.zeros((2, *offers.ids.shape))
            ngram_terms, penalties = lattice.terms_along(path) if self.explains else unexplained

        def along_path(measure: Callable[[Ints], Floats]) -> Floats:
            with stopwatch:
                return measure(path)[offers.open]

        drawn = partial(lattice.probabilities, temperature=self.guidance.temperature)
        own, delays = distribution.without_delay(ids, log_probs)
        terms = ngram_terms[offers.open], penalties[offers.open]
        return Proposal(
            canvas.open_positions(plan.block),
            Candidates(ids, log_probs, own, delays, *terms),
            path[offers.open],
            distribution.entropies,
            distribution.margins,
            distribution.ending_probability,
            partial(along_path, lattice.margins),
            partial(along_path, lattice.probabilities),
            stopwatch,
            draw_probs=partial(along_path, drawn) if self.guidance.temperature else None,
        )
