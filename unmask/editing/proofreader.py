"""Proofreading: one model call for each window of a text."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from numbers import Real
from typing import Any

from decoding.steps import Step
from unmask.editing.doubts import CANDIDATES, Doubts, Suggestion
from unmask.editing.search import Calls, Search, call_sizes
from unmask.editing.windows import windows
from unmask.engine.engine import Engine
from unmask.engine.requests import Request
from unmask.errors import UnmaskError
from unmask.models.checkpoint import Checkpoint
from unmask.runs.results import Result
from unmask.text.encoded_prompt import check_sees_ahead, check_unicode
from unmask.text.holes import Holes

THRESHOLD = 0.0


@dataclass(frozen=True, repr=False)
class Proofread(Result):
    """The last frame's result. Its text is the one that was given."""

    suggestions: list[Suggestion] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"suggestions": [*map(asdict, self.suggestions)]}


def prepare_proofread(engine: Engine, text: Any, threshold: Any = None) -> Request:
    check_sees_ahead(engine.checkpoint, "proofread")
    if not isinstance(text, str):
        raise UnmaskError(f"The text to proofread must be a string, not {type(text).__name__}.")
    check_unicode(text, "text to proofread")
    if not text.strip():
        raise UnmaskError("The text to proofread is empty.")
    threshold = THRESHOLD if threshold is None else threshold
    is_number = isinstance(threshold, Real) and not isinstance(threshold, bool)
    if not (is_number and abs(threshold) < 1e9):
        raise UnmaskError(f"threshold must be a number, not {threshold!r:.60}.")
    # Nothing is decoded, so the smallest request will do to carry the text.
    request = engine.prepare(None, {"seed": 0}, Holes(["", ""], [1]))
    edit = {"kind": "proofread", "text": text, "threshold": float(threshold)}
    parts = doubts_of(text, engine.checkpoint)
    edit["calls"] = [call for doubts in parts for call in call_sizes(doubts.questions)]
    encoded = replace(request.encoded, template=[], holes=[], given=[""])
    return replace(request, encoded=encoded, edit=edit)


def doubts_of(text: str, checkpoint: Checkpoint) -> Iterator[Doubts]:
    return (Doubts(window, checkpoint) for window in windows(text, checkpoint))


class ProofreadSearch(Search):
    def run(self) -> Calls[None]:
        assert self.request.edit
        self._text, threshold = self.request.edit["text"], self.request.edit["threshold"]
        self._apostrophe = max("'’", key=self._text.count)
        self._found: list[Suggestion] = []
        for doubts in doubts_of(self._text, self.checkpoint):
            answers = yield from self.ask(doubts.questions, CANDIDATES)
            self._found += (one for one in doubts.suggestions(answers) if one.score >= threshold)

    def result(self, step: Step, seconds: float, guidance_seconds: float) -> Result:
        result, kept = self.without_tokens(self._text, step, seconds), list[Suggestion]()
        for one in self._found:  # in the text's order
            one = replace(self._as_in_the_text(one), score=round(one.score, 3))
            # One mistake makes the word beside it doubtful too.
            if not kept or self._text[kept[-1].end : one.start].strip():
                kept.append(one)
            elif one.score > kept[-1].score:
                kept[-1] = one
        if not step.done:
            result.notices.append("Time ran out, so only the first part of the text was read.")
        return Proofread(**vars(result), suggestions=sorted(kept, key=lambda one: -one.score))

    def _as_in_the_text(self, one: Suggestion) -> Suggestion:
        """Gives a fix the text's apostrophes. A deleted word takes a space along, never markup."""
        text, start, end = self._text, one.start, one.end
        if one.replacements == [""]:
            follows_a_word = text[start - 1] == " " and text[start - 2].isalpha()
            if text.startswith(" ", end) and not follows_a_word:
                end += 1
            elif text[start - 1] == " ":
                start -= 1
        fixes = [fix.replace("'", self._apostrophe) for fix in one.replacements]
        return Suggestion(start, end, text[start:end], fixes, one.score)
