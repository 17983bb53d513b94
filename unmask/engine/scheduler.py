"""One running batch with a thread of its own, and the requests that wait for room in it."""

import atexit
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from unmask.engine.costs import tokens_of
from unmask.engine.engine import Engine
from unmask.engine.task import Job, RunningBatch

_IDLE_SECONDS = 60  # then a lane's thread ends, and lets go of the model


class Budget(NamedTuple):
    tokens: int  # in one forward
    memory: float  # in bytes


@dataclass(eq=False)
class Ticket:
    job: Job
    memory: int  # the most that it will hold, however far its answer grows
    is_cancelled: Callable[[], bool]
    deliver: Callable[[Job | None], None]  # after each forward; None once it is cancelled

    @property
    def tokens(self) -> int:
        """At the length that its answer has now."""
        step, request = self.job.step, self.job.request
        return tokens_of(request, max(request.settings.length, len(step.token_ids) if step else 0))


class Lane:
    def __init__(
        self,
        engine: Engine,
        turn: threading.Lock,
        budget: Budget,
        seconds: float,
        ahead: "Lane | None" = None,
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
            while self._waiting and (not self._running or self._has_room_for(self._waiting[0])):
                ticket = self._waiting.popleft()
                ticket.job.deadline = time.monotonic() + self._seconds
                self._running[ticket.job] = ticket
                batch.add(ticket.job)
            return bool(self._running)

    def _has_room_for(self, ticket: Ticket) -> bool:
        tickets = [ticket, *self._running.values()]
        tokens, memory = sum(one.tokens for one in tickets), sum(one.memory for one in tickets)
        return tokens <= self._budget.tokens and memory <= self._budget.memory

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
