"""The two choices, among valid paths only."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from decoding.canvas import Canvas
from decoding.choosing.choice import (
    LEADING,
    AfterDownload,
    IndependentChoice,
    LatticeChoice,
    unguided,
)
from decoding.choosing.constraint.automaton import Automaton
from decoding.choosing.constraint.block import Block
from decoding.choosing.constraint.constraint import Constraint
from decoding.choosing.constraint.tokens import Spellings
from decoding.choosing.lattice.chain import usable_temperature
from decoding.choosing.lattice.guidance import Guidance
from decoding.sampler.distribution import Distribution, sample
from decoding.types import Floats, Ints, Proposal, StepPlan, Vocabulary

SAMPLED_AMONG = 100  # tokens a position, where top_k sets no limit


@dataclass(frozen=True)
class ValidIndependently:
    choice: IndependentChoice
    constraint: Constraint

    def __call__(self, distribution: Distribution, canvas: Canvas, plan: StepPlan) -> AfterDownload:
        k = (self.choice.top_k or SAMPLED_AMONG) if self.choice.temperature_at(plan) else LEADING
        block = Block(self.constraint, canvas, plan.block, distribution, k)
        return AfterDownload(self._among, block, distribution, canvas, plan)

    def _among(
        self, block: Block, distribution: Distribution, canvas: Canvas, plan: StepPlan
    ) -> Proposal:
        block.read_shortlist()
        choice, positions = self.choice, canvas.open_positions(plan.block)
        temperature = choice.temperature_at(plan)
        picks, probs = block.alone(temperature, choice.top_p, canvas.rng)
        if (repaired := block.repaired(picks)) is not None:
            picks, probs = repaired, _unknown(repaired, temperature)
        proposal = unguided(positions, block.ids, block.log_probs, picks, distribution)
        proposal = replace(proposal, draw_probs=lambda: probs)
        if choice.tempered and temperature:
            gaps = block.log_probs - block.log_probs.max(1, keepdims=True)
            weights = np.exp(gaps / usable_temperature(temperature))
            proposal = replace(
                proposal, chances=weights[np.arange(len(picks)), picks] / weights.sum(1)
            )
        return _explained(proposal, block, distribution)


@dataclass(frozen=True)
class ValidOnALattice:
    choice: LatticeChoice
    constraint: Constraint

    def __call__(self, distribution: Distribution, canvas: Canvas, plan: StepPlan) -> AfterDownload:
        block = Block(self.constraint, canvas, plan.block, distribution, self.choice.top_k)
        return AfterDownload(self._among, block, distribution, canvas, plan)

    def _among(
        self, block: Block, distribution: Distribution, canvas: Canvas, plan: StepPlan
    ) -> Proposal:
        block.read_shortlist()
        among = block.ids, block.log_probs, distribution, canvas, plan, block.restricted
        proposal = self.choice.among(*among)
        if block.repaired(proposal.picks) is not None:
            probs = _unknown(proposal.picks, self.choice.guidance.temperature)
            proposal = replace(self.choice.among(*among), draw_probs=lambda: probs)
        return _explained(proposal, block, distribution)


def _unknown(picks: Ints, temperature: float) -> Floats:
    """Gives the probabilities of a path that a repair has put in place of the drawn one."""
    return np.full(len(picks), np.nan if temperature else 1.0)


def _explained(proposal: Proposal, block: Block, distribution: Distribution) -> Proposal:
    displaced = block.displaced(proposal.picks)
    ids, log_probs = (
        np.zeros((len(proposal.picks), 1), np.int64),
        np.zeros((len(proposal.picks), 1)),
    )
    for row, (token, log_prob) in displaced.items():
        ids[row], log_probs[row] = token, log_prob
    own, _ = distribution.without_delay(ids, log_probs)
    return replace(proposal, displaced={row: (ids.item(row), own.item(row)) for row in displaced})


def compile_kernels() -> None:
    """Runs each kernel once, so that no forked worker waits for the compiler."""
    anything, spellings = np.zeros((1, 256), np.int32), Spellings.of({0: b"a"})
    automaton = Automaton.of(anything, np.ones(1, bool), spellings, 2, (), padded=False)
    canvas, span = Canvas(Vocabulary(mask_id=1), [], [1], seed=0), slice(0, 1)
    choice, plan = LatticeChoice(Guidance(), 1), StepPlan(span, span, holes=1, steps=1, index=0)
    (distribution,) = sample([choice.bare_query(torch.zeros(1, 2, device="cpu"), canvas, plan)])
    ValidOnALattice(choice, Constraint(automaton, canvas))(distribution, canvas, plan)()
