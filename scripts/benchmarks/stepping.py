"""Steps the engine's scheduler by hand, and watches what it asks of the model."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count

from torch import Tensor

from decoding.denoiser import Pass
from unmask.engine.engine import Engine
from unmask.engine.requests import Request
from unmask.engine.scheduler import Lane
from unmask.engine.task import Call


class Batch:
    """Requests that run together. `len` counts those that have not ended."""

    def __init__(self, engine: Engine, requests: Iterable[Request], detailed: bool = False) -> None:
        self._engine, self._detailed = engine, detailed
        self._call, self._lane, self._numbers = Call(), Lane(1.0), count()
        self.add(requests)

    def __len__(self) -> int:
        return len(self._call.works)

    def add(self, requests: Iterable[Request]) -> None:
        numbered = zip(self._numbers, requests, strict=False)
        self._engine.add(self._call, numbered, self._detailed, self._lane)

    def step(self) -> None:
        outputs = self._call.outputs
        self._engine.scheduler.step_until(self._lane, lambda: bool(outputs))
        while outputs:
            outputs.pop().checked()


class Recorder:
    """Takes the place of an engine's model, and notes each forward."""

    def __init__(self, engine: Engine) -> None:
        self._model = engine.model.denoiser
        engine.model = replace(engine.model, denoiser=self)
        self.passes: list[list[Pass]] = []  # without their caches, which they would keep alive
        self.seconds = 0.0  # of CPU time, in the last one

    def __call__(self, passes: Sequence[Pass]) -> Tensor:
        started = time.process_time()
        self.passes.append([replace(one, cache=None) for one in passes])
        logits = self._model(passes)
        self.seconds = time.process_time() - started
        return logits

    @property
    def tokens(self) -> list[int]:
        return [sum(len(one.ids) for one in passes) for passes in self.passes]
