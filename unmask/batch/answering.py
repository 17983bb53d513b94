"""Answers tasks, each with its own failure."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, Protocol

from unmask.batch.fingerprints import Fingerprints, loaded_identity
from unmask.batch.prompts import Entry
from unmask.engine.engine import Engine
from unmask.engine.requests import Request
from unmask.engine.running import Job
from unmask.errors import UnmaskError

Answer = dict[str, Any]  # a result's fields and its fingerprint as "recipe", or "error"


@dataclass(frozen=True)
class Task:
    entry: Entry
    key: str
    settings: Mapping[str, Any]
    labels: Mapping[str, Any] = field(default_factory=dict)  # more fields for its line in the log
    model: str = ""  # in a study of several, the one that answers. Empty for the main one

    @property
    def seeded(self) -> bool:
        return self.settings.get("seed") is not None


class Answering(Protocol):
    """In this process, or on workers."""

    def identity(self) -> list[Any]: ...

    def still_true(self, stored: Sequence[tuple[Task, Answer]]) -> list[bool]: ...

    def answers(self, tasks: Sequence[Task], batch_size: int) -> Iterator[tuple[Task, Answer]]: ...


class Answerer:
    def __init__(
        self, engine: Engine, measure: Callable[[Entry, Answer], Any] | None = None
    ) -> None:
        self._engine, self._measure, self._fingerprint = engine, measure, Fingerprints()

    def identity(self) -> list[Any]:
        return loaded_identity(self._engine)

    def still_true(self, stored: Sequence[tuple[Task, Answer]]) -> list[bool]:
        """Whether each task would get its stored answer again."""
        return [self._still_true(task, answer) for task, answer in stored]

    def _still_true(self, task: Task, answer: Answer) -> bool:
        then = dict(answer.get("settings") or {"": None})
        try:
            request = self._request(task)
            now = request.settings.model_dump() | (
                {} if task.seeded else {"seed": then.get("seed")}
            )
            if "recipe" not in answer:
                # Version 1 kept the settings alone, and closed a last message of the assistant's.
                continued = (task.entry.messages or [{}])[-1].get("role") == "assistant"
                return now | then == now and not continued
            if answer["recipe"] == self._fingerprint.as_of_0_2(request, task.seeded, then):
                # It holds unless a setting that was added since is now turned on.
                return self._request(replace(task, settings=then)).settings.model_dump() == now
        except UnmaskError:
            return False
        return bool(answer["recipe"] == self._fingerprint(request, task.seeded))

    def answers(self, tasks: Sequence[Task], batch_size: int) -> Iterator[tuple[Task, Answer]]:
        """In order."""
        for start in range(0, len(tasks), batch_size):
            batch = tasks[start : start + batch_size]
            yield from zip(batch, self.answer(batch), strict=True)

    def answer(self, tasks: Sequence[Task]) -> list[Answer]:
        """In one batch."""
        answers: dict[int, Answer] = {}
        requests: dict[int, Request] = {}
        for i, task in enumerate(tasks):
            try:
                requests[i] = self._request(task)
                answers[i] = {"recipe": self._fingerprint(requests[i], task.seeded)}
            except UnmaskError as error:
                answers[i] = _failure(task, error)
        for i, job in zip(requests, self._engine.run([*requests.values()]), strict=True):
            try:
                answers[i] = self._finished(tasks[i], job) | answers[i]
            except UnmaskError as error:
                answers[i] = _failure(tasks[i], error)
        return [*answers.values()]

    def _request(self, task: Task) -> Request:
        entry = task.entry
        if entry.error:
            raise UnmaskError(entry.error)
        return self._engine.prepare(
            entry.messages, task.settings, entry.fields.get("infill") or None
        )

    def _finished(self, task: Task, job: Job) -> Answer:
        job.check()
        assert job.result
        answer = job.result.to_dict()
        return answer | ({"measures": self._measure(task.entry, answer)} if self._measure else {})


class ByModel:
    """Hands each task to the answerer of its model."""

    def __init__(self, answerers: Mapping[str, Answerer]) -> None:
        self._answerers = answerers

    def identity(self) -> list[Any]:
        """The main model's. Another model's is part of its tasks' keys."""
        return self._answerers[""].identity()

    def still_true(self, stored: Sequence[tuple[Task, Answer]]) -> list[bool]:
        return [self._answerers[one[0].model].still_true([one])[0] for one in stored]

    def answers(self, tasks: Sequence[Task], batch_size: int) -> Iterator[tuple[Task, Answer]]:
        for model, group in groupby(tasks, lambda task: task.model):
            yield from self._answerers[model].answers([*group], batch_size)


def _failure(task: Task, error: UnmaskError) -> Answer:
    return {"error": task.entry.error or f"{task.entry.where}: {error}"}
