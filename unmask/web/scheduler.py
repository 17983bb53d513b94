"""Continuous batching: requests from every route join and leave between forwards.

A batch moves at the pace of its slowest row, so costly requests have lanes of their own.
"""

import atexit
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from unmask.engine.engine import Engine
from unmask.engine.requests import Request
from unmask.engine.running import Job, RunningBatch

_IDLE_SECONDS = 60  # then a lane's thread ends, and lets go of the model
_LONG_TOKENS = 1000  # in one forward, for all of a call's requests
_WIDE_CELLS = 600_000  # in one lattice


@dataclass(eq=False)
class Ticket:
    job: Job
    is_cancelled: Callable[[], bool]
    deliver: Callable[[Job | None], None]  # after each forward; None once it is cancelled

    @property
    def tokens(self) -> int:
        return tokens_of(self.job.request)


def tokens_of(request: Request) -> int:
    """The most that a forward reads for it, which is at least what a cache keeps for it."""
    framing, settings = request.framing, request.settings
    copies = (2 if settings.cfg_scale else 1) * max(1, settings.drafts)
    return (len(framing.before) + settings.length + framing.surplus + len(framing.after)) * copies


class Scheduler:
    def __init__(self, engine: Engine, batch_tokens: int, seconds: float) -> None:
        """A run may take `seconds`, from its first forward on."""
        turn = threading.Lock()
        self._quick = _Lane(engine, turn, batch_tokens // 2, seconds)
        self._long, self._wide = (
            _Lane(engine, turn, batch_tokens // 4, seconds, self._quick) for _ in range(2)
        )

    def submit(self, tickets: Sequence[Ticket]) -> None:
        """The requests of one call."""
        is_long = sum(ticket.tokens for ticket in tickets) > _LONG_TOKENS
        for ticket in tickets:
            settings = ticket.job.request.settings
            order = settings.ngram_order if settings.uses_tables else 2
            cells = settings.block_length * (settings.top_k**order if settings.uses_lattice else 0)
            lane = self._wide if cells > _WIDE_CELLS else self._long if is_long else self._quick
            lane.submit(ticket)


class _Lane:
    def __init__(
        self,
        engine: Engine,
        turn: threading.Lock,
        budget: int,
        seconds: float,
        ahead: "_Lane | None" = None,
    ) -> None:
        self._engine, self._turn, self._budget, self._seconds = engine, turn, budget, seconds
        self._ahead = ahead  # the lane to which this one gives way
        self._waiting: deque[Ticket] = deque()
        self._running: dict[Job, Ticket] = {}
        self._changed, self._stepping = threading.Condition(), threading.Lock()
        self._closing = self._has_thread = False

    def submit(self, ticket: Ticket) -> None:
        with self._changed:
            self._waiting.append(ticket)
            self._changed.notify_all()
            if not self._has_thread:
                self._has_thread = True
                atexit.register(self._close)
                threading.Thread(target=self._work, daemon=True).start()

    def _is_idle(self) -> bool:
        return not self._waiting and not self._running

    def _close(self) -> None:
        """torch aborts the process if that ends during a step."""
        self._closing = True
        self._stepping.acquire(timeout=60)

    def _work(self) -> None:
        while not self._closing:
            with self._changed:
                self._changed.notify_all()
                if not self._changed.wait_for(lambda: self._waiting, _IDLE_SECONDS):
                    self._has_thread = False
                    atexit.unregister(self._close)
                    return
            batch = self._engine.batch(turn=self._turn)
            while not self._closing and self._admit(batch):
                started = time.monotonic()
                with self._stepping:
                    self._step(batch)
                if ahead := self._ahead:  # it gets as long as this step took
                    with ahead._changed:
                        ahead._changed.wait_for(ahead._is_idle, time.monotonic() - started)

    def _admit(self, batch: RunningBatch) -> bool:
        """In order of arrival, within the budget, and always one."""
        with self._changed:
            for ticket in [*self._running.values(), *self._waiting]:
                if ticket.is_cancelled():
                    batch.abort(ticket.job)
                    if not self._running.pop(ticket.job, None):
                        self._waiting.remove(ticket)
                    ticket.deliver(None)
            room = self._budget - sum(ticket.tokens for ticket in self._running.values())
            while self._waiting and (not self._running or self._waiting[0].tokens <= room):
                ticket = self._waiting.popleft()
                ticket.job.deadline, room = time.monotonic() + self._seconds, room - ticket.tokens
                self._running[ticket.job] = ticket
                batch.add(ticket.job)
            return bool(self._running)

    def _step(self, batch: RunningBatch) -> None:
        try:
            jobs = batch.step()
        except Exception as error:  # a fault of ours; the lane must outlive it
            jobs = [*self._running]
            for job in jobs:
                job.error = error
                batch.abort(job)
        for job in jobs:
            ended = job.result or job.error
            (self._running.pop(job) if ended else self._running[job]).deliver(job)
