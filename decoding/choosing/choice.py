"""Which token each open position would take: alone, or jointly with its neighbours."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np
from torch import Tensor

from decoding.canvas import Canvas
from decoding.choosing.lattice.chain import Lattice
from decoding.choosing.lattice.guidance import Guidance, Offers
from decoding.sampler.distribution import Distribution
from decoding.types import Candidates, Floats, Ints, Proposal, Stopwatch, Tick

LEADING = 5  # candidates that a step reports at each position, beside the chosen one
_MOST_CELLS_BESIDE_OTHERS = 2**21  # a larger lattice is searched at once, to hold one at a time


Search = Callable[[], Proposal]  # what is left needs no device, and may run on another core


class Choice(Protocol):
    def __call__(self, logits: Tensor, canvas: Canvas, tick: Tick) -> Proposal | Search: ...


@dataclass(frozen=True)
class IndependentChoice:
    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    final_temperature: float | None = None  # toward which it falls over a window's steps
    tempered: bool = False  # confidence and entropy are those of the draw

    def temperature_at(self, tick: Tick) -> float:
        if self.final_temperature is None or not self.temperature:
            return self.temperature
        left = max(tick.steps - tick.index, 1) / tick.steps
        return self.final_temperature + (self.temperature - self.final_temperature) * left

    def distribution(self, logits: Tensor, canvas: Canvas, tick: Tick) -> Distribution:
        temperature = (self.tempered and self.temperature_at(tick)) or 1.0
        return Distribution(logits, canvas, canvas.open_positions(tick.block), 0.0, temperature)

    def __call__(self, logits: Tensor, canvas: Canvas, tick: Tick) -> Proposal:
        positions = canvas.open_positions(tick.block)
        distribution = self.distribution(logits, canvas, tick)
        if not self.temperature:
            picks = np.zeros(len(positions), np.int64)
            return unguided(positions, *distribution.top(LEADING), picks, distribution)
        how = self.temperature_at(tick), self.top_k, self.top_p
        uniforms = canvas.rng.random(len(positions))
        ids, log_probs, chances = distribution.top_and_drawn(LEADING, uniforms, *how)
        proposal = unguided(
            positions, ids, log_probs, (ids == ids[:, -1:]).argmax(-1), distribution
        )
        return replace(proposal, chances=chances if self.tempered else None, drawn_alone=True)


def unguided(
    positions: Ints, ids: Ints, log_probs: Floats, picks: Ints, distribution: Distribution
) -> Proposal:
    zeros = np.zeros(ids.shape)
    candidates = Candidates(ids, log_probs, np.exp(log_probs), zeros, zeros, zeros)
    return Proposal(positions, candidates, picks, distribution.entropies, distribution.margins)


@dataclass(frozen=True)
class LatticeChoice:
    guidance: Guidance
    top_k: int
    ending_delay: float = 0.0

    def __call__(self, logits: Tensor, canvas: Canvas, tick: Tick) -> Proposal | Search:
        distribution = self.distribution(logits, canvas, tick)
        search = partial(self.among, *distribution.top(self.top_k), distribution, canvas, tick)
        cells = (tick.block.stop - tick.block.start) * self.top_k**3
        return search if cells <= _MOST_CELLS_BESIDE_OTHERS else search()

    def distribution(self, logits: Tensor, canvas: Canvas, tick: Tick) -> Distribution:
        bias = max(0, 1 - (tick.index + 1) / tick.steps) * math.log(max(self.ending_delay, 1))
        return Distribution(logits, canvas, canvas.open_positions(tick.block), ending_bias=bias)

    def among(
        self,
        ids: Ints,
        log_probs: Floats,
        distribution: Distribution,
        canvas: Canvas,
        tick: Tick,
        restricted: Callable[[Lattice, Offers], Lattice] = lambda lattice, offers: lattice,
    ) -> Proposal:
        with (stopwatch := Stopwatch()):
            offers = Offers.for_block(canvas, tick.block, ids, log_probs)
            lattice = restricted(
                self.guidance.lattice(offers, canvas.vocabulary, tick.index), offers
            )
            path = lattice.draw_path(self.guidance.temperature, canvas.rng)
            ngram_terms, penalties = lattice.terms_along(path)

        def along_path(measure: Callable[[Ints], Floats]) -> Floats:
            with stopwatch:
                return measure(path)[offers.open]

        own, delays = distribution.without_delay(ids, log_probs)
        terms = ngram_terms[offers.open], penalties[offers.open]
        return Proposal(
            canvas.open_positions(tick.block),
            Candidates(ids, log_probs, own, delays, *terms),
            path[offers.open],
            distribution.entropies,
            distribution.margins,
            partial(along_path, lattice.margins),
            partial(along_path, lattice.probabilities),
            stopwatch,
        )
