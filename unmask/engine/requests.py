"""A request that has been checked, as plain data, and what it becomes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from decoding.canvas import Canvas
from decoding.loop import Row
from decoding.steps import Step
from decoding.types import Ints
from unmask.models.checkpoint import Checkpoint
from unmask.runs.results import Result
from unmask.settings.schema import Settings
from unmask.text.answers import answer_and_reasoning
from unmask.text.framing import Framing


@dataclass(frozen=True)
class Request:
    framing: Framing
    settings: Settings
    notices: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"framing": vars(self.framing), "settings": self.settings.model_dump()}

    @classmethod
    def from_dict(cls, plain: Mapping[str, Any]) -> Self:
        return cls(Framing(**plain["framing"]), Settings(**plain["settings"]), plain["notices"])

    def canvas(self, checkpoint: Checkpoint) -> Canvas:
        framing, vocabulary = self.framing, checkpoint.vocabulary
        answer = framing.template or [vocabulary.mask_id] * self.settings.length
        holes = framing.open(len(answer))
        # An ending before given text would cut that text off.
        endings = np.array(vocabulary.ending_ids, np.int64)
        bans: dict[int, Ints] = dict.fromkeys(range(np.flatnonzero(~holes).max(initial=0)), endings)
        for position in framing.word_starts:
            bans[position] = np.union1d(checkpoint.tokenizer.word_continuations, endings)
        seed = self.settings.seed or 0
        return Canvas(
            vocabulary, framing.before, answer, framing.after, seed=seed, holes=holes, bans=bans
        )

    def result(
        self, step: Step, row: Row, checkpoint: Checkpoint, seconds: float, guidance: float
    ) -> Result:
        ids = step.token_ids
        ending = checkpoint.vocabulary.first_ending(ids)
        text, reasoning = answer_and_reasoning(ids, self.framing, checkpoint)
        return Result(
            text=text,
            token_ids=ids[: ending + 1] if self.settings.early_stop else ids,
            forwards=step.forwards,
            seconds=seconds,
            finish_reason="time" if not step.done else "ending" if ending < len(ids) else "length",
            settings=self.settings.model_dump(),
            tokens=len(row.canvas.commitments(slice(0, ending + 1))),
            guidance_seconds=guidance,
            reasoning=reasoning,
            notices=[*self.notices],
            tokens_read=row.tokens_read,
        )
