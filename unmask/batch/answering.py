"""Answers tasks, each with its own failure."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, Protocol

from unmask.batch.prompts import Entry
from unmask.batch.fingerprints import Fingerprints, loaded_identity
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
        try:
            request = self._request(task)
            if answer.get("recipe") == self._fingerprint(request, task.seeded):
                return True
            return self._true_from_a_release(task, request, answer)
        except UnmaskError:
            return False

    def _true_from_a_release(self, task: Task, request: Request, answer: Answer) -> bool:
        """An earlier release's answer holds if its saved settings replay as today's settings."""
        then = answer.get("settings")
        if not isinstance(then, dict) or not then:
            return False
        if "recipe" in answer:
            if answer["recipe"] != self._fingerprint.as_of_0_2(request, task.seeded, then):
                return False
        elif (task.entry.messages or [{}])[-1].get("role") == "assistant":
            return False  # version 1 closed that message, which is now continued
        replayed = self._request(replace(task, settings=then))
        ignored = set() if task.seeded else {"seed"}
        old, new = (one.settings.model_dump(exclude=ignored) for one in (replayed, request))
        return old == new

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
