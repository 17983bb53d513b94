"""A saved run, or several that are compared or branch from each other: the JSON of a trace."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    ValidationError,
    field_validator,
    model_validator,
)

from scorers.files import written_whole
from unmask.errors import UnmaskError
from unmask.files.small import read_json
from unmask.runs.recorder import pieces_after
from unmask.settings.saved import as_they_ran
from unmask.settings.schema import MOST_TOKENS, Settings
from unmask.text.messages import as_messages

FORMAT, VERSION = "unmask-trace", 4
MOST_RUNS = 32
STAMP = {"format": FORMAT, "version": VERSION}

Index = Annotated[int, Field(ge=0, le=2**32)]
Share = Annotated[float, Field(ge=0, le=1.001)]
Seconds = Annotated[float, Field(ge=0)]


class _Part(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, str_max_length=2**24)


class TracePrediction(_Part):
    position: Index
    token_id: Index
    confidence: Share
    overruled: bool
    constrained: bool = False
    # id, text, probability, n-gram term, penalty
    candidates: Annotated[
        list[tuple[Index, str, Share, float, float]], Field(min_length=1, max_length=64)
    ]


class TraceProgress(_Part):
    """What a branch needs; see decoding/progress.py."""

    written: list[
        tuple[Index, Index, Share, Share, Index, Share] | tuple[Index, Index, Share, Share]
    ]
    whole: bool
    pinned: list[Index]
    tick: Annotated[list[Index], Field(min_length=5, max_length=5)] | None
    tentative: bool
    memory: dict[str, list[Index]]
    rng: Annotated[str, Field(pattern=r"^[0-9a-f]{1,32} [01] [0-9a-f]{1,8}$")]
    hole_lengths: list[Index] = []  # where holes find their own length
    retyped: list[tuple[str, str]] = []  # for each of those, the given characters that it spells


class TraceStep(_Part):
    number: Index | None = None  # from 1; earlier releases did not count
    inserted: tuple[Index, Annotated[int, Field(ge=1, le=MOST_TOKENS)]] | None = None  # at, count
    length: Annotated[int, Field(ge=0, le=MOST_TOKENS)] | None = None  # if it has changed
    changed: list[tuple[Index, str | None]]  # position, its new text
    end: Index  # the first ending's position, or the length
    committed: list[Index]
    reopened: list[Index]
    edited: list[Index] = []
    forced: list[Index]
    threshold: Share | None
    predictions: list[TracePrediction]
    progress: TraceProgress | None = None


class TraceFill(_Part):
    length: Index
    text: str
    score: float | None = None


class TraceHole(TraceFill):
    alternatives: list[TraceFill] = []


class TraceCall(_Part):
    name: str
    arguments: dict[str, JsonValue]


class TraceBranch(_Part):
    step: Index  # how many of the steps are the parent's
    pins: dict[str, str | Index]
    reopen: list[Index]


class TraceResult(_Part):
    text: str
    token_ids: list[Index]
    forwards: Index
    seconds: Seconds
    finish_reason: Literal["ending", "length", "stop", "time"]
    tokens: Index
    guidance_seconds: Seconds
    reasoning: str
    notices: list[str] = []
    logprobs: list[float | None] = []
    tokens_read: Annotated[int, Field(ge=0)] = 0
    tokens_cached: Index = 0
    holes: list[TraceHole] = []
    tool_calls: list[TraceCall] = []
    prompt_ids: list[Index] = []
    commit_steps: list[Index | None] = []
    sampling_logprobs: list[float | None] = []
    canvas_ids: list[Index] = []
    canvas_steps: list[Index | None] = []


class TraceRun(_Part):
    label: str
    model: str
    tokenizer: str | None
    adapter: str | None = None
    quantize: str | None = None
    default_preset: str
    chats: bool
    scorers: list[str]
    messages: list[dict[str, JsonValue]]
    prompt_ids: list[Index] = []  # if the prompt was given as ids, which `messages` spell
    infill: str | None
    settings: Settings
    pieces: list[str | None]  # before the first step; None for a mask
    steps: list[TraceStep]
    result: TraceResult | None  # None if the run was stopped
    branch: TraceBranch | None = None
    parent: Index | None = None  # among the trace's runs
    form: dict[str, JsonValue] | None = None  # how the page's controls stood

    @field_validator("messages")
    @classmethod
    def _as_a_chat(cls, messages: Any) -> Any:
        return messages and as_messages(messages)

    @field_validator("settings", mode="before")
    @classmethod
    def _as_they_were(cls, settings: Any) -> Any:
        return as_they_ran(settings) if isinstance(settings, dict) else settings

    @model_validator(mode="after")
    def _within_the_canvas(self) -> Self:
        length = len(self.pieces)
        for step in self.steps:
            length = length if step.length is None else step.length
            named = [
                *step.committed,
                *step.reopened,
                *step.edited,
                *step.forced,
                *dict(step.changed),
            ]
            named += [prediction.position for prediction in step.predictions]
            if max(named, default=-1) >= length or step.end > length:
                raise ValueError("a step names a position outside the canvas")
        return self


class Trace(_Part):
    runs: list[TraceRun] = Field(min_length=1, max_length=MOST_RUNS)

    @model_validator(mode="after")
    def _parents_come_first(self) -> Self:
        if any(run.parent is not None and run.parent >= i for i, run in enumerate(self.runs)):
            raise ValueError("a run's parent must come before it")
        return self

    @model_validator(mode="after")
    def _no_step_is_missing(self) -> Self:
        for run in self.runs:
            is_counted = all(step.number in (None, i) for i, step in enumerate(run.steps, 1))
            finished = run.result if run.result and run.result.finish_reason != "time" else None
            pieces = pieces_after(run.pieces, [*map(vars, run.steps)])
            if not is_counted or (finished and None in pieces[: len(finished.token_ids)]):
                raise ValueError("a step is missing")
        return self


def dumps(runs: Sequence[Mapping[str, Any]]) -> str:
    return json.dumps({**STAMP, "runs": runs}, separators=(",", ":"))


def write(runs: list[dict[str, Any]], path: Path) -> None:
    with written_whole(path) as file:
        file.write(dumps(runs).encode())


def read(path: Path, name: str | None = None) -> list[dict[str, Any]]:
    """Reads a trace's runs, with every value of the type and range that a viewer expects."""
    name = name or str(path)
    return runs_of(read_json(path, name), name)


def runs_of(content: Any, name: str) -> list[dict[str, Any]]:
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise UnmaskError(f"{name} is not an unmask trace.")
    version = content.get("version")
    if type(version) is not int or version < 1:
        raise UnmaskError(f"{name} has no version number, so it is damaged or not a trace.")
    if version > VERSION:
        raise UnmaskError(f"{name} has trace version {version!r:.20}; it needs a newer unmask.")
    return _validated(Trace, content, f"The trace {name}")["runs"]


def checked_run(run: Any) -> dict[str, Any]:
    """Validates one run of a trace, of any version."""
    return _validated(TraceRun, run, "The run")


def _validated(model: type[BaseModel], content: Any, title: str) -> dict[str, Any]:
    try:
        return model.model_validate(content).model_dump()
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"]))[:100] or "its top"
        raise UnmaskError(f"{title} is damaged at {where}: {fault['msg'].rstrip('.')}.") from None
