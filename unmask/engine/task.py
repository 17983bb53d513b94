"""The running batch: requests join and leave between forwards, whatever their settings."""

import math
import time
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from decoding.batch import Batch
from decoding.denoiser import Denoiser
from decoding.loop import Row
from decoding.probe import Probe
from decoding.steps import Step
from unmask.engine.requests import Request
from unmask.engine.results import result_of
from unmask.errors import explained
from unmask.models.checkpoint import Checkpoint
from unmask.runs.results import Result

_NEXT_BLOCK = 1.25  # times as long as the last, since the canvas grows and times vary


class Work(Protocol):
    """What a job does: it decodes one row, or it is a search of `unmask.editing`."""

    @property
    def members(self) -> Sequence[Row | Probe]:
        """What goes into the next model call."""

    def advance(self, outcomes: list[Any]) -> Step:
        """Takes what that call gave each member."""

    def result(self, step: Step, seconds: float, guidance_seconds: float) -> Result: ...


@dataclass(eq=False)
class Job:
    """A request on its way. It ends with a result or with an error."""

    request: Request
    work: Row | Work | None  # until a batch takes it, so that an ended job holds no keys and values
    deadline: float = math.inf  # on the clock of `time.monotonic`
    seconds: float = 0.0
    guidance_seconds: float = 0.0
    step: Step | None = None
    result: Result | None = None
    error: Exception | None = None
    block_began: float = 0.0  # on the same clock

    def check(self) -> None:
        if self.error:
            with explained():
                raise self.error


@dataclass
class _OneRow:
    request: Request
    members: tuple[Row]
    checkpoint: Checkpoint

    def advance(self, outcomes: list[Any]) -> Step:
        return outcomes[0]

    def result(self, step: Step, seconds: float, guidance_seconds: float) -> Result:
        (row,) = self.members
        return result_of(self.request, step, row, self.checkpoint, seconds, guidance_seconds)


class RunningBatch:
    def __init__(self, denoiser: Denoiser, checkpoint: Checkpoint, turn: Any = None) -> None:
        self._batch, self._checkpoint = Batch(denoiser, turn), checkpoint
        self._work: dict[Job, Work] = {}

    def __len__(self) -> int:
        return len(self._work)

    def add(self, job: Job) -> None:
        work, job.work = job.work, None
        assert work
        if isinstance(work, Row):
            work = _OneRow(job.request, (work,), self._checkpoint)
        self._work[job] = work
        for member in work.members:
            self._batch.add(member)

    def abort(self, job: Job) -> None:
        if work := self._work.pop(job, None):
            for member in work.members:
                self._batch.abort(member)

    def step(self) -> list[Job]:
        """One forward, and the jobs that took part. Those that have ended leave."""
        started = time.monotonic()
        outcomes = self._batch.step()
        took = time.monotonic() - started
        jobs = [*self._work]
        for job in jobs:
            work = self._work[job]
            try:
                self._advance(job, work, [outcomes[member] for member in work.members], took)
            except Exception as error:  # it ends this job, and no other
                job.error = _without_frames(error)
            if job.result or job.error:
                self.abort(job)
                continue
            for member in work.members:
                if member not in outcomes:
                    self._batch.add(member)
        return jobs

    def _advance(self, job: Job, work: Work, outcomes: list[Any], took: float) -> None:
        if error := next((one for one in outcomes if isinstance(one, Exception)), None):
            job.error = _without_frames(error)
            return
        # A first forward loads kernels and reads the whole prompt, so it foretells nothing.
        now, needed = time.monotonic(), took if job.step else 0.0
        job.block_began = job.block_began or now
        job.step = step = work.advance(outcomes)
        job.seconds += took
        job.guidance_seconds += step.guidance_seconds
        if step.block_done:  # stop here, and not in the middle of the next block
            needed, job.block_began = max(needed, _NEXT_BLOCK * (now - job.block_began)), now
        if step.done or now + needed > job.deadline:
            job.result = work.result(step, job.seconds, job.guidance_seconds)


def _without_frames(error: Exception) -> Exception:
    """A traceback would keep the rows alive, with their keys and values. Its text is kept."""
    cause: BaseException | None = error
    while cause and cause.__traceback__:
        cause.add_note(
            "".join(["Raised at:\n", *traceback.format_tb(cause.__traceback__)]).rstrip()
        )
        cause = cause.with_traceback(None).__context__
    return error
