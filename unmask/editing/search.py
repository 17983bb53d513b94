"""A request that needs several rows or probes, and so decides what to read as it goes."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from decoding.loop import Row
from decoding.probe import Probe, Scores
from decoding.steps import Step
from decoding.types import Ints
from unmask.engine.engine import Engine
from unmask.engine.requests import Request
from unmask.runs.results import Result

T = TypeVar("T")
# Yields what goes into the next model call, and is sent a Step or Scores for each.
Calls = Generator[Sequence[Row | Probe], list[Any], T]

# For one model call's probes. These bound its activations and its logits.
_MOST_TOKENS, _MOST_POSITIONS = 32_768, 2048


class Question(NamedTuple):
    """What does the model put at these positions when they are hidden?"""

    ids: list[int]
    positions: list[int]
    bans: Mapping[int, Ints] = {}  # by position, the ids to leave out of the answer


class Search(ABC):
    def __init__(self, engine: Engine, request: Request, detailed: bool) -> None:
        """Starts the search. Unless it is `detailed`, its steps have no predictions."""
        self.detailed = detailed
        self.engine, self.request, self.checkpoint = engine, request, engine.checkpoint
        self.forwards = self.tokens_read = 0
        self.guidance_seconds = 0.0  # of the last model call
        self.shown = unchanged([])  # what a viewer sees after the last model call
        self._calls = self.run()
        self.members: Sequence[Row | Probe] = next(self._calls, [])  # of the next model call

    @abstractmethod
    def run(self) -> Calls[None]:
        """Yields each model call's members, and leaves in `shown` what the last one brought."""

    @abstractmethod
    def result(self, step: Step, seconds: float, guidance_seconds: float) -> Result:
        """Builds the result. If the step is not the last, it holds what was found in time."""

    def advance(self, outcomes: list[Any]) -> Step:
        """Takes the outcomes of a model call, and returns its step."""
        self.shown, self.guidance_seconds = unchanged(self.shown.token_ids), 0.0
        try:
            self.members = self._calls.send(outcomes)
        except StopIteration:
            self.members = []
        done = not self.members
        return replace(
            self.shown,
            forwards=self.forwards,
            guidance_seconds=self.guidance_seconds,
            done=done,
            block_done=done,
            settled=len(self.shown.token_ids) * done,
        )

    def ask(self, questions: Iterable[Question], top_k: int) -> Calls[list[Scores]]:
        """Runs the questions as probes, whose targets are the tokens that they hide."""
        answers: list[Scores] = []
        for together in in_calls(questions):
            answers += yield [self._probe(question, top_k) for question in together]
            self.forwards += 1
            self.tokens_read += sum(len(question.ids) for question in together)
        return answers

    def without_tokens(self, text: str, step: Step, seconds: float) -> Result:
        """Builds the result of a search that wrote nothing."""
        return Result(
            text=text,
            token_ids=[],
            forwards=self.forwards,
            seconds=seconds,
            finish_reason="ending" if step.done else "time",
            settings=self.request.settings.model_dump(),
            tokens=0,
            guidance_seconds=0.0,
            reasoning="",
            notices=[*self.request.notices],
            tokens_read=self.tokens_read,
        )

    def _probe(self, question: Question, top_k: int) -> Probe:
        ids, positions = np.array(question.ids, np.int64), np.array(question.positions, np.int64)
        targets, vocabulary = ids[positions], self.checkpoint.vocabulary
        ids[positions] = vocabulary.mask_id
        shift = self.engine.abilities.traits.shift
        bans = [*map(question.bans.get, question.positions)]
        return Probe(ids, positions, targets, top_k, shift, vocabulary, bans)


def in_calls(questions: Iterable[Question]) -> Iterator[list[Question]]:
    """Groups questions into model calls, as many to a call as its memory allows."""
    together: list[Question] = []
    tokens = positions = 0
    for question in questions:
        tokens, positions = tokens + len(question.ids), positions + len(question.positions)
        if together and (tokens > _MOST_TOKENS or positions > _MOST_POSITIONS):
            yield together
            together, tokens, positions = [], len(question.ids), len(question.positions)
        together.append(question)
    if together:
        yield together


def call_sizes(questions: Iterable[Question]) -> list[tuple[int, int]]:
    """Counts the tokens read and the positions predicted in each of their model calls."""
    return [
        (sum(len(one.ids) for one in call), sum(len(one.positions) for one in call))
        for call in in_calls(questions)
    ]


def unchanged(token_ids: list[int]) -> Step:
    """Builds a step that commits nothing."""
    return Step(token_ids, 0, [], [], [], None, [], 0.0, done=False)
