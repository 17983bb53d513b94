"""A loaded model and its tables. Requests are checked first, and run later, perhaps elsewhere."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from decoding.canvas import Canvas
from decoding.choosing.constraint.constraint import Constraint
from decoding.denoiser import Denoiser
from decoding.loop import Row
from decoding.steps import Step
from scorers.tables import Tables
from unmask.constraints.token_automata import Fitter
from unmask.editing import search_for
from unmask.engine.preparing import prepare
from unmask.engine.requests import Request
from unmask.engine.task import Job, RunningBatch
from unmask.models.checkpoint import Checkpoint
from unmask.models.loading.placement import Placement
from unmask.models.runner.kv_cache import KVCache
from unmask.runs.results import Frame, Result
from unmask.settings import plan
from unmask.settings.abilities import Abilities
from unmask.text.phrase_finder import PhraseFinder
from unmask.text.stops import is_stopped


@dataclass(frozen=True)
class Model:
    checkpoint: Checkpoint
    denoiser: Denoiser
    placement: Placement
    reason: str  # why this one
    kv_cache: KVCache | None = None  # where our own attention runs it

    def __str__(self) -> str:
        return f"{self.checkpoint.name} on {self.placement}, {self.reason}"


class Engine:
    def __init__(
        self, model: Model, tables: Mapping[str, Tables], scorers: list[str], notices: list[str]
    ) -> None:
        """`scorers` are the tables as the user named them."""
        self.model, self.tables, self.scorers, self.notices = model, tables, scorers, notices
        self.checkpoint = checkpoint = model.checkpoint
        self.fitter, family = Fitter(checkpoint), checkpoint.family
        self.abilities = Abilities(
            traits=family.traits,
            vocab_size=checkpoint.dimensions.vocab_size,
            context=checkpoint.context,
            table_orders={name: one.order for name, one in tables.items()},
            short_canvas=family.encoder,
            has_endings=bool(checkpoint.vocabulary.ending_ids),
            default_preset=checkpoint.default_preset,
            former_preset=checkpoint.former_preset,
            own_presets=family.presets,
            own_values=family.preset_values,
            shadows=checkpoint.loader.shadows
            and family.traits.sees_ahead
            and not family.traits.shift,
            caches=checkpoint.loader.caches if family.traits.sees_ahead else (),
            end_of_text=checkpoint.eos_id,
        )

    @property
    def tables_summary(self) -> str:
        described = (
            f"{name} ({'pairs and triples' if one.order == 3 else 'pairs'} from "
            f"{one.counts.tokens:,} tokens)"
            for name, one in self.tables.items()
        )
        return ", ".join(described) or "none, so each position is chosen alone"

    def prepare(self, prompt: Any, settings: Mapping[str, Any], infill: Any = None) -> Request:
        """Refuses whatever can be refused without a forward, and draws the seed."""
        return prepare(self, prompt, settings, infill)

    def prepare_branch(
        self, run: Any, step: Any, pins: Any, reopen: Any, settings: Mapping[str, Any]
    ) -> Request:
        from unmask.editing.branches import prepare_branch  # slow, as it builds the trace schemas

        return prepare_branch(self, run, step, pins, reopen, settings)

    def is_possible(self, request: Request) -> bool:
        """Whether its constraint, if it has one, can be met on its canvas."""
        constraint = self.constraint(request, self.canvas(request)) if request.pattern else None
        return constraint is None or constraint.possible

    def canvas(self, request: Request) -> Canvas:
        return request.canvas(self.checkpoint, self.abilities)

    def phrase_finder(self, request: Request) -> PhraseFinder | None:
        phrases, vocabulary = request.settings.ban, request.vocabulary(self.checkpoint)
        return PhraseFinder(phrases, self.checkpoint.tokenizer, vocabulary) if phrases else None

    def constraint(self, request: Request, canvas: Canvas) -> Constraint | None:
        if not request.pattern:
            return None
        return Constraint(
            self.fitter.automaton(request.pattern),
            canvas,
            self.fitter.borrowed,
            self.phrase_finder(request),
        )

    def row(self, request: Request, watched: bool = True) -> Row:
        """Unless it is `watched`, its steps have no predictions and cannot be branched from."""
        canvas, settings = self.canvas(request), request.settings

        def holds_a_stop(ids: list[int]) -> bool:
            return is_stopped(request.text(ids, self.checkpoint), settings.stop)

        at_text = holds_a_stop if settings.stop else None
        parts = self.constraint(request, canvas), at_text, self.phrase_finder(request)
        return plan.row(canvas, settings, self.abilities, self.tables, *parts, watched)

    def job(self, request: Request, deadline: float = math.inf, watched: bool = True) -> Job:
        """It takes no forward that would end past `deadline`."""
        work = search_for(self, request, watched) or self.row(request, watched)
        return Job(request, work, deadline)

    def batch(self, *jobs: Job, turn: Any = None) -> RunningBatch:
        batch = RunningBatch(self.model.denoiser, self.checkpoint, turn)
        for job in jobs:
            batch.add(job)
        return batch

    def run(self, requests: Sequence[Request]) -> list[Job]:
        """Together, until each has its result or its error."""
        jobs = [self.job(request, watched=False) for request in requests]
        batch = self.batch(*jobs)
        while batch:
            batch.step()
        return jobs

    def finish(self, requests: Sequence[Request]) -> list[Result]:
        """Raises the first error."""
        jobs = self.run(requests)
        for job in jobs:
            job.check()
        return [job.result for job in jobs if job.result]

    def in_batches(self, requests: Sequence[Request], size: int) -> Iterator[Result]:
        for start in range(0, len(requests), size):
            yield from self.finish(requests[start : start + size])

    def frames(self, request: Request, deadline: float = math.inf) -> Iterator[Frame]:
        batch = self.batch(self.job(request, deadline))
        while batch:
            (job,) = batch.step()
            job.check()
            assert job.step
            yield self.frame(request, job.step, job.result)

    def frame(self, request: Request, step: Step, result: Result | None) -> Frame:
        ids, checkpoint = step.token_ids, self.checkpoint
        pieces = checkpoint.tokenizer.pieces(ids, checkpoint.vocabulary.mask_id)
        text = result.text if result else request.text(ids, checkpoint)
        return Frame(**vars(step), text=text, pieces=pieces, result=result)
