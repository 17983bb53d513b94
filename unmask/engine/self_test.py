"""Questions with known answers, which tell a model that is loaded wrongly."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from unmask.engine.engine import Engine
from unmask.errors import UnmaskError
from unmask.runs.results import Result

# A question, the same as text to continue, and what the answer must hold.
QUESTIONS = [
    ("What is the capital of France?", "The capital of France is", "paris"),
    ("Which day comes after Monday?", "Saturday, Sunday, Monday,", "tuesday"),
    ("Count from 2 to 7.", "Count to ten: 1, 2, 3, 4,", "5"),
]


class Attempt(NamedTuple):
    prompt: str
    outcome: Result | UnmaskError
    right: bool


def attempts(engine: Engine, settings: Mapping[str, Any]) -> Iterator[Attempt]:
    checkpoint = engine.checkpoint
    length = 256 if checkpoint.family.reasoning_tokens else 64 if checkpoint.chats else 8
    for question, opening, expected in QUESTIONS:
        prompt = question if checkpoint.chats else opening
        try:
            request = engine.prepare(prompt, {"length": length, "seed": 0, **settings})
            (result,) = engine.finish([request])
        except UnmaskError as error:
            yield Attempt(prompt, error, False)
        else:
            yield Attempt(prompt, result, expected in (result.reasoning + result.text).lower())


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
