"""The record of one forward. Plain data, so it can be pickled or written as JSON."""

from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np

from decoding.canvas import Canvas
from decoding.choosing.choice import LEADING
from decoding.rules.commitment import Decision
from decoding.types import Ints, Proposal


@dataclass(slots=True)
class Candidate:
    """A token on offer. Its terms hold with every other position at its chosen token."""

    token_id: int
    probability: float  # the model's own
    ngram_term: float
    penalty: float  # for repetition, and the ending delay


@dataclass(slots=True)
class Prediction:
    """What one open position would take, and why."""

    position: int
    token_id: int
    confidence: float
    overruled: bool  # guidance put this token ahead of the model's favourite
    candidates: list[Candidate]  # the most probable few, and the chosen one
    constrained: bool = False  # a constraint ruled out the model's favourite


@dataclass(frozen=True, repr=False)
class Step:
    """The answer after one forward. Positions count from the start of the answer."""

    token_ids: list[int]  # masks included
    forwards: int
    committed: list[int]
    reopened: list[int]
    forced: list[int]  # committed though the rule was not sure, to stay within the steps
    threshold: float | None
    predictions: list[Prediction]
    guidance_seconds: float
    done: bool
    edited: list[int] = field(default_factory=list, kw_only=True)  # one token replaced another
    settled: int = field(default=0, kw_only=True)  # how many first tokens can no longer change
    block_done: bool = field(default=False, kw_only=True)  # the step finished its block
    progress: dict[str, Any] | None = field(default=None, kw_only=True)  # what a branch needs

    def __repr__(self) -> str:
        return f"<Step {self._summary()}: {self.token_ids!s:.400}>"

    def _summary(self) -> str:
        reopened = f", {len(self.reopened)} reopened" * bool(self.reopened)
        edited = f", {len(self.edited)} edited" * bool(self.edited)
        return f"after {self.forwards} forwards, {len(self.committed)} committed{reopened}{edited}"


def unchanged(canvas: Canvas, forwards: int, settled: int, **more: Any) -> Step:
    """The canvas as it stands. `more` tells how it came about."""
    plan = canvas.plan
    nothing: dict[str, Any] = {"committed": [], "reopened": [], "forced": [], "predictions": []}
    return Step(
        token_ids=canvas.answer[: canvas.length].tolist(),
        forwards=forwards,
        done=canvas.done,
        settled=settled,
        block_done=plan.steps > 0 and not plan.lead and not canvas.open[plan.block].any(),
        **{**nothing, "threshold": None, "guidance_seconds": 0.0, **more},
    )


def changes(
    canvas: Canvas, before: Ints, proposal: Proposal, decision: Decision, detailed: bool
) -> dict[str, Any]:
    """What a step did, as fields of a `Step`. `before` is the answer as its forward saw it."""
    positions, mask_id = proposal.positions, canvas.vocabulary.mask_id
    old, new, shown = before[positions], canvas.answer[positions], positions < canvas.length
    written = shown & (new != old) & (new != mask_id)
    committed = written & (old == mask_id)
    # A tentative token that stays keeps the prediction that wrote it.
    predicted = shown & ((old == mask_id) | (new != old))
    return {
        "committed": positions[committed].tolist(),
        "edited": positions[written & ~committed].tolist(),
        "reopened": sorted(i for i in decision.reopened.tolist() if i < canvas.length),
        "forced": sorted(positions[decision.unsure[committed[decision.unsure]]].tolist()),
        "threshold": decision.threshold,
        "predictions": [*compress(_predictions(proposal), predicted)] if detailed else [],
        "guidance_seconds": proposal.guidance_time.seconds,
    }


def _predictions(proposal: Proposal) -> list[Prediction]:
    offered, picks = proposal.candidates, proposal.picks
    rows = np.arange(len(picks))
    scores = offered.log_probs + offered.ngram_terms - offered.penalties
    favourites = offered.own_probs.argmax(-1)  # not the first, where an ending is delayed
    overruled = scores[rows, picks] > scores[rows, favourites]

    shown = np.isfinite(offered.log_probs)
    shown[:, LEADING:] = False
    shown[rows, picks] = shown[rows, favourites] = True
    columns = (
        offered.ids,
        offered.own_probs,
        offered.ngram_terms,
        offered.penalties + offered.delays,
    )
    flat = list(map(Candidate, *(column[shown].tolist() for column in columns)))
    ends = shown.sum(-1).cumsum().tolist()
    candidates = [flat[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    fields = proposal.positions, proposal.tokens, proposal.confidence, overruled
    predictions = list(map(Prediction, *(one.tolist() for one in fields), candidates))
    for row, (favourite, probability) in proposal.displaced.items():
        one = predictions[row]
        one.overruled, one.constrained = False, True
        if one.candidates[0].token_id != favourite:
            one.candidates.insert(0, Candidate(favourite, probability, 0.0, 0.0))
    return predictions
