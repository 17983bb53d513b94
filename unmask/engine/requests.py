"""A request that has been checked, as plain data, and what it becomes."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from decoding.canvas import Canvas
from decoding.loop import Row
from decoding.steps import Step
from decoding.types import Ints, Vocabulary
from unmask.constraints.fitting import check
from unmask.constraints.patterns import Pattern
from unmask.models.checkpoint import Checkpoint
from unmask.runs.results import Result
from unmask.settings.schema import Settings
from unmask.text.answers import answer_and_reasoning
from unmask.text.framing import Framing
from unmask.text.stops import first_stop


@dataclass(frozen=True)
class Request:
    framing: Framing
    settings: Settings
    notices: list[str] = field(default_factory=list)
    pattern: Pattern | None = None

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"framing": vars(self.framing), "settings": self.settings.model_dump()}

    @classmethod
    def from_dict(cls, plain: Mapping[str, Any]) -> Self:
        parts = Framing(**plain["framing"]), Settings(**plain["settings"])
        return cls(*parts, plain["notices"], plain["pattern"])

    def copies(self, count: int) -> list[Self]:
        """Each with the next seed, so that each can be replayed alone."""
        seeds = range(self.settings.seed or 0, (self.settings.seed or 0) + count)
        return [replace(self, settings=self.settings.model_copy(update={"seed": s})) for s in seeds]

    def vocabulary(self, checkpoint: Checkpoint) -> Vocabulary:
        return checkpoint.vocabulary.ending_with(self.framing.borrowed_ending)

    def text(self, ids: list[int], checkpoint: Checkpoint) -> str:
        """Stop strings and all."""
        return answer_and_reasoning(ids, self.framing, checkpoint)[0]

    def canvas(self, checkpoint: Checkpoint) -> Canvas:
        framing, vocabulary = self.framing, self.vocabulary(checkpoint)
        answer = framing.template or [vocabulary.mask_id] * self.settings.length
        holes = framing.open(len(answer))
        # An ending before given text would cut that text off.
        endings = np.array(vocabulary.ending_ids, np.int64)
        earliest = max(np.flatnonzero(~holes).max(initial=0), self.settings.min_tokens)
        bans: dict[int, Ints] = dict.fromkeys(range(earliest), endings)
        if framing.word_starts:
            # A pattern must see the very space that the given text has.
            tokenizer = checkpoint.tokenizer
            glued = tokenizer.unspaced if self.pattern else tokenizer.word_continuations
            bans |= dict.fromkeys(framing.word_starts, np.union1d(glued, endings))
        # An answer of a required shape must be over before the surplus.
        filler = vocabulary.ending_ids[:1] if self.pattern else ()
        seed = self.settings.seed or 0
        return Canvas(
            vocabulary,
            framing.before,
            answer,
            framing.after,
            seed=seed,
            holes=holes,
            bans=bans,
            revisable=self.settings.reopens,
            surplus=[*(filler or [vocabulary.mask_id])] * framing.surplus,
        )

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
            check(text, self.pattern, self.settings.json_schema)
        if not step.done:
            risk = f" and may break {self.pattern['name']}" if self.pattern else ""
            notices.append(f"Time ran out, so the answer is incomplete{risk}.")
        logs = np.log(row.canvas.own_probs[:kept].clip(1e-300, 1)).tolist()
        unwritten = (row.canvas.given | row.canvas.open)[:kept]
        return Result(
            text=text[: first_stop(text, stops)],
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
        )
