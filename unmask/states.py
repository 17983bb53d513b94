"""A run that is paused between two steps, for searches that copy it and go on with the best."""

import copy
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from unmask.arguments import listed
from unmask.engine.engine import Engine, OneRow
from unmask.engine.requests import Request
from unmask.engine.task import Output
from unmask.errors import UnmaskError
from unmask.runs.results import Result
from unmask.settings.presets import split_preset


@dataclass(frozen=True, eq=False)
class State:
    """It never changes. `Pipeline.start` makes one, and `Pipeline.advance` gives the next."""

    _engine: Engine = field(repr=False)
    _request: Request = field(repr=False)
    steps: int = 0  # that it has taken
    guess: str = ""  # the whole answer, with the last step's predictions at the open positions
    result: Result | None = None
    _seconds: tuple[float, float] = field(default=(0.0, 0.0), repr=False)  # in all; for guidance

    @property
    def done(self) -> bool:
        return self.result is not None

    def fork(self, seed: int | None = None) -> Self:
        """Returns this state with other draws from here on, by default from a random seed."""
        _, checked = split_preset({"seed": secrets.randbits(32) if seed is None else seed})
        request = self._request
        if row := copy.copy(request.parent):
            row.canvas = row.canvas.reseeded(checked["seed"])
        settings = request.settings.model_copy(update=checked)
        return replace(self, _request=replace(request, settings=settings, parent=row))


def start(engine: Engine, request: Request) -> State:
    if request.encoded.ranges:
        raise UnmaskError("start needs each hole to have a fixed length, such as [MASK*4].")
    return State(engine, replace(request, guesses=True))


def advance(engine: Engine, states: Any, steps: int) -> list[State]:
    """Steps the unfinished states together, and returns the finished ones as they are."""
    states = listed("states", states, "states from start or advance")
    if not all(isinstance(one, State) and one._engine is engine for one in states):
        raise UnmaskError("states must hold states that this pipeline's start or advance gave.")
    started, requests = time.monotonic(), [one._request for one in states if not one.done]
    outputs: list[list[Output]] = [[] for _ in requests]
    for output in engine.outputs(requests, most_steps=steps):
        outputs[output.number].append(output)
    own, seconds = iter(outputs), time.monotonic() - started
    return [one if one.done else _after(one, next(own), seconds) for one in states]


def _after(state: State, outputs: Sequence[Output], seconds: float) -> State:
    request, steps = state._request, state.steps + len(outputs)
    guidance = sum(output.checked()[0].guidance_seconds for output in outputs)
    in_all, guidance = state._seconds[0] + seconds, state._seconds[1] + guidance
    if result := outputs[-1].result:
        result = replace(result, seconds=in_all, guidance_seconds=guidance)
        return State(state._engine, replace(request, parent=None), steps, result.text, result)
    work = outputs[-1].paused
    assert isinstance(work, OneRow)
    (row,) = work.members
    guess = request.text(row.canvas.guess.tolist(), work.checkpoint)
    request = replace(request, parent=row)
    return State(state._engine, request, steps, guess, None, (in_all, guidance))
