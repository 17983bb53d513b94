"""A request that has been checked, as plain data, and what it becomes."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from decoding.canvas import Canvas
from decoding.loop import Row
from decoding.types import NONE, Ints, Vocabulary
from unmask.constraints.patterns import Pattern
from unmask.engine.resumption import Resumption
from unmask.models.checkpoint import Checkpoint
from unmask.settings import plan
from unmask.settings.abilities import Abilities, layout_of
from unmask.settings.schema import Settings
from unmask.text.answers import answer_and_reasoning
from unmask.text.encoded_prompt import EncodedPrompt, misspellings


@dataclass(frozen=True)
class Request:
    encoded: EncodedPrompt
    settings: Settings
    notices: list[str] = field(default_factory=list)
    pattern: Pattern | None = None
    edit: dict[str, Any] | None = None  # what to rewrite or proofread; see unmask.editing
    given: list[str] = field(default_factory=list)  # the names of the settings that the user gave
    pins: list[tuple[int, int]] = field(default_factory=list)  # positions and ids
    resumption: Resumption | None = None  # for a branch
    history: dict[str, Any] = field(default_factory=dict)  # for a branch's trace; a run needs none
    cache_scope: str = ""  # prompts are shared only between requests with the same one
    parent: Row | None = None  # a paused row, from which this one goes on
    guesses: bool = False  # its canvas keeps a prediction for every position

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {
            "encoded": vars(self.encoded),
            "settings": self.settings.model_dump(),
            "resumption": self.resumption and vars(self.resumption),
            "history": {},
        }

    @classmethod
    def from_dict(cls, plain: Mapping[str, Any]) -> Self:
        parts = {
            "encoded": EncodedPrompt(**plain["encoded"]),
            "settings": Settings(**plain["settings"]),
            "resumption": plain["resumption"] and Resumption(**plain["resumption"]),
        }
        return cls(**{**plain, **parts})

    def copies(self, count: int) -> list[Self]:
        """Each with the next seed, so that each can be replayed alone."""
        seeds = range(self.settings.seed or 0, (self.settings.seed or 0) + count)
        return [replace(self, settings=self.settings.model_copy(update={"seed": s})) for s in seeds]

    @property
    def prompt_tokens(self) -> int:
        """Counts the tokens that were given, with those around an infill's holes."""
        encoded = self.encoded
        given = len(encoded.template or ()) - sum(stop - start for start, stop in encoded.holes)
        return len(encoded.before) + len(encoded.after) + given

    def vocabulary(self, checkpoint: Checkpoint) -> Vocabulary:
        return checkpoint.vocabulary.ending_with(self.encoded.borrowed_ending)

    def text(self, ids: list[int], checkpoint: Checkpoint) -> str:
        """Stop strings and all."""
        return answer_and_reasoning(ids, self.encoded, checkpoint)[0]

    def canvas(self, checkpoint: Checkpoint, abilities: Abilities) -> Canvas:
        if self.parent:
            return copy.deepcopy(self.parent.canvas)
        encoded, settings, ids = self.encoded, self.settings, self.encoded.template
        template = None if ids is None else (ids, encoded.open(len(ids)))
        around = encoded.before, encoded.after, template, self._bans(checkpoint)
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
        if self.encoded.word_starts:
            # A constraint must see the very space that the given text has.
            tokenizer, endings = checkpoint.tokenizer, self.vocabulary(checkpoint).endings
            glued = tokenizer.unspaced if self.pattern else tokenizer.word_continuations
            bans = dict.fromkeys(self.encoded.word_starts, np.union1d(glued, endings))
        for position, ids in [*self.encoded.avoided, *misspellings(self.encoded, checkpoint)]:
            bans[position] = np.union1d(bans.get(position, NONE), np.array(ids, np.int64))
        return bans
