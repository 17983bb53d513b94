"""Answers tasks, each with its own failure."""

import json
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import groupby
from typing import Any, Protocol

from unmask.batch.fingerprints import code_stamp, loaded_identity
from unmask.batch.prompts import Entry
from unmask.engine.engine import Engine
from unmask.engine.requests import Request
from unmask.engine.task import Output
from unmask.errors import UnmaskError, failure_in
from unmask.files.stamps import digest
from unmask.settings import parts
from unmask.settings.schema import Settings

Answer = dict[str, Any]  # a result's fields and its fingerprint as "recipe", or "error"
_ORDERED = "json_schema", "tools"


@dataclass(frozen=True)
class Task:
    entry: Entry
    key: str
    settings: Mapping[str, Any]
    labels: Mapping[str, Any] = field(default_factory=dict)  # more fields for its line in the log
    model: str = ""  # in a study of several, the one that answers. Empty for the main one


class Answering(Protocol):
    """Answers tasks in this process, or on workers."""

    def identity(self) -> list[Any]: ...

    def still_true(self, stored: Sequence[tuple[Task, Answer]]) -> list[bool]: ...

    def answers(self, tasks: Sequence[Task], batch_size: int) -> Iterator[tuple[Task, Answer]]: ...


class Answerer:
    def __init__(
        self, engine: Engine, measure: Callable[[Entry, Answer], Any] | None = None
    ) -> None:
        self._engine, self._measure = engine, measure
        self._code_stamp = cache(code_stamp)  # once, before a function has changed its own state

    def identity(self) -> list[Any]:
        return loaded_identity(self._engine)

    def still_true(self, stored: Sequence[tuple[Task, Answer]]) -> list[bool]:
        """Tells whether each task would get its stored answer again."""
        return [self._still_true(task, answer) for task, answer in stored]

    def _still_true(self, task: Task, answer: Answer) -> bool:
        try:
            request = self._request(task)
        except UnmaskError:
            return False
        now = request.settings.model_dump()
        then = Settings().model_dump() | dict(answer.get("settings") or {})
        if task.settings.get("seed") is None:
            now["seed"] = then["seed"]
        # The order of a schema's keys is that of the answer's.
        if now != then or any(json.dumps(now[k]) != json.dumps(then[k]) for k in _ORDERED):
            return False
        if "weights" in answer:
            return bool(answer.get("recipe") == self._recipe(request))
        # Older lines cannot vouch for the user's code, and version 1 closed a last assistant turn.
        continued = (task.entry.messages or [{}])[-1].get("role") == "assistant"
        return not self._users_code(request) and not (continued and "recipe" not in answer)

    def _recipe(self, request: Request) -> str:
        """Hashes what an answer depends on, beside its settings and what is loaded."""
        return digest([request.encoded.before, request.encoded.after, self._users_code(request)])

    def _users_code(self, request: Request) -> list[str]:
        chosen = parts.chosen(request.settings.model_dump())
        return [self._code_stamp(part.function) for part in chosen if not part.ours]

    def answers(self, tasks: Sequence[Task], batch_size: int) -> Iterator[tuple[Task, Answer]]:
        """Yields each task with its answer, in order. A row's failure is its own."""
        waiting = deque[tuple[Task, Answer]]()  # each with its recipe or its error

        def requests() -> Iterator[Request]:
            for task in tasks:
                try:
                    request = self._request(task)
                    waiting.append((task, {"recipe": self._recipe(request)}))
                except Exception as error:
                    waiting.append((task, _failure(task, error)))
                else:
                    yield request

        for output in self._engine.run(requests(), batch_size):
            while "error" in waiting[0][1]:
                yield waiting.popleft()
            task, recipe = waiting.popleft()
            yield task, self._answer(task, output, recipe)
        yield from waiting

    def answer(self, tasks: Sequence[Task]) -> list[Answer]:
        """Answers them in one batch."""
        return [answer for _, answer in self.answers(tasks, len(tasks))]

    def _answer(self, task: Task, output: Output, recipe: Answer) -> Answer:
        try:
            answer = output.finished().to_dict() | recipe
            if self._measure:
                answer["measures"] = self._measure(task.entry, answer)
        except Exception as error:
            return _failure(task, error)
        return answer

    def _request(self, task: Task) -> Request:
        entry = task.entry
        if entry.error:
            raise UnmaskError(entry.error)
        return self._engine.prepare(
            entry.messages, task.settings, entry.fields.get("infill") or None
        )


class ByModel:
    """Hands each task to the answerer of its model."""

    def __init__(self, answerers: Mapping[str, Answerer]) -> None:
        self._answerers = answerers

    def identity(self) -> list[Any]:
        """Gives the main model's. Another model's is part of its tasks' keys."""
        return self._answerers[""].identity()

    def still_true(self, stored: Sequence[tuple[Task, Answer]]) -> list[bool]:
        return [self._answerers[one[0].model].still_true([one])[0] for one in stored]

    def answers(self, tasks: Sequence[Task], batch_size: int) -> Iterator[tuple[Task, Answer]]:
        for model, group in groupby(tasks, lambda task: task.model):
            yield from self._answerers[model].answers([*group], batch_size)


def _failure(task: Task, error: Exception) -> Answer:
    cause = error if isinstance(error, UnmaskError) else f"The row {failure_in(error)}."
    return {"error": task.entry.error or f"{task.entry.where}: {cause}"}
