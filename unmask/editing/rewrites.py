"""Other words for a span of a text.

The span becomes a hole. Each version is decoded as an infill of its own, which differs from the
others in its length or in a token that it may not use. It is offered only if it keeps the meaning
and fits its sentence.
"""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from decoding.steps import Step
from unmask.constraints.patterns import pattern_of
from unmask.editing.entailment import entailment_model, rest_of_the_sentence
from unmask.editing.fills import Fill, FillSearch, fixed
from unmask.editing.holes import NoLengthFits
from unmask.editing.lengths import Evidence
from unmask.editing.search import Calls, Question
from unmask.engine.engine import Engine
from unmask.engine.requests import Request
from unmask.errors import SettingsError, UnmaskError
from unmask.models.checkpoint import Checkpoint
from unmask.runs.results import Result
from unmask.settings.presets import split_preset
from unmask.settings.schema import CONSTRAINTS
from unmask.text.encoded_prompt import check_sees_ahead, check_unicode, closing_ids
from unmask.text.holes import Holes, find_phrase

MOST_VERSIONS, ROUNDS, LENGTHS_TRIED = 64, 3, 12
_CHARACTERS_AROUND = 250  # on each side of the span, which the model reads
_LONGEST_CONSTRAINED = 32  # tokens that a constraint may ask for, however short the span is
# These were chosen on ModernBERT and the default entailment model.
_LEAST_AGREEMENT, _AGREEMENT = 0.95, 150.0  # the second is the weight of its log in a score
_MOST_MISFIT, _MISFIT = 4.5, 0.5  # nats by which new words fit their sentence worse; their weight
_GOOD_FIT = -2.5  # a set phrase fits better still, which its rivals need not match
_RUNNER_UP = 0.5  # discounts the lead of the first choice, which is mostly the original word
_LONGER, _SHORTER = 1.5, 0.5  # taken off a score, times the log of the ratio to the span's length
_SAME_WORDS = 3.5  # taken off if it only adds words or only drops some, which the model finds easy


@dataclass(frozen=True, repr=False)
class Rewritten(Result):
    """The last frame's result: the best version, with all of them."""

    versions: list[Result] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"versions": [one.to_dict() for one in self.versions]}


def prepare_rewrite(
    engine: Engine,
    text: Any,
    start: Any,
    end: Any,
    n: Any = 4,
    prompt: Any = None,
    settings: Mapping[str, Any] | None = None,
) -> Request:
    """Builds the request of a rewrite, and refuses whatever can be refused without a forward."""
    check_sees_ahead(engine.checkpoint, "rewrite")
    if isinstance(text, str) and isinstance(start, str):
        if end is not None:
            raise UnmaskError("Give the words to rewrite or their start and end; n goes by name.")
        start, end = find_phrase(text, start)
    _check(text, start, end, n, prompt)
    settings, start, end = dict(settings or {}), int(start), int(end)
    if settings.get("pins"):
        raise SettingsError(
            "pins cannot be used in a rewrite; make the span leave those words out."
        )
    if core := text[start:end].strip():  # white space at the span's edges stays as it is
        start = text.index(core, start)
        end = start + len(core)
    before, span, after = text[:start], text[start:end], text[end:]
    prompt = prompt.strip() if prompt else None
    constraint = {name: settings[name] for name in CONSTRAINTS if settings.get(name) is not None}
    own = len(engine.checkpoint.tokenizer.encode(" " * before.endswith(" ") + span))
    if own > engine.checkpoint.context // 2:
        raise UnmaskError(
            f"The span is too long to rewrite: {own:,} tokens, for a context of "
            f"{engine.checkpoint.context:,}."
        )
    most = own * 3 // 2 + 4
    sizes = (
        range(1, max(most, _LONGEST_CONSTRAINED) + 1)
        if constraint
        else range(max(1, own // 4), most)
    )

    chats = engine.checkpoint.chats
    # A constraint says what is wanted, and an insertion has no meaning to keep.
    shows_original = (prompt and chats) or (span.strip() and not constraint)
    near, sentence = _near(before, after, engine.checkpoint), None
    if shows_original and not (prompt and chats):  # an instruction may change the meaning
        sentence = rest_of_the_sentence(*near)
        if not entailment_model(engine.model.placement.device).can_read(*[span.join(sentence)] * 2):
            raise UnmaskError("The span is too long to check its meaning; rewrite a shorter one.")

    def prepare(left: str, right: str, changed: Mapping[str, Any]) -> Request:
        asked = _showing(left, span, right, prompt, chats) if shows_original else None
        request = engine.prepare(asked, {**settings, **changed}, Holes([left, right], [sizes]))
        idle = ["No effect on a model that does not chat: prompt."] * bool(prompt and not chats)
        edit = {"kind": "rewrite", "n": int(n), "before": before, "span": span, "after": after}
        edit |= {"tokens": own, "constraint": constraint, "sentence": sentence}
        return replace(request, edit=edit, notices=request.notices + idle)

    if not constraint:
        return prepare(*near, {})
    pattern_of(split_preset(settings)[1])  # refuses them as they were given, before any is changed
    # A constraint describes the whole text if it can, as in an infill, and else the new words.
    try:
        if "json_schema" in constraint or len(text) <= engine.checkpoint.context:
            return prepare(before, after, {})
    except NoLengthFits:
        if "json_schema" in constraint:
            raise
    try:
        return prepare(*near, {"one_of": None, "regex": _between(*near, constraint)})
    except NoLengthFits:
        raise SettingsError(
            f"{next(iter(constraint))} can be met neither by the whole text nor by up to "
            f"{sizes[-1]} tokens in place of the span."
        ) from None


def _check(text: Any, start: Any, end: Any, n: Any, prompt: Any) -> None:
    if not isinstance(text, str):
        raise UnmaskError(f"The text to rewrite must be a string, not {type(text).__name__}.")
    check_unicode(text, "text to rewrite")
    for name, value in (("start", start), ("end", end), ("n", n)):
        if not isinstance(value, Integral) or isinstance(value, bool):
            raise UnmaskError(f"{name} must be a whole number, not {value!r:.60}.")
    if start > end:
        raise UnmaskError(f"The span starts at {start}, which is after its end at {end}.")
    if start < 0 or end > len(text):
        raise UnmaskError(
            f"The span from {start} to {end} lies outside the text, which has {len(text):,} "
            "characters."
        )
    if not text.strip():
        raise UnmaskError("The text to rewrite is empty.")
    if not 1 <= n <= MOST_VERSIONS:
        raise UnmaskError(f"n must be from 1 to {MOST_VERSIONS}, not {n}.")
    if not isinstance(prompt, str | None):
        raise UnmaskError('The prompt of a rewrite must be text, such as "more formal".')


def _near(before: str, after: str, checkpoint: Checkpoint) -> tuple[str, str]:
    """Cuts the text on each side to what is worth reading and fits, in whole words."""
    size = _CHARACTERS_AROUND
    while True:
        left = before if len(before) <= size else re.sub(r"^\S*\s+(?=\S)", "", before[-size:])
        right = after if len(after) <= size else re.sub(r"(?<=\S)\s+\S*$", "", after[:size])
        if size == 1 or len(checkpoint.tokenizer.encode(left + right)) <= checkpoint.context // 4:
            return left, right
        size //= 2


def _showing(left: str, span: str, right: str, prompt: str | None, chats: bool) -> str:
    """Writes a prompt that shows the original. Without it, any words that fit would do."""
    if not chats:
        return f"{left}{span}{right} In other words:\n"
    change = f'Change only the words "{span}"' if span.strip() else "Only add words to it"
    instruction = prompt or "keep the meaning."
    return f"Rewrite this text. {change}. Instruction: {instruction}\n\n{left}{span}{right}"


def _between(left: str, right: str, constraint: Mapping[str, Any]) -> str:
    """Builds the regex of a text whose middle meets the constraint."""

    def literal(text: str) -> str:
        return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text)

    if "one_of" in constraint:
        return f"{literal(left)}(?:{'|'.join(map(literal, constraint['one_of']))}){literal(right)}"
    parts = re.fullmatch(
        r"(?:\(\?([a-z]+)\))?\^?((?:\\.|[^\\])*?)\$?", constraint["regex"], re.DOTALL
    )
    flags, middle = parts.groups("") if parts else ("", constraint["regex"])
    return f"{literal(left)}(?{flags}:{middle}){literal(right)}"


def lengths_to_try(engine: Engine, request: Request) -> list[int]:
    ((least, most),) = request.encoded.ranges
    lengths = [*range(least, most + 1)]
    if request.pattern:
        lengths = [n for n in lengths if engine.is_possible(fixed(engine, request, (n,)))]
    picks = np.linspace(0, len(lengths) - 1, min(len(lengths), LENGTHS_TRIED)).round()
    return [lengths[int(i)] for i in picks]


def rows_for(versions: int) -> int:
    """Counts the rows of a round. Many repeat other rows' words, or change the meaning."""
    return versions + max(8, versions // 2)


def _bare(words: str) -> list[str]:
    return re.findall(r"\w+", words.lower())


def _are_other_words(span: str, words: str) -> bool:
    """Tells whether more than case and marks differ, with no new mark such as half a bracket."""
    return _bare(span) != _bare(words) and {*re.findall(r"[^\w ,'’-]", words)} <= {*span}


def _in_context(words: str, sentence: list[str], checkpoint: Checkpoint) -> list[Question]:
    """Builds two questions that hide every other token of the words and their two neighbours.

    They leave out the prompt, beside which the model favours any copy of the original.
    """
    tokenizer, (left, right) = checkpoint.tokenizer, sentence
    prefix = tokenizer.codec.prefix
    ids, before, after = tokenizer.encode_many([left + words + right, left.rstrip(), right])
    hidden = range(len(prefix), len(prefix) + len(ids))
    hidden = hidden[max(0, len(before) - 1) : len(ids) - len(after) + 1]
    ids = [*prefix, *ids, *closing_ids(checkpoint)]
    return [Question(ids, [*half]) for half in (hidden[::2], hidden[1::2]) if half]


class _Plan(NamedTuple):
    promise: float
    evidence: Evidence
    avoided: tuple[tuple[int, int], ...]  # a position in the hole, and a token that it may not take


class RewriteSearch(FillSearch):
    def run(self) -> Calls[None]:
        assert self.request.edit
        self._edit, self._rows = self.request.edit, 0
        self._versions: dict[str, Fill] = {}  # by their words
        # Likewise, what each adds to its score. -inf rules it out.
        self._merits = dict.fromkeys(["", " ".join(self._edit["span"].split())], -math.inf)
        count = rows_for(self._edit["n"])
        (evidence,) = yield from self.probe([lengths_to_try(self.engine, self.request)], count)
        plans = [plan for one in evidence.values() for plan in self._first_plans(one)]
        tried: set[Any] = set()
        for _ in range(ROUNDS):
            begun: dict[Fill, _Plan] = {}
            for plan in sorted(plans, key=lambda plan: -plan.promise):
                key = plan.evidence.length, frozenset(plan.avoided)
                if len(begun) < count and key not in tried:
                    tried.add(key)
                    if self.engine.is_possible(request := self._request(plan)):
                        begun[self.begin(request, [plan.evidence])] = plan
            if not begun:
                break
            yield from self.decode([*begun])
            yield from self._judge({self._words(fill) for fill in begun} - self._merits.keys())
            for fill, plan in begun.items():
                self._keep(fill)
                plans += self._plans_after(fill, plan)
            if len(self._versions) >= self._edit["n"]:
                break
        if self._versions:
            self.show(self._best()[0])

    def _first_plans(self, evidence: Evidence) -> Iterator[_Plan]:
        """Yields the model's own choice, then each runner-up at the position it is surest of."""
        assert evidence.inside
        position = int(evidence.inside.log_probs[:, 0].argmax())
        ids, log_probs = evidence.inside.ids[position], evidence.inside.log_probs[position]
        promise = evidence.promise - self._distance(evidence.length)
        # A constraint may rule out all of these tokens, which would make every row the same.
        for rank in range(1 if self.request.pattern else len(ids)):
            loss = _RUNNER_UP * (log_probs[0] - log_probs[rank]) / math.sqrt(evidence.length)
            yield _Plan(promise - loss, evidence, tuple((position, int(i)) for i in ids[:rank]))

    def _plans_after(self, fill: Fill, plan: _Plan) -> Iterator[_Plan]:
        """Yields plans that each ban one of this row's tokens. The least sure promise most."""
        ((start, stop),), canvas = fill.request.encoded.holes, fill.row.canvas
        for position in canvas.commitments(slice(start, stop)).tolist():
            avoided = (*plan.avoided, (position - start, int(canvas.answer[position])))
            yield _Plan(plan.promise - canvas.own_probs[position], plan.evidence, avoided)

    def _distance(self, length: int) -> float:
        growth = math.log(length / max(1, self._edit["tokens"]))
        return max(_LONGER * growth, -_SHORTER * growth)

    def _request(self, plan: _Plan) -> Request:
        request = fixed(self.engine, self.request, (plan.evidence.length,))
        encoded, self._rows = request.encoded, self._rows + 1
        avoided = [(encoded.holes[0][0] + position, [token]) for position, token in plan.avoided]
        settings = request.settings.model_copy(
            update={"seed": (request.settings.seed or 0) + self._rows}
        )
        encoded = replace(encoded, avoided=encoded.avoided + avoided)
        return replace(request, encoded=encoded, settings=settings)

    def _words(self, fill: Fill) -> str:
        """Gives a finished row's words, or "" if they are unusable."""
        text = fill.holes[0]["text"].strip()
        is_broken = "\ufffd" in text  # it holds part of a character
        starts_again = "\n" in text and "\n" not in self._edit["span"]  # as the prompt does
        return "" if is_broken or starts_again else " ".join(text.split())

    def _keep(self, fill: Fill) -> None:
        """Scores a finished row, and keeps it if it is the best with its words."""
        (hole,), words = fill.holes, self._words(fill)
        if self._edit["span"] and not self.request.pattern:
            hole["text"] = hole["text"].strip()  # the text has its own space around the span
        change = self._merits[words] - self._distance(fill.evidence[0].length)
        hole["score"] = round(hole["score"] + change, 4)
        if fill.score > (self._versions[words].score if words in self._versions else -math.inf):
            self._versions[words] = fill

    def _judge(self, drafts: set[str]) -> Calls[None]:
        """Scores how well each draft says the same in another way, and how well it fits."""
        span, sentence = self._edit["span"], self._edit["sentence"]
        self._merits |= dict.fromkeys(drafts, -math.inf if sentence else 0.0)
        if not sentence:
            return
        others = sorted(one for one in drafts if _are_other_words(span, one))
        model = entailment_model(self.engine.model.placement.device)
        found = model.agreement(span.join(sentence), [one.join(sentence) for one in others])
        agreed = {one: p for one, p in zip(others, found, strict=True) if p >= _LEAST_AGREEMENT}
        asked = {one: _in_context(one, sentence, self.checkpoint) for one in (span, *agreed)}
        answers = iter((yield from self.ask(chain(*asked.values()) if agreed else [], 1)))
        fits = {
            one: sum(float(scores.targets.sum()) for scores in islice(answers, len(questions)))
            for one, questions in asked.items()
        }
        for words, agreement in agreed.items():
            if (misfit := max(0.0, min(fits[span], _GOOD_FIT) - fits[words])) <= _MOST_MISFIT:
                old, new = {*_bare(span)}, {*_bare(words)}
                cost = _MISFIT * misfit + _SAME_WORDS * (old <= new or new <= old)
                self._merits[words] = _AGREEMENT * math.log(agreement) - cost

    def _best(self) -> list[Fill]:
        return sorted(self._versions.values(), key=lambda fill: -fill.score)[: self._edit["n"]]

    def result(self, step: Step, seconds: float, guidance_seconds: float) -> Result:
        edit, notices = self._edit, [*self.request.notices]
        if not step.done:
            notices.append("Time ran out, so there may be fewer versions than were asked for.")
        elif not self._versions:
            kind = " that keep its meaning" * bool(edit["sentence"])
            notices.append(f"The model found no other words for this span{kind}.")
        settings = self.request.settings.model_dump() | dict.fromkeys(CONSTRAINTS)
        shared: dict[str, Any] = {"settings": settings | edit["constraint"], "notices": notices}
        versions = [
            replace(
                self.result_of(fill, seconds, guidance_seconds),
                text=edit["before"] + fill.holes[0]["text"] + edit["after"],
                **shared,
            )
            for fill in self._best()
        ]
        original = edit["before"] + edit["span"] + edit["after"]
        best = versions[0] if versions else self.without_tokens(original, step, seconds)
        shared["finish_reason"] = best.finish_reason if step.done else "time"
        return Rewritten(**vars(best) | shared, versions=versions)
