"""A loaded model and its tables. Requests are checked first, and run later, perhaps elsewhere."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from decoding.canvas import Canvas
from decoding.choosing.constraint.block import Constraint
from decoding.denoiser import Denoiser
from decoding.rules.stopping import StopAtText
from decoding.steps import Step
from scorers.tables import Tables
from unmask.constraints.fitting import Fitter
from unmask.constraints.patterns import pattern_of
from unmask.engine.requests import Request
from unmask.engine.running import Job, RunningBatch
from unmask.errors import SettingsError
from unmask.models.checkpoint import Checkpoint
from unmask.models.loading.hardware import Placement
from unmask.runs.results import Frame, Result
from unmask.settings import plan
from unmask.settings.presets import split_preset
from unmask.settings.resolution import Abilities, layout_of, resolve
from unmask.settings.unused_settings import idle_notices
from unmask.text.framing import for_answer, for_infill, mistyped_holes
from unmask.text.stops import is_stopped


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
        self.fitter, family = Fitter(checkpoint), checkpoint.family
        self.abilities = Abilities(
            traits=family.traits,
            vocab_size=checkpoint.shape.vocab_size,
            context=checkpoint.context,
            table_orders={name: one.order for name, one in tables.items()},
            short_canvas=family.encoder,
            has_endings=bool(checkpoint.vocabulary.ending_ids),
            default_preset=checkpoint.default_preset,
            own_presets=family.presets,
            own_values=family.preset_values,
            shadows=checkpoint.source.shadows
            and family.traits.sees_ahead
            and not family.traits.shift,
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
        _, given = split_preset(settings)
        if given.get("stop") and infill is not None:
            raise SettingsError("stop cannot be used in an infill, whose given text must stay.")
        pattern, needed = pattern_of(given), 0
        if pattern:
            # A continuation's text is exactly its tokens' bytes, which is what the pattern sees.
            framing = replace(framing, continues=True, borrowed_ending=self.fitter.borrowed)
            needed = self.fitter.least_length(pattern)
        resolved = resolve(settings, self.abilities, used, holes, needed)
        layout = layout_of(resolved, self.abilities, used)
        framing = replace(framing, surplus=layout.surplus(resolved.length))
        notices = idle_notices(settings, resolved, self.abilities, infill is not None)
        if (
            "length" not in given
            and holes is None
            and used + resolved.length == self.checkpoint.context
        ):
            notices.append(f"The model's context leaves room for only {resolved.length} tokens.")
        request = Request(framing, resolved, notices + mistyped_holes(framing.given), pattern)
        if pattern:
            self._refuse_what_cannot_fit(request, pattern["name"], needed)
        return request

    def _refuse_what_cannot_fit(self, request: Request, name: str, needed: int) -> None:
        constraint, settings = (
            self._constraint(request, request.canvas(self.checkpoint)),
            request.settings,
        )
        if constraint is None or constraint.possible:
            return
        if request.framing.template:
            raise SettingsError(f"{name} cannot be met by filling these holes in this text.")
        if settings.length < needed:
            raise SettingsError(
                f"{name} needs a length of at least {needed}, not {settings.length}."
            )
        raise SettingsError(
            f"{name} allows no answer of {settings.min_tokens} to {settings.length} tokens; "
            "change min_tokens or length."
        )

    def _constraint(self, request: Request, canvas: Canvas) -> Constraint | None:
        if not request.pattern:
            return None
        return Constraint(self.fitter.automaton(request.pattern), canvas, self.fitter.borrowed)

    def job(self, request: Request, deadline: float = math.inf) -> Job:
        """It takes no forward that would end past `deadline`."""
        canvas, settings = request.canvas(self.checkpoint), request.settings
        at_text = StopAtText(
            lambda ids: is_stopped(request.text(ids, self.checkpoint), settings.stop)
        )
        own = self._constraint(request, canvas), [at_text] * bool(settings.stop)
        return Job(request, plan.row(canvas, settings, self.abilities, self.tables, *own), deadline)

    def batch(self, *jobs: Job, turn: Any = None) -> RunningBatch:
        batch = RunningBatch(self.model.denoiser, self.checkpoint, turn)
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
