"""What a run gives back. Plain data, so it can be pickled or written as JSON."""

from dataclasses import dataclass, field
from typing import Any

from decoding.steps import Step
from unmask.tools.calls import ToolCall


@dataclass(frozen=True, repr=False)
class Result:
    """An answer, what it cost, and the settings that replay it."""

    text: str  # up to the first ending; for infilling, the whole text
    token_ids: list[int]
    forwards: int
    seconds: float
    finish_reason: str  # "ending", "length", "stop", or on a server "time"
    settings: dict[str, Any]  # complete, so they replay the run
    tokens: int  # generated tokens, up to and including the first ending
    guidance_seconds: float
    reasoning: str  # what a reasoning model wrote before its answer
    notices: list[str] = field(default_factory=list)  # such as of settings that had no effect
    tokens_read: int = 0  # by the model, over all of its calls
    # For each of `token_ids`, before temperature and guidance by n-grams. None for given text.
    logprobs: list[float | None] = field(default_factory=list)
    # For each hole of an infill: its "length" and "text", and other fills as "alternatives".
    holes: list[dict[str, Any]] = field(default_factory=list)
    tool_calls: list[ToolCall] = field(default_factory=list)
    tokens_cached: int = 0  # of the prompt, which the model had read for an earlier request
    prompt_ids: list[int] = field(default_factory=list)  # all that stands before the answer
    # For each of `token_ids`: the step from 1 that last committed it, and the log-probability with
    # which it was drawn there. None for given text.
    commit_steps: list[int | None] = field(default_factory=list)
    sampling_logprobs: list[float | None] = field(default_factory=list)
    # `token_ids` and `commit_steps`, on to the end of the last block that was decoded.
    canvas_ids: list[int] = field(default_factory=list)
    canvas_steps: list[int | None] = field(default_factory=list)

    def __repr__(self) -> str:
        calls = "".join(f" {call!r:.300}\n" for call in self.tool_calls)
        return (
            f"<Result {_short(self.text)}\n{calls} {self.tokens} tokens in {self.forwards} "
            f"forwards and {self.seconds:.2f} s, finish_reason={self.finish_reason!r}, "
            f"seed={self.settings.get('seed')}>"
        )

    @property
    def tokens_per_second(self) -> float:
        return self.tokens / self.seconds if self.seconds else 0.0

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"tool_calls": [dict(vars(call)) for call in self.tool_calls]}


@dataclass(frozen=True, repr=False)
class Frame(Step):
    """The answer after one forward. The last frame of a run holds the result."""

    text: str  # the tokens committed so far
    pieces: list[str | None]  # each position's text; None for a mask
    result: Result | None

    def __repr__(self) -> str:
        canvas = "".join("░" if piece is None else piece for piece in self.pieces)
        return f"<Frame {self._summary()}: {_short(canvas)}>"


def _short(text: str) -> str:
    return repr(text if len(text) <= 300 else f"{text[:299]}…")
