"""The running batch: requests join and leave between forwards, whatever their settings."""

import math
import time
from dataclasses import dataclass
from typing import Any

from decoding.batch import Batch
from decoding.denoiser import Denoiser
from decoding.loop import Row
from decoding.steps import Step
from unmask.engine.requests import Request
from unmask.errors import UnmaskError, explained
from unmask.models.checkpoint import Checkpoint
from unmask.runs.results import Result


@dataclass(eq=False)
class Job:
    """A request on its way. It ends with a result or with an error."""

    request: Request
    row: Row | None  # until a batch takes it, so that an ended job holds no keys and values
    deadline: float = math.inf  # on the clock of `time.monotonic`
    seconds: float = 0.0
    guidance_seconds: float = 0.0
    step: Step | None = None
    result: Result | None = None
    error: Exception | None = None

    def check(self) -> None:
        if self.error:
            with explained():
                raise self.error


class RunningBatch:
    def __init__(self, denoiser: Denoiser, checkpoint: Checkpoint, turn: Any = None) -> None:
        self._batch, self._checkpoint = Batch(denoiser, turn), checkpoint
        self._rows: dict[Job, Row] = {}

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, job: Job) -> None:
        assert job.row
        self._batch.add(job.row)
        self._rows[job], job.row = job.row, None

    def abort(self, job: Job) -> None:
        if row := self._rows.pop(job, None):
            self._batch.abort(row)

    def step(self) -> list[Job]:
        """One forward, and the jobs that took part. Those that have ended leave."""
        started = time.monotonic()
        steps = self._batch.step()
        took = time.monotonic() - started
        jobs = [*self._rows]
        for job in jobs:
            if isinstance(step := steps[self._rows[job]], Exception):
                job.error = step
            else:
                self._record(job, step, took)
            if job.result or job.error:
                self.abort(job)
        return jobs

    def _record(self, job: Job, step: Step, took: float) -> None:
        # A first forward loads kernels and reads the whole prompt, so it foretells nothing.
        late = time.monotonic() + (took if job.step else 0) > job.deadline
        job.step = step
        job.seconds += took
        job.guidance_seconds += step.guidance_seconds
        if step.done or late:
            spent = job.seconds, job.guidance_seconds
            try:
                job.result = job.request.result(step, self._rows[job], self._checkpoint, *spent)
            except UnmaskError as error:
                job.error = error
