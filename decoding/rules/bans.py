"""Keeps phrases out of an answer, however they are tokenized and whenever their pieces come.

Each step's whole proposal is made free of them. A phrase in the finished answer would have been in
the proposal of the step that committed its last piece, so there is none.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from decoding import DecodingError
from decoding.canvas import Canvas
from decoding.choosing.choice import Choice
from decoding.rules.commitment import Commitment, Decision
from decoding.sampler.distribution import Distribution
from decoding.types import Ints, Proposal, StepPlan

_MOST_TRIES = 200  # in one step


class Match(NamedTuple):
    phrase: str
    inside: range  # the positions of its tokens


class Span(NamedTuple):
    phrase: str
    start: int  # in bytes
    stop: int


class Finder(Protocol):
    longest: int  # bytes that hold any phrase, and the characters around it

    def spans(self, data: bytes) -> Iterator[Span]: ...

    def __call__(self, ids: Ints) -> list[Match]:
        """A mask or an ending counts as the edge of a word."""

    def word_edges(self, at_its_start: bool) -> Ints:
        """The tokens that would not join on to a word before them, or else after them."""


def matches(
    find: Finder, canvas: Canvas, proposal: Proposal, chosen: Ints | slice
) -> Iterator[Match]:
    """With the chosen tokens in place. What the user gave may hold a phrase."""
    ids = canvas.answer.copy()
    ids[proposal.positions[chosen]] = proposal.tokens[chosen]
    return (one for one in find(ids[: canvas.length]) if not canvas.given[one.inside].all())


@dataclass(frozen=True)
class WithoutPhrases:
    """Strikes out the least confident token of each phrase, and chooses again with no forward."""

    choose: Choice
    find: Finder

    def __call__(self, distribution: Distribution, canvas: Canvas, plan: StepPlan) -> Proposal:
        phrase = None
        for _ in range(_MOST_TRIES):
            try:
                found = self.choose(distribution, canvas, plan)
                proposal = found() if callable(found) else found
            except DecodingError:
                if phrase is None:
                    raise
                break
            struck: dict[int, Ints] = {}
            for version in (proposal, proposal.likeliest()):  # renoising ends on the second
                for match in matches(self.find, canvas, version, slice(None)):
                    struck, phrase = struck | self._against(match, version), match.phrase
            if not struck:
                return proposal
            distribution = distribution.without(struck)
        raise DecodingError(
            f"The answer cannot avoid the banned {phrase!r:.60}; the other settings or the model "
            "leave no alternative."
        )

    def _against(self, match: Match, proposal: Proposal) -> dict[int, Ints]:
        """By index into the proposal."""
        inside = np.flatnonzero(np.isin(proposal.positions, match.inside))
        if len(inside):
            weakest = int(inside[proposal.confidence[inside].argmin()])
            return {weakest: proposal.tokens[[weakest]]}
        # A longer word has had its other piece reopened, so that must join on again.
        for position in (match.inside.stop, match.inside.start - 1):
            for index in np.flatnonzero(proposal.positions == position).tolist():
                edges = self.find.word_edges(at_its_start=position == match.inside.stop)
                if proposal.tokens[index] in edges:
                    return {index: edges}
        return {}


@dataclass(frozen=True)
class WholeWords:
    """Where a piece alone would be a phrase, as "art" without "ist", the next goes with it."""

    commit: Commitment
    find: Finder

    def quota(self, canvas: Canvas, plan: StepPlan) -> int:
        return self.commit.quota(canvas, plan)

    def __call__(
        self, ranked: Ints, proposal: Proposal, canvas: Canvas, plan: StepPlan
    ) -> Decision:
        decision = self.commit(ranked, proposal, canvas, plan)
        proposal, chosen = decision.instead or proposal, decision.chosen
        while True:
            found = matches(self.find, canvas, proposal, chosen)
            near = [i for one in found for i in range(one.inside.start - 1, one.inside.stop + 1)]
            more = np.setdiff1d(np.flatnonzero(np.isin(proposal.positions, near)), chosen)
            if not len(more):
                return decision._replace(chosen=chosen)
            chosen = np.concatenate([chosen, more])
