"""A loaded model and its tables. Requests are checked first, and run later, perhaps elsewhere."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from decoding.canvas import Canvas
from decoding.choosing.constraint.constraint import Constraint
from decoding.denoiser import Denoiser
from decoding.loop import Row
from decoding.rules.stopping import StopAtText, has_ended
from decoding.steps import Step
from scorers.tables import Tables
from unmask.constraints.fitting import Fitter
from unmask.constraints.patterns import pattern_of
from unmask.constraints.prompting import with_schema
from unmask.editing import search_for
from unmask.editing.holes import check_ranges
from unmask.engine import pinning
from unmask.engine.banning import PhraseFinder
from unmask.engine.branching import prepare_branch
from unmask.engine.requests import Request
from unmask.engine.running import Job, RunningBatch
from unmask.errors import SettingsError
from unmask.models.checkpoint import Checkpoint
from unmask.models.loading.hardware import Placement
from unmask.runs.results import Frame, Result
from unmask.settings import plan
from unmask.settings.abilities import Abilities, layout_of
from unmask.settings.presets import split_preset
from unmask.settings.resolution import resolve
from unmask.settings.schema import Settings, as_saved, is_saved
from unmask.settings.unused_settings import notices_for
from unmask.text.framing import Framing, for_answer, for_infill
from unmask.text.messages import Raw, TokenIds, as_messages
from unmask.text.stops import is_stopped

_ROOM = 8  # tokens that a default length has beyond the last pin, or the shortest valid answer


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
            vocab_size=checkpoint.dimensions.vocab_size,
            context=checkpoint.context,
            table_orders={name: one.order for name, one in tables.items()},
            short_canvas=family.encoder,
            has_endings=bool(checkpoint.vocabulary.ending_ids),
            default_preset=checkpoint.default_preset,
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
        request = self.prepare_from(prompt, settings, infill)
        if request.framing.ranges:
            check_ranges(self, request)
        elif request.pattern or request.pins:
            canvas = self.canvas(request)
            layout = layout_of(request.settings, self.abilities, canvas.start)
            pinned = np.array([position for position, _ in request.pins])
            pinning.check_in_view(pinned, canvas, layout, self.checkpoint, "lead up to pins")
            self.check_canvas(request, canvas)
        return request

    def prepare_branch(
        self, run: Any, step: Any, pins: Any, reopen: Any, settings: Mapping[str, Any]
    ) -> Request:
        return prepare_branch(self, run, step, pins, reopen, settings)

    def prepare_from(
        self,
        prompt: Any,
        settings: Mapping[str, Any],
        infill: Any,
        carried: Mapping[str, Any] | None = None,
        inherited: Mapping[str, Any] | None = None,
        parent: Any = None,
    ) -> Request:
        """Without a look at the canvas. A branch has settings that are `carried` as if they were
        given, and others that are `inherited` as its defaults.
        """
        preset, given = split_preset(settings)
        given = {**(carried or {}), **given}
        framing, pattern = self._framed(prompt, infill, given), pattern_of(given)
        pins = pinning.pinned_tokens(given.get("pins", {}), self.checkpoint)
        needed = max(pins) + 1 + _ROOM if pins else 0
        if pattern:
            # A continuation's text is exactly its tokens' bytes, which is what the pattern sees.
            framing = replace(framing, continues=True, borrowed_ending=self.fitter.borrowed)
            needed = max(needed, self.fitter.least_length(pattern) * 3 // 2 + _ROOM)
        holes = None if framing.template is None else framing.open(len(framing.template))
        used = len(framing.before) + len(framing.after)
        resolved = resolve(
            {**given, "preset": preset}, self.abilities, used, holes, needed, inherited
        )
        pinning.check_room(pins, resolved.length, None if holes is None else ~holes)
        layout = layout_of(resolved, self.abilities, used)
        framing = replace(framing, surplus=layout.surplus(resolved.cap))
        notices = notices_for(settings, resolved, self.abilities, infill is not None)
        fills_the_context = used + resolved.length == self.checkpoint.context
        if fills_the_context and holes is None and not given.keys() & {"length", "max_length"}:
            notices.append(f"The model's context leaves room for only {resolved.length} tokens.")
        notices += [*framing.notices, *(pattern or {}).get("notices", [])]
        return Request(framing, resolved, notices, pattern, given=[*given], pins=[*pins.items()])

    def _framed(self, prompt: Any, infill: Any, given: Mapping[str, Any]) -> Framing:
        is_chat = self.checkpoint.chats and not isinstance(prompt, Raw | TokenIds | None)
        stated = as_saved(given) if is_saved(given) else given
        shown = stated.get("schema_in_prompt", Settings().schema_in_prompt)
        if is_chat and shown and given.get("json_schema") is not None:
            prompt = with_schema(as_messages(prompt), given["json_schema"])
        if infill is None:
            return for_answer(prompt, self.checkpoint, given)
        if given.get("stop"):
            raise SettingsError("stop cannot be used in an infill, whose given text must stay.")
        if given.get("tools"):
            raise SettingsError("tools cannot be used in an infill, whose text is the answer.")
        framing = for_infill(infill, prompt, self.checkpoint, given)
        if framing.ranges and given.get("pins"):
            raise SettingsError("pins need fixed positions, so each hole must have a fixed length.")
        return framing

    def check_canvas(self, request: Request, canvas: Canvas) -> None:
        pinning.check_not_banned(canvas, self.phrase_finder(request))
        constraint, settings = self._constraint(request, canvas), request.settings
        if constraint is None or constraint.possible:
            return
        assert request.pattern
        name, needed = request.pattern["name"], self.fitter.least_length(request.pattern)
        if request.framing.template is not None:
            raise SettingsError(f"{name} cannot be met by filling these holes in this text.")
        if settings.cap < needed:
            raise SettingsError(f"{name} needs a length of at least {needed}, not {settings.cap}.")
        if request.pins or request.resumption:
            raise SettingsError(f"{name} cannot be met with the tokens that are pinned or kept.")
        raise SettingsError(
            f"{name} allows no answer of {settings.min_tokens} to {settings.cap} tokens; "
            "change min_tokens or length."
        )

    def is_possible(self, request: Request) -> bool:
        """Whether its constraint, if it has one, can be met on its canvas."""
        constraint = self._constraint(request, self.canvas(request)) if request.pattern else None
        return constraint is None or constraint.possible

    def canvas(self, request: Request) -> Canvas:
        return request.canvas(self.checkpoint, self.abilities)

    def phrase_finder(self, request: Request) -> PhraseFinder | None:
        phrases, vocabulary = request.settings.ban, request.vocabulary(self.checkpoint)
        return PhraseFinder(phrases, self.checkpoint.tokenizer, vocabulary) if phrases else None

    def _constraint(self, request: Request, canvas: Canvas) -> Constraint | None:
        if not request.pattern:
            return None
        return Constraint(self.fitter.automaton(request.pattern), canvas, self.fitter.borrowed)

    def row(self, request: Request, watched: bool = True) -> Row:
        """Unless it is `watched`, its steps have no predictions and cannot be branched from."""
        canvas, settings = self.canvas(request), request.settings
        at_text = StopAtText(
            lambda ids: is_stopped(request.text(ids, self.checkpoint), settings.stop),
            settings.reopens,
        )
        if request.resumption:  # it may start from a run's last step
            canvas.stopped = settings.early_stop and has_ended(canvas)
            canvas.stopped |= bool(settings.stop) and at_text.is_met(canvas)
        constraint, stops = self._constraint(request, canvas), [at_text] * bool(settings.stop)
        parts = constraint, stops, self.phrase_finder(request)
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
