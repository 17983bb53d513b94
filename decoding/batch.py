"""Rows that share a forward and a pass over its logits. They may join and leave between steps."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from itertools import islice
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor

from decoding.choosing.choice import AfterDownload
from decoding.denoiser import Denoiser, Pass, without_cudnn_attention
from decoding.sampler.distribution import Distribution, sample
from decoding.sampler.query import Query

T = TypeVar("T")
U = TypeVar("U")
_MOST_THREADS = 4  # the Python between the kernels runs on one at a time


class Member(Protocol):
    """A `Row` or a `Probe`. A step calls these four in turn."""

    def ask(self, denoiser: Denoiser) -> list[Pass]: ...

    def queries(self, outputs: Tensor) -> list[Query]: ...

    def propose(self, distributions: Sequence[Distribution]) -> Any:
        """Or a function that gives it, which needs no device and may run on another core."""

    def advance(self, proposal: Any, denoiser: Denoiser) -> Any:
        """The member leaves the batch if this outcome is `done`."""


class Batch:
    def __init__(self, denoiser: Denoiser, turn: AbstractContextManager[Any] | None = None) -> None:
        """`turn` is held during each forward, where batches share a model."""
        self._denoiser, self._turn = denoiser, turn or nullcontext()
        self.rows: list[Member] = []

    def add(self, row: Member) -> None:
        self.rows.append(row)

    def abort(self, row: Member) -> None:
        self.rows = [other for other in self.rows if other is not row]

    def step(self) -> dict[Member, Any]:
        """One forward, and each row's outcome or its own error. Finished and failed rows leave."""
        errors: dict[Member, Exception] = {}

        def sound(results: Mapping[Member, T | Exception]) -> dict[Member, T]:
            errors.update({row: one for row, one in results.items() if isinstance(one, Exception)})
            return {row: one for row, one in results.items() if not isinstance(one, Exception)}

        with torch.inference_mode():
            passes = sound({row: _tried(row.ask, self._call) for row in self.rows})
            outputs = sound(_together(self._forward, passes))
            queries = sound({row: _tried(row.queries, one) for row, one in outputs.items()})
            answers = sound(_together(_sample, queries))
            found = sound({row: _tried(row.propose, one) for row, one in answers.items()})
            waiting = {row: one for row, one in found.items() if isinstance(one, AfterDownload)}
            found = sound(found | {row: _tried(one) for row, one in waiting.items()})
            searches = {row: one for row, one in found.items() if callable(one)}
            searched = on_all_cores([*searches.values()])
            found = sound(found | dict(zip(searches, searched, strict=True)))
            steps = sound({row: _tried(row.advance, one, self._call) for row, one in found.items()})
        outcomes = {row: errors[row] if row in errors else steps[row] for row in self.rows}
        self.rows = [row for row, step in steps.items() if not step.done]
        return outcomes

    def _forward(self, asked: Sequence[list[Pass]]) -> Sequence[Tensor]:
        together = [one for passes in asked for one in passes]
        logits = self._call(together) if together else torch.empty(0)
        return logits.split([sum(len(one.logit_positions) for one in passes) for passes in asked])

    def _call(self, passes: Sequence[Pass]) -> Tensor:
        with self._turn, without_cudnn_attention():
            return self._denoiser(passes)


def _sample(asked: Sequence[list[Query]]) -> list[list[Distribution]]:
    answers = iter(sample([query for queries in asked for query in queries]))
    return [[*islice(answers, len(queries))] for queries in asked]


def _together(
    work: Callable[[Sequence[T]], Sequence[U]], asked: Mapping[Member, T]
) -> dict[Member, U | Exception]:
    """After a failure each row is tried alone, to find whose fault it was."""
    try:
        return dict(zip(asked, work([*asked.values()]) if asked else (), strict=True))
    except Exception as error:
        if len(asked) == 1:
            return dict.fromkeys(asked, error)
    return {row: _together(work, {row: one})[row] for row, one in asked.items()}


def _tried(work: Callable[..., T], *arguments: Any) -> T | Exception:
    try:
        return work(*arguments)
    except Exception as error:
        return error


def on_all_cores(searches: Sequence[Callable[[], T]]) -> list[T | Exception]:
    """The threads end with the step, so none is running at a fork."""
    threads = min(len(searches), torch.get_num_threads(), _MOST_THREADS)
    if threads < 2:
        return [*map(_tried, searches)]
    with ThreadPoolExecutor(threads) as pool:
        return [*pool.map(_tried, searches)]
