"""A loaded model and its tables. Requests are checked first, and run later, perhaps elsewhere."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from decoding.denoiser import Denoiser, Traits
from scorers.tables import Tables
from unmask.engine.requests import Request
from unmask.engine.running import Job, RunningBatch
from unmask.models.checkpoint import Checkpoint
from unmask.models.hardware import Placement
from unmask.runs.results import Frame, Result
from unmask.settings import plan
from unmask.settings.idle import idle_notices
from unmask.settings.resolution import Abilities, resolve
from unmask.text.answers import answer_and_reasoning
from unmask.text.framing import for_answer, for_infill


@dataclass(frozen=True)
class Model:
    checkpoint: Checkpoint
    denoiser: Denoiser
    placement: Placement
    reason: str  # why this one

    def __str__(self) -> str:
        return f"{self.checkpoint.name} on {self.placement}, {self.reason}"


class Engine:
    def __init__(
        self, model: Model, tables: Mapping[str, Tables], scorers: list[str], notices: list[str]
    ) -> None:
        """`scorers` are the tables as the user named them."""
        self.model, self.tables, self.scorers, self.notices = model, tables, scorers, notices
        self.checkpoint = checkpoint = model.checkpoint
        family = checkpoint.family
        self.abilities = Abilities(
            traits=family.traits,
            vocab_size=checkpoint.shape.vocab_size,
            context=checkpoint.context,
            table_orders={name: one.order for name, one in tables.items()},
            short_canvas=family.encoder,
            has_endings=bool(checkpoint.vocabulary.ending_ids),
            default_preset=checkpoint.default_preset,
            shadows=checkpoint.source.shadows and family.traits == Traits(),
            caches=checkpoint.source.caches if family.traits.sees_ahead else (),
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
        if infill is None:
            framing = for_answer(prompt, self.checkpoint)
        else:
            framing = for_infill(infill, prompt, self.checkpoint)
        holes = framing.open(len(framing.template)) if framing.template else None
        used = len(framing.before) + len(framing.after)
        resolved = resolve(settings, self.abilities, used, holes)
        notices = idle_notices(settings, resolved, self.abilities, infill is not None)
        return Request(framing, resolved, notices)

    def job(self, request: Request, deadline: float = math.inf) -> Job:
        """It takes no forward that would end past `deadline`."""
        canvas = request.canvas(self.checkpoint)
        return Job(
            request, plan.row(canvas, request.settings, self.abilities, self.tables), deadline
        )

    def batch(self, *jobs: Job) -> RunningBatch:
        batch = RunningBatch(self.model.denoiser, self.checkpoint)
        for job in jobs:
            batch.add(job)
        return batch

    def run(self, requests: Sequence[Request]) -> list[Job]:
        """Together, until each has its result or its error."""
        jobs = [*map(self.job, requests)]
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

    def frames(self, request: Request, deadline: float = math.inf) -> Iterator[Frame]:
        batch = self.batch(self.job(request, deadline))
        while batch:
            yield from map(self.frame, batch.step())

    def frame(self, job: Job) -> Frame:
        """Of its latest step, or its error."""
        job.check()
        assert job.step
        ids, checkpoint = job.step.token_ids, self.checkpoint
        pieces = checkpoint.tokenizer.pieces(ids, checkpoint.vocabulary.mask_id)
        text, _ = answer_and_reasoning(ids, job.request.framing, checkpoint)
        return Frame(**vars(job.step), text=text, pieces=pieces, result=job.result)
