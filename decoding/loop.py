"""The one decode loop: reopen, read, choose, rank, commit, stop."""

from dataclasses import dataclass

from torch import Tensor

from decoding.canvas import Canvas
from decoding.choice import Choice
from decoding.commitment import Commitment, Remasking
from decoding.denoiser import Pass
from decoding.ranking import Ranking
from decoding.reading import Reader
from decoding.schedule import BEFORE_THE_FIRST, Schedule
from decoding.steps import Step, record
from decoding.stopping import Stop
from decoding.types import Tick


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
    forwards: int = 0  # model calls
    tokens_read: int = 0
    _tick: Tick = BEFORE_THE_FIRST

    def ask(self) -> list[Pass]:
        """A step's first half, up to the forward."""
        self._tick = self.schedule.after(self._tick, self.canvas, self._has_work)
        self._reopened = self.reopen(self.canvas, self._tick)
        self.canvas.reopen(self._reopened)
        passes = self.reader.passes(self.canvas, self._tick)
        self.forwards += bool(passes)
        self.tokens_read += sum(len(one.ids) for one in passes)
        return passes

    def advance(self, outputs: Tensor) -> Step:
        """Its second half."""
        canvas, tick = self.canvas, self._tick
        proposal = self.choose(self.reader.logits(outputs, canvas, tick), canvas, tick)
        decision = self.commit(self.rank(proposal, canvas, tick), proposal, canvas, tick)
        canvas.commit(proposal, decision.chosen)
        canvas.reopen(decision.reopened)
        for stop in self.stops:
            accepted, finished = stop(proposal, canvas, tick)
            canvas.commit(proposal, accepted)
            canvas.stopped |= finished
        settled = canvas.settled(tick.window)
        return record(canvas, proposal, decision, self._reopened, self.forwards, settled)

    def _has_work(self, tick: Tick) -> bool:
        return self.commit.quota(self.canvas, tick) + len(self.reopen(self.canvas, tick)) > 0
