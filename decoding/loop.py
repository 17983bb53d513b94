"""The one decode loop: reopen, read, choose, rank, commit, stop, yield."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from decoding.canvas import Canvas
from decoding.choice import Choice
from decoding.commitment import Commitment, Remasking
from decoding.ranking import Ranking
from decoding.readers import Reader
from decoding.schedule import Schedule
from decoding.steps import Step, record
from decoding.stopping import Stop
from decoding.types import Ints, Tick


@dataclass(frozen=True)
class Row:
    """One sequence of a batch, and the parts that decode it."""

    canvas: Canvas
    schedule: Schedule
    reopen: Remasking
    choose: Choice
    rank: Ranking
    commit: Commitment
    stops: tuple[Stop, ...]

    def has_work(self, tick: Tick) -> bool:
        reopened = len(self.reopen.weakest(self.canvas, tick))
        return self.commit.quota(self.canvas, tick) + reopened > 0

    def advance(self, tick: Tick, reopened: Ints, logits: torch.Tensor) -> Step:
        proposal = self.choose(logits, self.canvas, tick)
        ranked = self.rank(proposal, self.canvas, tick)
        self.canvas.commit(proposal, self.commit(ranked, proposal, self.canvas, tick))
        for stop in self.stops:
            stop(proposal, self.canvas, tick)
        return record(self.canvas, proposal, reopened, self.commit.threshold(tick))


def decode(reader: Reader, rows: Sequence[Row]) -> Iterator[dict[int, Step]]:
    """Yields, after each forward, the step of every row that took part, by row number.

    Rows share the forward and nothing else: each has its own ticks and leaves when it is done.
    """
    schedules = [row.schedule.ticks(row.canvas, row.has_work) for row in rows]
    while ticks := {i: tick for i, rest in enumerate(schedules) if (tick := next(rest, None))}:
        with torch.inference_mode():  # never held across the yield, where the caller's code runs
            reopened = {i: rows[i].reopen(rows[i].canvas, tick) for i, tick in ticks.items()}
            logits = reader.read([rows[i].canvas for i in ticks], [*ticks.values()])
            steps = {
                i: rows[i].advance(ticks[i], reopened[i], row_logits)
                for i, row_logits in zip(ticks, logits, strict=True)
            }
        yield steps
