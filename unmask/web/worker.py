"""Runs what the routes have admitted: in the shared batch, or on ZeroGPU in a reservation."""

import logging
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from queue import SimpleQueue
from typing import Any

from unmask.engine.engine import Engine
from unmask.engine.requests import Request
from unmask.engine.running import Job
from unmask.engine.serializing import Plain, plain_frame
from unmask.errors import UnmaskError, explained, first_line
from unmask.models.loading.hardware import on_zerogpu
from unmask.web.limits import LIMITS, default_batch_tokens
from unmask.web.scheduler import Scheduler, Ticket
from unmask.web.zerogpu import Reserver

Frames = Generator[tuple[int, Plain], None, None]  # each with its request's number


class Busy(UnmaskError):
    """The server has no place for another request."""


class RunFailed(UnmaskError):
    def __init__(self, message: str, number: int) -> None:
        super().__init__(message)
        self.number = number


class Worker:
    def __init__(
        self, engine: Engine, time_limit: float | None = None, batch_tokens: int | None = None
    ) -> None:
        self.engine = engine
        self.limits: dict[str, float] = LIMITS | {
            "run_seconds": time_limit or LIMITS["run_seconds"],
            "batch_tokens": batch_tokens or default_batch_tokens(engine),
        }
        self._places = threading.Semaphore(LIMITS["concurrent_requests"] + LIMITS["queue"])
        self._runner: Reserver | Scheduler = (
            Reserver(engine, explain)
            if on_zerogpu()
            else Scheduler(engine, int(self.limits["batch_tokens"]), self.limits["run_seconds"])
        )

    def frames(
        self,
        requests: Sequence[Request],
        is_cancelled: Callable[[], bool] = bool,
        every: bool = True,
    ) -> Frames:
        """`every` frame, or only each request's last. Closing this ends the runs too."""
        with place_among(self._places, "The server is full; try again in a moment."):
            if isinstance(self._runner, Scheduler):
                messages = self._batched(self._runner, requests, is_cancelled, every)
            else:
                messages = self._runner.messages(requests, is_cancelled)
            with closing(messages):
                for number, frame in messages:
                    if isinstance(frame, str):
                        raise RunFailed(frame, number)
                    if every or frame["result"]:
                        yield number, frame

    def _batched(
        self,
        scheduler: Scheduler,
        requests: Sequence[Request],
        is_cancelled: Callable[[], bool],
        every: bool,
    ) -> Generator[tuple[int, Plain | str], None, None]:
        engine, closed = self.engine, threading.Event()
        jobs = {engine.job(request): number for number, request in enumerate(requests)}
        updates: SimpleQueue[Any] = SimpleQueue()

        def deliver(job: Job | None) -> None:
            if job is None or every or job.result or job.error:
                updates.put(job and (jobs[job], job.step, job.result, job.error))

        scheduler.submit(
            [Ticket(job, lambda: closed.is_set() or is_cancelled(), deliver) for job in jobs]
        )
        try:
            left = len(jobs)
            while left and (update := updates.get()) and not is_cancelled():
                number, step, result, error = update
                request, left = requests[number], left - bool(result)
                if error:
                    yield number, explain(error)
                    return
                yield number, plain_frame(engine, request, engine.frame(request, step, result))
        finally:
            closed.set()


@contextmanager
def place_among(places: threading.Semaphore, refusal: str) -> Iterator[None]:
    if not places.acquire(blocking=False):
        raise Busy(refusal)
    try:
        yield
    finally:
        places.release()


def explain(error: Exception) -> str:
    try:
        with explained():
            raise error
    except UnmaskError as known:
        return str(known)
    except Exception:
        logging.getLogger("unmask").exception("A run failed.")
        return f"The run failed with {type(error).__name__}: {first_line(error)}."
