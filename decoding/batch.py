"""Rows that share forwards and nothing else. They may join and leave between any two."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import torch
from torch import Tensor

from decoding.choosing.choice import Search
from decoding.denoiser import Denoiser, Pass, without_cudnn_attention
from decoding.loop import Row
from decoding.steps import Step
from decoding.types import Proposal

T = TypeVar("T")
_MOST_THREADS = 4  # the Python between the kernels runs on one at a time


class Batch:
    def __init__(self, denoiser: Denoiser, turn: AbstractContextManager[Any] | None = None) -> None:
        """`turn` is held during each forward, where batches share a model."""
        self._denoiser, self._turn = denoiser, turn or nullcontext()
        self.rows: list[Row] = []

    def add(self, row: Row) -> None:
        self.rows.append(row)

    def abort(self, row: Row) -> None:
        self.rows = [other for other in self.rows if other is not row]

    def step(self) -> dict[Row, Step | Exception]:
        """One forward, and each row's step or its own error. Finished and failed rows leave."""
        with torch.inference_mode():
            outputs = self._forward({row: row.ask() for row in self.rows})
            steps: dict[Row, Step | Exception] = {}
            searches: dict[Row, Search] = {}
            for row, output in outputs.items():
                found = output if isinstance(output, Exception) else _tried(row.propose, output)
                if callable(found):
                    searches[row] = found
                else:
                    steps[row] = self._advance(row, found)
            for row, found in zip(searches, on_all_cores([*searches.values()]), strict=True):
                steps[row] = self._advance(row, found)
        steps = {row: steps[row] for row in outputs}
        self.rows = [row for row, step in steps.items() if isinstance(step, Step) and not step.done]
        return steps

    def _forward(self, asked: Mapping[Row, list[Pass]]) -> dict[Row, Tensor | Exception]:
        together = [one for passes in asked.values() for one in passes]
        try:
            logits = self._call(together) if together else torch.empty(0)
        except Exception as error:
            if len(asked) == 1:
                return dict.fromkeys(asked, error)
        else:
            sizes = [sum(len(one.wanted) for one in passes) for passes in asked.values()]
            return dict(zip(asked, logits.split(sizes), strict=True))
        # Each alone, to find whose fault it was. Running a pass twice does no harm.
        return {row: self._forward({row: passes})[row] for row, passes in asked.items()}

    def _call(self, passes: Sequence[Pass]) -> Tensor:
        with self._turn, without_cudnn_attention():
            return self._denoiser(passes)

    def _advance(self, row: Row, found: Proposal | Exception) -> Step | Exception:
        return found if isinstance(found, Exception) else _tried(row.advance, found, self._call)


def _tried(work: Callable[..., T], *arguments: Any) -> T | Exception:
    try:
        return work(*arguments)
    except Exception as error:
        return error


def on_all_cores(searches: Sequence[Search]) -> list[Proposal | Exception]:
    """The threads end with the step, so none is running at a fork."""
    threads = min(len(searches), torch.get_num_threads(), _MOST_THREADS)
    if threads < 2:
        return [*map(_tried, searches)]
    with ThreadPoolExecutor(threads) as pool:
        return [*pool.map(_tried, searches)]
