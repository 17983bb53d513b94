"""The one decode loop: reopen, read, choose, rank, commit, stop."""

from dataclasses import dataclass, replace
from functools import cache, partial

from torch import Tensor

from decoding.canvas import Canvas
from decoding.choosing.choice import Choice, Search
from decoding.denoiser import Denoiser, Pass
from decoding.likelihood import under_the_base
from decoding.reading.readers import Reader
from decoding.rules.commitment import Commitment, Remasking
from decoding.rules.ranking import Ranking
from decoding.rules.stopping import Stop
from decoding.schedule import BEFORE_THE_FIRST, Schedule
from decoding.steps import Step, record
from decoding.types import Floats, Proposal, Tick


@dataclass(eq=False)
class Row:
    """One sequence, with all of its state and the parts that decode it."""

    canvas: Canvas
    schedule: Schedule
    reopen: Remasking
    reader: Reader
    choose: Choice
    rank: Ranking
    commit: Commitment
    stops: tuple[Stop, ...]
    causal_base: bool = False  # whether an order may ask the model's base
    forwards: int = 0  # model calls
    tokens_read: int = 0
    _tick: Tick = BEFORE_THE_FIRST

    def ask(self) -> list[Pass]:
        """A step is this, a forward, `propose` and `advance`."""
        self._tick = self.schedule.after(self._tick, self.canvas, self._has_work)
        self._reopened = self.reopen(self.canvas, self._tick)
        self.canvas.reopen(self._reopened)
        passes = self.reader.passes(self.canvas, self._tick)
        self.forwards += bool(passes)
        self.tokens_read += sum(len(one.ids) for one in passes)
        return passes

    def propose(self, outputs: Tensor) -> Proposal | Search:
        logits = self.reader.logits(outputs, self.canvas, self._tick)
        return self.choose(logits, self.canvas, self._tick)

    def advance(self, proposal: Proposal, denoiser: Denoiser) -> Step:
        canvas, tick, before = self.canvas, self._tick, self.canvas.answer.copy()
        if self.causal_base:
            proposal = replace(proposal, causal=cache(partial(self._check, denoiser, proposal)))
        decision = self.commit(self.rank(proposal, canvas, tick), proposal, canvas, tick)
        proposal = decision.instead or proposal
        canvas.commit(proposal, decision.chosen)
        canvas.reopen(decision.reopened)
        canvas.hold_open(tick.window, decision.tentative)
        for stop in self.stops:
            accepted, finished = stop(proposal, canvas, tick)
            canvas.commit(proposal, accepted)
            canvas.stopped |= finished
        settled = canvas.settled(tick.window)
        return record(canvas, before, proposal, decision, self._reopened, self.forwards, settled)

    def _check(self, denoiser: Denoiser, proposal: Proposal) -> Floats:
        self.forwards += 1
        self.tokens_read += self.canvas.start + int(proposal.positions[-1]) + 1
        return under_the_base(denoiser, self.canvas, proposal)

    def _has_work(self, tick: Tick) -> bool:
        return self.commit.quota(self.canvas, tick) + len(self.reopen(self.canvas, tick)) > 0
