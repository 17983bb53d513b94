"""Trials that show whether a model was loaded correctly, and whether each feature runs on it."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from unmask.engine.engine import Engine
from unmask.engine.requests import Request
from unmask.errors import UnmaskError
from unmask.runs.results import Result

# A question, the same as text to continue, and what the answer must hold.
QUESTIONS = [
    ("What is the capital of France?", "The capital of France is", "paris"),
    ("Which day comes after Monday?", "Saturday, Sunday, Monday,", "tuesday"),
    ("Count from 2 to 7.", "Count to ten: 1, 2, 3, 4,", "5"),
]
_TIMED_SECONDS = 20
_SCHEMA = {
    "type": "object",
    "properties": {"city": {"enum": ["Paris", "Oslo"]}, "capital": {"type": "boolean"}},
    "required": ["city", "capital"],
    "additionalProperties": False,
}


class Attempt(NamedTuple):
    prompt: str
    outcome: Result | UnmaskError
    right: bool


class Trial(NamedTuple):
    passed: bool | None  # None if the model does not have the feature
    detail: str


def _question(engine: Engine, number: int, settings: Mapping[str, Any]) -> Request:
    checkpoint = engine.checkpoint
    length = 256 if checkpoint.family.reasoning_tokens else 64 if checkpoint.chats else 8
    prompt = QUESTIONS[number][0 if checkpoint.chats else 1]
    return engine.prepare(prompt, {"length": length, "seed": 0, **settings})


def _is_right(result: Result, number: int) -> bool:
    return QUESTIONS[number][2] in (result.reasoning + result.text).lower()


def attempts(engine: Engine, settings: Mapping[str, Any]) -> Iterator[Attempt]:
    for number, (question, opening, _) in enumerate(QUESTIONS):
        prompt = question if engine.checkpoint.chats else opening
        try:
            (result,) = engine.finish([_question(engine, number, settings)])
        except UnmaskError as error:
            yield Attempt(prompt, error, False)
        else:
            yield Attempt(prompt, result, _is_right(result, number))


def self_test(engine: Engine) -> None:
    """One whole answer must be right and, from a chat model, must end."""
    for prompt, outcome, right in attempts(engine, {"preset": "llada", "steps": 32}):  # noqa: B007
        said = outcome.text if isinstance(outcome, Result) else str(outcome)
        ended = isinstance(outcome, Result) and outcome.finish_reason == "ending"
        if right and (ended or not engine.checkpoint.chats):
            return
    raise UnmaskError(
        f"{engine.checkpoint.name} failed its self-test: to {prompt!r} it says {said!r:.100}."
    )


def copies_a_word(engine: Engine) -> bool:
    """As any working model can, however poorly it writes."""
    text = "".join(f" The quick brown fox jumps{x} the lazy dog." for x in (" over", "[MASK]"))
    (frame,) = engine.frames(engine.prepare(None, {"preset": "llada"}, infill=text))
    word = engine.checkpoint.tokenizer.encode(" over")[0]
    return word in [one.token_id for one in frame.predictions[0].candidates]


def _try_growth(engine: Engine) -> Trial:
    """The answer may not end within its first length, so it has to grow."""
    if not engine.checkpoint.vocabulary.ending_ids:
        return Trial(None, "this model has no ending token")
    first = max(8, engine.abilities.traits.block or 0)
    settings = {"length": first, "max_length": first + 64, "min_tokens": first + 1}
    (result,) = engine.finish([_question(engine, 2, settings)])
    tokens = len(result.token_ids)
    return Trial(tokens > first, f"from {first} to {tokens} tokens: {result.text!r:.60}")


def _try_a_hole(engine: Engine) -> Trial:
    if not engine.abilities.traits.sees_ahead:
        return Trial(None, "this model cannot see the text after a hole")
    before, after = "The capital of France is ", ", a large city."
    (result,) = engine.finish(
        [engine.prepare(None, {"seed": 0}, infill=f"{before}[MASK*1-3]{after}")]
    )
    kept = result.text.startswith(before) and result.text.endswith(after)
    return Trial(kept and result.text != before + after, f"{result.text!r:.80}")


def _try_json(engine: Engine) -> Trial:
    (result,) = engine.finish([_question(engine, 0, {"json_schema": _SCHEMA, "length": 64})])
    try:
        valid = sorted(json.loads(result.text)) == ["capital", "city"]
    except (ValueError, TypeError):
        valid = False
    return Trial(valid, f"{result.text!r:.80}")


def _try_a_batch(engine: Engine) -> Trial:
    """Rounding may change an answer in a batch, but should not make a right one wrong."""
    requests = [_question(engine, number, {}) for number in range(len(QUESTIONS))]
    alone = [result for request in requests for result in engine.finish([request])]
    pairs = [*zip(alone, engine.finish(requests), strict=True)]
    same = sum(one.token_ids == other.token_ids for one, other in pairs)
    spoiled = any(
        _is_right(one, i) and not _is_right(other, i) for i, (one, other) in enumerate(pairs)
    )
    return Trial(not spoiled, f"{same} of {len(pairs)} answers are the same as when run alone")


FEATURES: dict[str, Callable[[Engine], Trial]] = {
    "growth": _try_growth,
    "a hole": _try_a_hole,
    "JSON": _try_json,
    "a batch": _try_a_batch,
}


def time_default_requests(engine: Engine, rows: int) -> tuple[list[Result], float]:
    """Runs default requests together, and returns their results and the seconds for all."""
    requests = [_question(engine, row % len(QUESTIONS), {"seed": row}) for row in range(rows)]
    started = time.monotonic()
    outputs = [*engine.outputs(requests, deadline=started + _TIMED_SECONDS)]
    return [one.finished() for one in outputs if one.is_last], time.monotonic() - started
