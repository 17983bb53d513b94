"""Runs the server's requests on the scheduler's own threads, while their readers wait."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from queue import Empty, SimpleQueue

from unmask.engine.engine import Engine
from unmask.engine.requests import Request
from unmask.engine.task import Call, Output
from unmask.web.limits import Limits
from unmask.web.packer import Packed, Packer

Outputs = Generator[Output, None, None]

_LOOSE_STEPS = 4  # of each request may wait for their reader as they are; later ones are packed
_PATIENCE_SECONDS = 0.1  # then a reader looks whether it should still wait


class EngineClient:
    def __init__(self, engine: Engine, limits: Limits) -> None:
        self._engine, self._limits = engine, limits

    def outputs(
        self,
        requests: Sequence[Request],
        is_cancelled: Callable[[], bool],
        every: bool,
        detailed: bool,
    ) -> Outputs:
        """Yields `every` output of one call, or only the last ones. Closing this ends the runs."""
        engine, packer, queue = self._engine, Packer(), SimpleQueue[Output | Packed]()

        def deliver(output: Output) -> None:
            if every or output.is_last:
                is_behind = queue.qsize() >= _LOOSE_STEPS * len(requests) and not output.is_last
                queue.put(packer.pack(output) if is_behind else output)

        seconds, tokens = self._limits["run_seconds"], self._limits["batch_tokens"]
        with closing(Call(deliver, is_cancelled, time_limit=seconds, batch_tokens=tokens)) as call:
            engine.scheduler.step_in_background(engine.add(call, enumerate(requests), detailed))
            unfinished = len(requests)
            while unfinished and not is_cancelled() and not call.is_closed:
                try:
                    found = queue.get(timeout=_PATIENCE_SECONDS)
                except Empty:
                    continue
                output = found if isinstance(found, Output) else packer.unpack(found)
                unfinished -= output.is_last
                yield output
