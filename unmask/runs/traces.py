"""A saved run, or two compared: the JSON that the page and `unmask replay` open."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from scorers.files import written_whole
from unmask.errors import UnmaskError
from unmask.files.small import read_json
from unmask.settings.schema import AS_VERSION_1, Settings

FORMAT, VERSION = "unmask-trace", 2
STAMP = {"format": FORMAT, "version": VERSION}

Index = Annotated[int, Field(ge=0, le=2**32)]
Share = Annotated[float, Field(ge=0, le=1.001)]
Seconds = Annotated[float, Field(ge=0)]


class _Part(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, str_max_length=2**24)


class Message(_Part):
    role: Literal["system", "user", "assistant"]
    content: str


class TracePrediction(_Part):
    position: Index
    token_id: Index
    confidence: Share
    overruled: bool
    constrained: bool = False
    # id, text, probability, n-gram term, penalty
    candidates: Annotated[list[tuple[Index, str, Share, float, float]], Field(max_length=64)]


class TraceStep(_Part):
    changed: list[tuple[Index, str | None]]  # position, its new text
    end: Index  # the first ending's position, or the length
    committed: list[Index]
    reopened: list[Index]
    edited: list[Index] = []
    forced: list[Index]
    threshold: Share | None
    predictions: list[TracePrediction]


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


class TraceRun(_Part):
    label: str
    model: str
    tokenizer: str | None
    adapter: str | None = None
    quantize: str | None = None
    default_preset: str
    chats: bool
    scorers: list[str]
    messages: list[Message]
    infill: str | None
    settings: Settings
    pieces: list[str | None]  # before the first step; None for a mask
    steps: list[TraceStep]
    result: TraceResult | None  # None if the run was stopped

    @field_validator("settings", mode="before")
    @classmethod
    def _as_they_were(cls, settings: Any) -> Any:
        return AS_VERSION_1 | settings if isinstance(settings, dict) else settings

    @model_validator(mode="after")
    def _within_the_canvas(self) -> Self:
        for step in self.steps:
            named = [
                *step.committed,
                *step.reopened,
                *step.edited,
                *step.forced,
                *dict(step.changed),
            ]
            named += [prediction.position for prediction in step.predictions]
            if max(named, default=-1) >= len(self.pieces) or step.end > len(self.pieces):
                raise ValueError("a step names a position outside the canvas")
        return self


class Trace(_Part):
    runs: list[TraceRun] = Field(min_length=1, max_length=2)


class Recorder:
    """Turns plain frames into steps that hold only what changed."""

    def __init__(self, header: Mapping[str, Any]) -> None:
        self.run: dict[str, Any] = {**header, "steps": [], "result": None}
        self._pieces = header["pieces"]

    def add(self, frame: Mapping[str, Any]) -> dict[str, Any]:
        before, self._pieces = self._pieces, frame["pieces"]
        step = {
            "changed": [[i, piece] for i, piece in enumerate(self._pieces) if piece != before[i]],
            **{
                key: frame[key]
                for key in ("end", "committed", "reopened", "edited", "forced", "threshold")
            },
            "predictions": [*map(_compact, frame["predictions"])],
        }
        self.run["steps"].append(step)
        if frame["result"]:
            self.run["result"] = {key: frame["result"][key] for key in TraceResult.model_fields}
        return step


def _compact(prediction: Mapping[str, Any]) -> dict[str, Any]:
    def short(number: float) -> float:
        return float(f"{number:.4g}")

    candidates = [
        [c["token_id"], c["text"], *(short(c[k]) for k in ("probability", "ngram_term", "penalty"))]
        for c in prediction["candidates"]
    ]
    return {**prediction, "confidence": short(prediction["confidence"]), "candidates": candidates}


def dumps(runs: Sequence[Mapping[str, Any]]) -> str:
    return json.dumps({**STAMP, "runs": runs}, separators=(",", ":"))


def write(runs: list[dict[str, Any]], path: Path) -> None:
    with written_whole(path) as file:
        file.write(dumps(runs).encode())


def read(path: Path, name: str | None = None) -> list[dict[str, Any]]:
    """Its runs, with every value of the type and range that a viewer expects."""
    name = name or str(path)
    return runs_of(read_json(path, name), name)


def runs_of(content: Any, name: str) -> list[dict[str, Any]]:
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise UnmaskError(f"{name} is not an unmask trace.")
    if content.get("version") not in (1, VERSION):
        version = content.get("version")
        raise UnmaskError(f"{name} has trace version {version!r:.20}; it needs a newer unmask.")
    try:
        return Trace.model_validate(content).model_dump()["runs"]
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"]))[:100]
        raise UnmaskError(f"The trace {name} is damaged at {where}: {fault['msg']}.") from None
