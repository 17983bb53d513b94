"""Continuous batching: requests from every route join and leave between forwards.

A batch moves at the pace of its slowest row, so costly requests have lanes of their own.
"""

import threading
from collections.abc import Callable, Generator, Sequence
from queue import Empty, SimpleQueue
from typing import Any

from decoding.steps import Step
from unmask.engine.costs import batch_bytes, bytes_a_token, bytes_of
from unmask.engine.engine import Engine
from unmask.engine.requests import Request
from unmask.engine.scheduler import Budget, Lane, Ticket
from unmask.engine.serializing import Plain, plain_frame
from unmask.engine.task import Job
from unmask.runs.results import Result
from unmask.web.limits import Limits
from unmask.web.packing import Packer

Messages = Generator[tuple[int, Plain | str], None, None]  # a request's number; a frame or an error

_LONG_TOKENS = 1000  # in one forward, for all of a call's requests
_WIDE_CELLS = 600_000  # in one lattice
_LOOSE_STEPS = 4  # of each request may wait for their reader as they are; later ones are packed
_PATIENCE_SECONDS = 0.5  # then a reader looks whether it should still wait for a slow forward


class Scheduler:
    def __init__(self, engine: Engine, limits: Limits, explain: Callable[[Exception], str]) -> None:
        self._engine, self._explain = engine, explain
        turn, tokens, seconds = threading.Lock(), limits["batch_tokens"], limits["run_seconds"]
        memory = max(batch_bytes(engine), tokens * bytes_a_token(engine))
        self._quick = Lane(engine, turn, Budget(tokens // 2, memory), seconds)
        self._long, self._wide = (
            Lane(engine, turn, Budget(tokens // 4, memory / 4), seconds, self._quick)
            for _ in range(2)
        )

    def messages(
        self,
        requests: Sequence[Request],
        is_cancelled: Callable[[], bool],
        every: bool,
        watched: bool,
    ) -> Messages:
        """For the requests of one call. Closing this ends their runs."""
        engine, closed, packer = self._engine, threading.Event(), Packer()
        jobs = {engine.job(one, watched=watched): number for number, one in enumerate(requests)}
        updates: SimpleQueue[tuple[int, Any]] = SimpleQueue()

        def plain(number: int, step: Step, result: Result | None) -> Plain:
            return plain_frame(
                engine, requests[number], engine.frame(requests[number], step, result)
            )

        def deliver(job: Job | None) -> None:
            """On a lane's thread, which leaves what work it can to the reader."""
            if job is None or job.error:
                updates.put((jobs[job], job.error) if job else (0, None))
            elif job.step and (every or job.result):
                number, is_behind = jobs[job], updates.qsize() >= _LOOSE_STEPS * len(jobs)
                update = job.step, job.result
                packed = is_behind and packer.pack(number, plain(number, *update))
                updates.put((number, packed or update))

        def is_over() -> bool:
            return closed.is_set() or is_cancelled()

        self._submit([Ticket(job, bytes_of(engine, job.request), is_over, deliver) for job in jobs])
        try:
            left = len(jobs)
            while left and not is_cancelled():
                try:
                    number, update = updates.get(timeout=_PATIENCE_SECONDS)
                except Empty:
                    continue
                if update is None:
                    return
                if isinstance(update, Exception):
                    yield number, self._explain(update)
                    return
                is_packed = isinstance(update, bytes)
                frame = packer.unpack(number, update) if is_packed else plain(number, *update)
                left -= bool(frame["result"])
                yield number, frame
        finally:
            closed.set()

    def _submit(self, tickets: Sequence[Ticket]) -> None:
        is_long = sum(ticket.tokens for ticket in tickets) > _LONG_TOKENS
        for ticket in tickets:
            settings = ticket.job.request.settings
            order = settings.ngram_order if settings.uses_tables else 2
            cells = settings.block_length * (settings.top_k**order if settings.uses_lattice else 0)
            lane = self._wide if cells > _WIDE_CELLS else self._long if is_long else self._quick
            lane.submit(ticket)
