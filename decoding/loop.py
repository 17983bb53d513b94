"""The one decode loop: reopen, read, choose, rank, commit, stop. A short canvas also grows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from decoding.canvas import Canvas
from decoding.choosing.amendments import Amendment
from decoding.choosing.choice import Asking, Choice, Search
from decoding.choosing.constraint.constraint import Constraint
from decoding.denoiser import Denoiser, Pass
from decoding.prefill import Prefill
from decoding.progress import progress_of
from decoding.reading.readers import Reader
from decoding.rules.commitment import Commitment, Decision
from decoding.rules.growth import Growth
from decoding.rules.reopen_rules import Reopening
from decoding.rules.stops import Stop
from decoding.sampler.biases import Adjustment
from decoding.sampler.distribution import Distribution
from decoding.sampler.query import Query
from decoding.schedule import Schedule
from decoding.steps import Step, changes, unchanged
from decoding.types import NONE, Ints, Proposal, StepPlan


@dataclass(eq=False)
class Row:
    """One sequence: its canvas, which holds all of its state, and the parts that decode it."""

    canvas: Canvas
    schedule: Schedule
    growth: Growth
    reopen: Reopening
    reader: Reader
    query: Asking
    adjustments: Sequence[Adjustment]
    choose: Choice
    amendments: Sequence[Amendment]
    rank: Callable[[Proposal, Canvas, StepPlan], Ints]
    commit: Commitment
    stops: Sequence[Stop]
    detailed: bool = True  # whether anybody reads the steps' predictions
    constraint: Constraint | None = None
    # Tells at which steps the positions after the block are predicted too, for `Canvas.guess`.
    reads_ahead: Callable[[StepPlan], bool] | None = None
    prefill: Prefill | None = None  # without it, the first step reads the whole prompt
    forwards: int = 0  # model calls, with a prompt's chunks as part of the first
    tokens_read: int = 0  # including those that `prefill` found in the cache
    has_stepped: bool = False

    def ask(self, denoiser: Denoiser) -> list[Pass]:
        canvas = self.canvas
        if canvas.is_full:
            self.growth.grow(canvas)
        self.schedule.advance(canvas, self._has_work)
        canvas.plan = self.growth.watching_the_tail(canvas, canvas.plan)
        if self.reads_ahead and self.reads_ahead(canvas.plan):
            ahead = canvas.open_positions(slice(canvas.plan.block.stop, canvas.length))
            canvas.plan = replace(canvas.plan, ahead=ahead)
        self._reopened = self.reopen(canvas, canvas.plan)
        canvas.reopen(self._reopened)
        if refill := self.reader.refill(canvas, canvas.plan):
            self._call(denoiser, refill)
        return self._counted(self.reader.passes(canvas, canvas.plan))

    def queries(self, outputs: Tensor) -> list[Query]:
        canvas, plan = self.canvas, self.canvas.plan
        logits, extras = self.reader.read(outputs, canvas, plan)
        query, self._extras = self.query(logits, canvas, plan), [*extras]
        for adjust in self.adjustments:
            adjust(query, canvas, plan)
        return [query, *extras.values()]

    def propose(self, distributions: Sequence[Distribution]) -> Proposal | Search:
        own, *extras = distributions
        found = self.choose(own, self.canvas, self.canvas.plan)
        if not extras:
            return found
        proposal = found() if callable(found) else found
        return replace(proposal, extras=dict(zip(self._extras, extras, strict=True)))

    def advance(self, proposal: Proposal, denoiser: Denoiser) -> Step:
        canvas, plan, before = self.canvas, self.canvas.plan, self.canvas.answer.copy()
        for amend in self.amendments:
            proposal = amend(proposal, canvas, partial(self._call, denoiser))
        canvas.see(proposal)
        decision, too_short = Decision(NONE), self.growth.is_too_short(proposal, canvas)
        if not too_short or self.growth.commits_meanwhile(canvas, plan):
            decision = self.commit(self.rank(proposal, canvas, plan), proposal, canvas, plan)
            proposal = decision.instead or proposal
            self._apply(decision, proposal, plan)
        if too_short and canvas.may_grow and not canvas.stopped:
            self.growth.grow(canvas)
        reopened = np.concatenate([self._reopened, decision.reopened])
        did = changes(canvas, before, proposal, decision._replace(reopened=reopened), self.detailed)
        return self._step([*reopened, *np.flatnonzero(before != canvas.answer[: len(before)])], did)

    def _step(self, changed: list[int], did: dict[str, Any]) -> Step:
        if self.detailed:
            did["progress"] = progress_of(self.canvas, map(int, changed), not self.has_stepped)
        self.has_stepped = True
        return unchanged(self.canvas, self.forwards, self.schedule.settled(self.canvas), **did)

    def _apply(self, decision: Decision, proposal: Proposal, plan: StepPlan) -> None:
        canvas = self.canvas
        canvas.commit(proposal, decision.chosen)
        canvas.reopen(decision.reopened)
        canvas.hold_open(plan.window, decision.tentative)
        for stop in self.stops:
            accepted, finished = stop(proposal, canvas, plan)
            canvas.commit(proposal, accepted)
            canvas.stopped |= finished

    def _has_work(self, plan: StepPlan) -> bool:
        return self.commit.quota(self.canvas, plan) > 0 or self.reopen.is_due(self.canvas, plan)

    def _call(self, denoiser: Denoiser, passes: Sequence[Pass]) -> Tensor:
        return denoiser(self._counted([*passes]))

    def _counted(self, passes: list[Pass]) -> list[Pass]:
        self.forwards += bool(passes)
        self.tokens_read += sum(len(one.ids) for one in passes)
        return passes


class FinishedRow(Row):
    """Nothing was left to decode, as when every position is pinned. Its one step reads nothing."""

    def ask(self, denoiser: Denoiser) -> list[Pass]:
        return []

    def queries(self, outputs: Tensor) -> list[Query]:
        return []

    def propose(self, distributions: Sequence[Distribution]) -> None:  # type: ignore[override]
        return None

    def advance(self, proposal: object, denoiser: Denoiser) -> Step:
        return self._step([], {})
