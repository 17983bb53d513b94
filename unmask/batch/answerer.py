"""Answers samples, each with its own failure."""

import json
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import groupby
from typing import Any, Protocol

from unmask.batch.fingerprints import code_stamp, loaded_identity
from unmask.batch.functions import Function, output_of
from unmask.batch.prompts import Entry
from unmask.engine.engine import Engine
from unmask.engine.requests import Request
from unmask.engine.task import Output
from unmask.errors import UnmaskError, failure_in
from unmask.files.stamps import digest
from unmask.models.checkpoint import Checkpoint
from unmask.settings import parts
from unmask.settings.schema import Settings

Answer = dict[str, Any]  # a result's fields and its fingerprint as "recipe", or "error"
_ORDERED = "json_schema", "tools"


@dataclass(frozen=True)
class Sample:
    entry: Entry
    key: str
    settings: Mapping[str, Any]
    labels: Mapping[str, Any] = field(default_factory=dict)  # more fields for its line in the log
    model: str = ""  # in a study of several, the one that answers. Empty for the main one
    function: Function | None = None  # that answers in the engine's place


Answered = tuple[Sample, Answer]


class Answering(Protocol):
    """Answers samples in this process, or on workers."""

    def identity(self) -> list[Any]: ...

    def still_true(self, stored: Sequence[Answered]) -> list[bool]: ...

    def answers(self, samples: Sequence[Sample], batch_size: int) -> Iterator[Answered]: ...


class Answerer:
    def __init__(
        self,
        engine: Engine,
        measure: Callable[[Entry, Answer, Checkpoint], Any] | None = None,
        others: Mapping[str, Engine] | None = None,
    ) -> None:
        """Creates an answerer. `others` are the engines that samples name as their `model`."""
        self._engines, self._measure = {"": engine, **(others or {})}, measure
        self._code_stamp = cache(code_stamp)  # once, before a function has changed its own state

    def identity(self) -> list[Any]:
        """Describes the main model. Another model's identity is part of its samples' keys."""
        return loaded_identity(self._engines[""])

    def still_true(self, stored: Sequence[Answered]) -> list[bool]:
        """Tells whether each sample would get its stored answer again."""
        return [self._still_true(sample, answer) for sample, answer in stored]

    def _still_true(self, sample: Sample, answer: Answer) -> bool:
        if sample.function:
            return True  # its key covers the function's code
        try:
            request = self.request(sample)
        except UnmaskError:
            return False
        now = request.settings.model_dump()
        then = Settings().model_dump() | dict(answer.get("settings") or {})
        if sample.settings.get("seed") is None:
            now["seed"] = then["seed"]
        # The order of a schema's keys is that of the answer's.
        if now != then or any(json.dumps(now[k]) != json.dumps(then[k]) for k in _ORDERED):
            return False
        if "weights" in answer:
            return bool(answer.get("recipe") == self._recipe(request))
        # Older lines cannot vouch for the user's code, and version 1 closed a last assistant turn.
        continued = (sample.entry.messages or [{}])[-1].get("role") == "assistant"
        return not self._users_code(request) and not (continued and "recipe" not in answer)

    def _recipe(self, request: Request) -> str:
        """Hashes what an answer depends on, beside its settings and what is loaded."""
        return digest([request.encoded.before, request.encoded.after, self._users_code(request)])

    def _users_code(self, request: Request) -> list[str]:
        chosen = parts.chosen(request.settings.model_dump())
        return [self._code_stamp(part.function) for part in chosen if not part.ours]

    def answers(self, samples: Sequence[Sample], batch_size: int) -> Iterator[Answered]:
        """Yields each sample with its answer, in order. A row's failure is its own."""
        for (model, function), group in groupby(samples, lambda one: (one.model, one.function)):
            engine = self._engines[model]
            if not function:
                yield from self._run(engine, [*group], batch_size)
                continue
            for sample in group:
                output = output_of(function, sample.entry, sample.settings, engine)
                yield sample, self._answer(sample, output, {"recipe": ""})

    def _run(self, engine: Engine, samples: list[Sample], batch_size: int) -> Iterator[Answered]:
        waiting = deque[Answered]()  # each with its recipe or its error

        def requests() -> Iterator[Request]:
            for sample in samples:
                try:
                    request = self.request(sample)
                    waiting.append((sample, {"recipe": self._recipe(request)}))
                except Exception as error:
                    waiting.append((sample, _failure(sample, error)))
                else:
                    yield request

        for output in engine.run(requests(), batch_size):
            while "error" in waiting[0][1]:
                yield waiting.popleft()
            sample, recipe = waiting.popleft()
            yield sample, self._answer(sample, output, recipe)
        yield from waiting

    def _answer(self, sample: Sample, output: Output, recipe: Answer) -> Answer:
        try:
            answer = output.finished().to_dict() | recipe
            if self._measure:
                checkpoint = self._engines[sample.model].checkpoint
                answer["measures"] = self._measure(sample.entry, answer, checkpoint)
        except Exception as error:
            return _failure(sample, error)
        return answer

    def request(self, sample: Sample) -> Request:
        entry = sample.entry
        if entry.error:
            raise UnmaskError(entry.error)
        engine, infill = self._engines[sample.model], entry.fields.get("infill") or None
        # No entry of a study may seem cheaper because an earlier one has read its prompts.
        scope = str(sample.labels or "")
        return replace(engine.prepare(entry.messages, sample.settings, infill), cache_scope=scope)


def _failure(sample: Sample, error: Exception) -> Answer:
    cause = error if isinstance(error, UnmaskError) else f"The row {failure_in(error)}."
    return {"error": sample.entry.error or f"{sample.entry.where}: {cause}"}
