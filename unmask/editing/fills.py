"""Several ways to fill an infill's holes, decoded side by side and then compared."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from decoding.loop import Row
from decoding.progress import progress_of
from decoding.steps import Prediction, Step
from scorers.tables import Scorer
from unmask.editing.lengths import Evidence, Lengths, LengthTrial, by_length, trials
from unmask.editing.search import Calls, Search, unchanged
from unmask.engine.engine import Engine
from unmask.engine.requests import Request
from unmask.engine.results import result_of
from unmask.runs.results import Result
from unmask.settings.abilities import layout_of
from unmask.text.answers import filled_holes
from unmask.text.encoded_prompt import with_lengths

_SEAMS = 0.12  # the weight of the tables' opinion; see docs/editing.md


def fixed(engine: Engine, request: Request, lengths: Lengths) -> Request:
    """Gives the ordinary infill whose holes have these lengths."""
    encoded = with_lengths(request.encoded, lengths, engine.checkpoint)
    settings, length = request.settings, len(encoded.template or ())
    # A hole at the end may hold an ending, but only after its fewest tokens.
    fewest = [low for (low, _), one in zip(request.encoded.ranges, lengths, strict=True) if one]
    endings = [*request.vocabulary(engine.checkpoint).ending_ids]
    early = range(start := encoded.holes[-1][0], start + fewest[-1]) if fewest else ()
    encoded = replace(encoded, avoided=[(position, endings) for position in early])
    layout = layout_of(settings, engine.abilities, len(encoded.before))
    changed = {
        "length": length,
        "max_length": None,
        "steps": max(settings.steps, layout.fewest_steps(encoded.open(length))),
        "min_tokens": min(settings.min_tokens, length),
    }
    return replace(
        request, encoded=encoded, settings=settings.model_copy(update=changed), edit=None
    )


@dataclass(eq=False)
class Fill:
    """One way to fill all of the holes."""

    request: Request
    row: Row
    evidence: list[Evidence]  # for each hole
    step: Step
    reasons: dict[int, Prediction] = field(default_factory=dict)  # what wrote each position
    holes: list[dict[str, Any]] = field(default_factory=list)  # once it is done

    @property
    def score(self) -> float:
        return sum(hole["score"] for hole in self.holes)


class FillSearch(Search):
    """A search that probes lengths and then decodes fills: the base of holes and rewrites."""

    leader: Fill | None = None  # the one that is shown

    def advance(self, outcomes: list[Any]) -> Step:
        step = super().advance(outcomes)
        if not (self.detailed and self.leader):
            return step
        # A branch from this step goes on with the fill that it shows.
        progress = progress_of(self.leader.row.canvas, (), whole=True)
        progress["hole_lengths"] = [one.length for one in self.leader.evidence]
        progress["retyped"] = self.request.encoded.retyped
        return replace(step, progress=progress)

    def probe(
        self, options: Sequence[Sequence[int]], top_k: int
    ) -> Calls[list[dict[int, Evidence]]]:
        """Probes these lengths. Returns, for each hole, its evidence by length."""
        tried = [LengthTrial(self.request.encoded, lengths) for lengths in trials(options)]
        for trial in tried:
            trial.keep_the_spelling(self.request.encoded, self.checkpoint)
        self.shown = unchanged(self.request.encoded.template or [])
        answers = iter((yield from self.ask((q for one in tried for q in one.questions), top_k)))
        by_hole = zip(*[trial.evidence(answers) for trial in tried], strict=True)
        return [*map(by_length, by_hole)]

    def begin(self, request: Request, evidence: list[Evidence]) -> Fill:
        step = replace(unchanged(request.encoded.template or []), done=not request.encoded.holes)
        return Fill(request, self.engine.row(request, self.detailed), evidence, step)

    def decode(self, fills: Sequence[Fill]) -> Calls[None]:
        """Decodes the fills together and scores them. Meanwhile the first is shown."""
        self.leader, before = fills[0], self.forwards
        self.shown = unchanged(self.leader.step.token_ids)
        while running := [fill for fill in fills if not fill.step.done]:
            read = sum(fill.row.tokens_read for fill in running)
            steps: list[Step] = yield [fill.row for fill in running]
            for fill, step in zip(running, steps, strict=True):
                fill.step, written = step, {*step.committed, *step.edited}
                fill.reasons |= {p.position: p for p in step.predictions if p.position in written}
            self.forwards = before + max(fill.step.forwards for fill in fills)
            self.tokens_read += sum(fill.row.tokens_read for fill in running) - read
            self.guidance_seconds = sum(step.guidance_seconds for step in steps)
            self.shown = steps[0] if running[0] is self.leader else self.shown
        for fill in fills:
            fill.holes = self._scored_holes(fill)

    def show(self, fill: Fill) -> None:
        """Puts this fill in the place of the one that was shown, in a single step."""
        if fill is not self.leader:
            step = unchanged(fill.step.token_ids)
            written = fill.row.canvas.commitments(slice(0, len(step.token_ids))).tolist()
            reasons = [fill.reasons[position] for position in written if position in fill.reasons]
            self.leader, self.shown = fill, replace(step, committed=written, predictions=reasons)

    def result_of(self, fill: Fill, seconds: float, guidance_seconds: float) -> Result:
        """Builds a fill's result, with the costs and the settings of the whole search."""
        result = result_of(
            fill.request, fill.step, fill.row, self.checkpoint, seconds, guidance_seconds
        )
        return replace(
            result,
            forwards=self.forwards,
            tokens_read=self.tokens_read,
            settings=self.request.settings.model_dump(),
            holes=fill.holes or self._holes(fill),
        )

    def nothing_yet(self, seconds: float) -> Result:
        """Builds the result of a search whose time ran out among the probes."""
        request = fixed(
            self.engine,
            self.request,
            tuple(stop - start for start, stop in self.request.encoded.holes),
        )
        unknown = [Evidence(stop - start, 0.0, None) for start, stop in request.encoded.holes]
        return self.result_of(self.begin(request, unknown), seconds, 0.0)

    def _holes(self, fill: Fill) -> list[dict[str, Any]]:
        """Describes the holes, also those of length 0, which the fill's own request lacks."""
        written = iter(filled_holes(fill.step.token_ids, fill.request.encoded, self.checkpoint))
        empty = {"length": 0, "text": "", "score": None, "alternatives": []}
        return [next(written) if one.length else dict(empty) for one in fill.evidence]

    def _scored_holes(self, fill: Fill) -> list[dict[str, Any]]:
        holes, spans = self._holes(fill), iter(fill.request.encoded.holes)
        for hole, evidence in zip(holes, fill.evidence, strict=True):
            own = self._quality(fill, *next(spans)) if evidence.length else 0.0
            own = min(0.0, own - evidence.spelling / evidence.length) if evidence.spelling else own
            hole["score"] = round(evidence.fit + own, 4)
        return holes

    def _quality(self, fill: Fill, start: int, stop: int) -> float:
        """Scores how sure the model was of the tokens, and how well the tables know both edges."""
        canvas, settings = fill.row.canvas, fill.request.settings
        written = canvas.commitments(slice(start, stop))
        quality = np.log(canvas.own_probs[written].clip(1e-30)).mean() if len(written) else 0.0
        if settings.uses_tables and settings.tables and len(written) == stop - start:
            left, right = canvas.neighbours(slice(start, stop))
            ids = [-1 if i is None else i for i in (left, *canvas.answer[start:stop], right)]
            scorer = Scorer(self.engine.tables[settings.tables], pair_score="smoothed")
            pairs = scorer(np.array(ids, np.int64)[:, None])[0].ravel()
            quality += _SEAMS * (pairs[0] + pairs[-1])
        return float(quality)
