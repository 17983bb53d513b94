"""A request that has been checked, as plain data, and what it becomes."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from decoding.canvas import Canvas
from decoding.loop import Row
from decoding.steps import Step
from decoding.types import NONE, Ints, Vocabulary
from unmask.constraints.fitting import check
from unmask.constraints.patterns import Pattern
from unmask.engine.resuming import Resumption
from unmask.models.checkpoint import Checkpoint
from unmask.runs.results import Result
from unmask.settings import plan
from unmask.settings.abilities import Abilities, layout_of
from unmask.settings.schema import Settings, is_constrained
from unmask.text.answers import answer_and_reasoning, filled_holes
from unmask.text.framing import Framing
from unmask.text.stops import first_stop
from unmask.tools.calls import ToolCall, text_and_calls
from unmask.tools.declarations import toolset_of


@dataclass(frozen=True)
class Request:
    framing: Framing
    settings: Settings
    notices: list[str] = field(default_factory=list)
    pattern: Pattern | None = None
    edit: dict[str, Any] | None = None  # what to rewrite or proofread; see unmask.editing
    given: list[str] = field(default_factory=list)  # the names of the settings that the user gave
    pins: list[tuple[int, int]] = field(default_factory=list)  # positions and ids
    resumption: Resumption | None = None  # for a branch
    history: dict[str, Any] = field(default_factory=dict)  # for a branch's trace; a run needs none

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {
            "framing": vars(self.framing),
            "settings": self.settings.model_dump(),
            "resumption": self.resumption and vars(self.resumption),
            "history": {},
        }

    @classmethod
    def from_dict(cls, plain: Mapping[str, Any]) -> Self:
        parts = {
            "framing": Framing(**plain["framing"]),
            "settings": Settings(**plain["settings"]),
            "resumption": plain["resumption"] and Resumption(**plain["resumption"]),
        }
        return cls(**{**plain, **parts})

    def copies(self, count: int) -> list[Self]:
        """Each with the next seed, so that each can be replayed alone."""
        seeds = range(self.settings.seed or 0, (self.settings.seed or 0) + count)
        return [replace(self, settings=self.settings.model_copy(update={"seed": s})) for s in seeds]

    def vocabulary(self, checkpoint: Checkpoint) -> Vocabulary:
        return checkpoint.vocabulary.ending_with(self.framing.borrowed_ending)

    def text(self, ids: list[int], checkpoint: Checkpoint) -> str:
        """Stop strings and all."""
        return answer_and_reasoning(ids, self.framing, checkpoint)[0]

    def canvas(self, checkpoint: Checkpoint, abilities: Abilities) -> Canvas:
        framing, settings, ids = self.framing, self.settings, self.framing.template
        template = None if ids is None else (ids, framing.open(len(ids)))
        around = framing.before, framing.after, template, self._bans(checkpoint)
        canvas = plan.canvas(self.vocabulary(checkpoint), settings, abilities, *around)
        if self.resumption:
            self.resumption.fill(canvas, layout_of(settings, abilities, canvas.start))
        canvas.pin(dict(self.pins))
        if self.resumption:
            self.resumption.go_on(
                canvas, plan.schedule(canvas, settings, abilities), settings.revises
            )
        return canvas

    def _bans(self, checkpoint: Checkpoint) -> dict[int, Ints]:
        bans: dict[int, Ints] = {}
        if self.framing.word_starts:
            # A constraint must see the very space that the given text has.
            tokenizer, endings = checkpoint.tokenizer, self.vocabulary(checkpoint).endings
            glued = tokenizer.unspaced if self.pattern else tokenizer.word_continuations
            bans = dict.fromkeys(self.framing.word_starts, np.union1d(glued, endings))
        for position, ids in self.framing.avoided:
            bans[position] = np.union1d(bans.get(position, NONE), np.array(ids, np.int64))
        return bans

    def result(
        self, step: Step, row: Row, checkpoint: Checkpoint, seconds: float, guidance: float
    ) -> Result:
        ids, stops, notices = step.token_ids, self.settings.stop, [*self.notices]
        ending = self.vocabulary(checkpoint).first_ending(ids)
        kept = min(ending + 1, len(ids)) if self.settings.early_stop else len(ids)
        reason = "time" if not step.done else "ending" if ending < len(ids) else "length"
        text, reasoning = answer_and_reasoning(ids, self.framing, checkpoint)

        def holds_a_stop(count: int) -> bool:
            return first_stop(self.text(ids[:count], checkpoint), stops) is not None

        if step.done and stops and holds_a_stop(step.settled):
            kept = bisect_left(range(step.settled), True, key=holds_a_stop)
            text, ending, reason = self.text(ids[: step.settled], checkpoint), kept - 1, "stop"
        if self.pattern and step.done:
            check(text, self.pattern)
        text, calls = text[: first_stop(text, stops)], list[ToolCall]()
        if toolset := toolset_of(vars(self.settings)):
            text, calls = text_and_calls(text)
        if row.was_cut and step.done:
            inherited = self._is_the_parents_cut_answer(ids[:ending], checkpoint)
            reason = "length" if inherited or row.was_cut(row.canvas) else "ending"
            # A model that has tools may answer in free text, which the length merely cuts off.
            is_free = (
                toolset and not calls and not is_constrained(vars(self.settings) | {"tools": []})
            )
            if reason == "length" and not is_free:
                notices.append(self._closed_early(row.canvas.cap, inherited))
        if not step.done:
            risk = f" and may break {self.pattern['name']}" if self.pattern else ""
            notices.append(f"Time ran out, so the answer is incomplete{risk}.")
        logs = np.log(row.canvas.own_probs[:kept].clip(1e-300, 1)).tolist()
        unwritten = (row.canvas.given | row.canvas.open)[:kept]
        return Result(
            text=text,
            token_ids=ids[:kept],
            forwards=step.forwards,
            seconds=seconds,
            finish_reason=reason,
            settings=self.settings.model_dump(),
            tokens=len(row.canvas.commitments(slice(0, min(ending + 1, len(ids))))),
            guidance_seconds=guidance,
            reasoning=reasoning,
            notices=notices,
            logprobs=[
                None if fixed else value for fixed, value in zip(unwritten, logs, strict=True)
            ],
            tokens_read=row.tokens_read,
            holes=filled_holes(ids, self.framing, checkpoint),
            tool_calls=calls,
        )

    def _is_the_parents_cut_answer(self, ids: list[int], checkpoint: Checkpoint) -> bool:
        cut = self.resumption and self.resumption.cut_answer
        return bool(cut and cut[: self.vocabulary(checkpoint).first_ending(cut)] == ids)

    def _closed_early(self, cap: int, inherited: bool) -> str:
        more = "length" if self.settings.max_length is None else "max_length"
        advice = f"raise {more}" if self.framing.template is None else "make its holes longer"
        cause = f"because more would not fit in {cap:,} tokens"
        if inherited:
            cause, advice = "in the run that this one branches from", f"start again and {advice}"
        return (
            f"The answer was closed early {cause}, so it has the required format but may be "
            f"incomplete; {advice}."
        )
