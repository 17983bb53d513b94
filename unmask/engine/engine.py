"""A loaded model with its tables and its scheduler. Every caller runs requests through this."""

import asyncio
import math
import secrets
from collections.abc import AsyncGenerator, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, Protocol

from decoding.loop import Row
from decoding.prefill import Prefill
from decoding.steps import Step
from scorers.tables import Tables
from unmask.engine.costs import Cost, Footprint
from unmask.engine.model import Model
from unmask.engine.preparation import prepare
from unmask.engine.requests import Request
from unmask.engine.results import result_of
from unmask.engine.rows import RowBuilder
from unmask.engine.scheduler import Lane, Scheduler
from unmask.engine.task import Call, Output, Task, Work
from unmask.errors import EngineStopped, UnmaskError
from unmask.models.backends.weight_updates import update_weights
from unmask.models.checkpoint import Checkpoint
from unmask.runs.results import Frame, Result


class Searches(Protocol):
    """The requests that take several rows. `unmask.editing` provides these."""

    def check_ranges(self, engine: "Engine", request: Request) -> None: ...

    def cost_of(self, request: Request) -> Cost: ...

    def search_for(self, engine: "Engine", request: Request, detailed: bool) -> Work | None: ...


@dataclass
class OneRow:
    """The work of an ordinary request."""

    request: Request
    members: tuple[Row]
    checkpoint: Checkpoint

    def advance(self, outcomes: list[Any]) -> Step:
        return outcomes[0]

    def result(self, step: Step, seconds: float, guidance_seconds: float) -> Result:
        (row,) = self.members
        return result_of(self.request, step, row, self.checkpoint, seconds, guidance_seconds)


class Engine(RowBuilder):
    def __init__(
        self,
        model: Model,
        tables: Mapping[str, Tables],
        scorers: list[str],
        notices: list[str],
        searches: Searches,
    ) -> None:
        """Creates an engine. `scorers` are the tables as the user named them."""
        super().__init__(model.checkpoint, tables)
        self.scorers, self.notices, self._searches = scorers, notices, searches
        self.scheduler = Scheduler(model)
        self.update_stamp = ""  # changes whenever the weights do

    @property
    def model(self) -> Model:
        return self.scheduler.model

    @model.setter
    def model(self, model: Model) -> None:
        self.scheduler.model = model

    def prepare(self, prompt: Any, settings: Mapping[str, Any], infill: Any = None) -> Request:
        """Makes a request: refuses what can be refused without a forward, and draws the seed."""
        request = prepare(self, prompt, settings, infill)
        if request.encoded.ranges:
            self._searches.check_ranges(self, request)
        return request

    def update_weights(self, named_tensors: Any) -> None:
        """Changes the weights between two forwards."""
        pairs = [*(named_tensors.items() if isinstance(named_tensors, Mapping) else named_tensors)]
        if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
            raise UnmaskError("update_weights takes (name, tensor) pairs.")
        with self.scheduler.model_lock:
            update_weights(self.model.denoiser, self.model.placement, pairs)
        self.update_stamp = secrets.token_hex()

    def footprint(self, request: Request) -> Footprint:
        return Footprint(request, self._searches.cost_of(request), self.model)

    def work(self, request: Request, detailed: bool) -> Work:
        if search := self._searches.search_for(self, request, detailed):
            return search
        row, cache = self.row(request, detailed), self.model.kv_cache
        if cache and not self.abilities.traits.sees_ahead:  # then sharing a prompt is exact
            row.prefill = Prefill(cache.reuse, request.cache_scope)
            if request.parent and request.parent.prefill:
                row.prefill.cached = dict(request.parent.prefill.cached)
        return OneRow(request, (row,), self.checkpoint)

    def add(
        self,
        call: Call,
        numbered: Iterable[tuple[int, Request]],
        detailed: bool,
        lane: Lane | None = None,
    ) -> Lane:
        """Hands requests to the scheduler. One that cannot start gets its error as its output."""
        tasks = []
        for number, request in numbered:
            try:
                work = self.work(request, detailed)
                tasks.append(Task(call, number, work, self.footprint(request)))
            except Exception as error:
                call.report(Output(number, error=error))
        return self.scheduler.add(tasks, lane)

    def outputs(
        self,
        requests: Iterable[Request],
        batch_size: int | None = None,
        detailed: bool = False,
        deadline: float = math.inf,
        most_steps: float = math.inf,
    ) -> Generator[Output, None, None]:
        """Runs the requests on this thread, `batch_size` at a time. Closing this ends them."""
        call, pending = Call(deadline=deadline, most_steps=most_steps), enumerate(requests)
        with closing(call):
            first = [*islice(pending, batch_size)]
            lane, unfinished = self.add(call, first, detailed), len(first)
            while unfinished:
                self.scheduler.step_until(lane, lambda: bool(call.outputs))
                output = call.outputs.popleft()
                if isinstance(output.error, EngineStopped):
                    raise EngineStopped(*output.error.args)
                call.is_away = True
                yield output
                call.is_away = False
                if output.is_last:
                    more = [*islice(pending, 1)]
                    self.add(call, more, detailed, lane)
                    unfinished += len(more) - 1

    async def async_outputs(self, request: Request, detailed: bool) -> AsyncGenerator[Output, None]:
        """Runs the request in the background. Closing or cancelling this ends it."""
        loop, outputs = asyncio.get_running_loop(), asyncio.Queue[Output]()

        def deliver(output: Output) -> None:
            if detailed or output.is_last:
                with suppress(RuntimeError):  # the loop has closed
                    loop.call_soon_threadsafe(outputs.put_nowait, output)

        with closing(Call(deliver, loop.is_closed)) as call:
            add = partial(self.add, call, [(0, request)], detailed)
            lane = await asyncio.to_thread(add) if request.pattern else add()
            # Soon and not now, so that calls which start together share their first forward.
            loop.call_soon(self.scheduler.step_in_background, lane)
            while not (output := await outputs.get()).is_last:
                yield output
            yield output

    def run(self, requests: Iterable[Request], batch_size: int | None = None) -> Iterator[Output]:
        """Yields each request's last output, in the order of the requests."""
        ended, number = dict[int, Output](), 0
        with closing(self.outputs(requests, batch_size)) as outputs:
            for output in outputs:
                if output.is_last:
                    ended[output.number] = output
                while number in ended:
                    yield ended.pop(number)
                    number += 1

    def finish(self, requests: Sequence[Request], batch_size: int | None = None) -> list[Result]:
        """Returns the results, or raises the first error."""
        return [output.finished() for output in [*self.run(requests, batch_size)]]

    def frames(self, request: Request, deadline: float = math.inf) -> Iterator[Frame]:
        with closing(self.outputs([request], detailed=True, deadline=deadline)) as outputs:
            for output in outputs:
                yield self.frame(request, *output.checked())

    def frame(self, request: Request, step: Step, result: Result | None) -> Frame:
        ids, checkpoint = step.token_ids, self.checkpoint
        pieces = checkpoint.tokenizer.pieces(ids, checkpoint.vocabulary.mask_id)
        text = result.text if result else request.text(ids, checkpoint)
        return Frame(**vars(step), text=text, pieces=pieces, result=result)
