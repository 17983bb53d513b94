"""One step of several rows, which share a forward and a pass over its logits."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from itertools import islice
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor

from decoding.choosing.choice import AfterDownload
from decoding.denoiser import Denoiser, Pass
from decoding.prefill import Prefill, PromptInProgress
from decoding.sampler.distribution import Distribution, sample
from decoding.sampler.query import Query

T = TypeVar("T")
U = TypeVar("U")
_MOST_THREADS = 4  # the Python between the kernels runs on one at a time


class Member(Protocol):
    """A `Row` or a `Probe`. A step calls its four methods in turn."""

    @property
    def prefill(self) -> Prefill | None: ...

    def ask(self, denoiser: Denoiser) -> list[Pass]: ...

    def queries(self, outputs: Tensor) -> list[Query]: ...

    def propose(self, distributions: Sequence[Distribution]) -> Any:
        """Returns a proposal, or a function for it that may run on another core."""

    def advance(self, proposal: Any, denoiser: Denoiser) -> Any:
        """Returns the member's outcome."""


@torch.inference_mode()
def step_together(members: Sequence[Member], denoiser: Denoiser) -> dict[Member, Any]:
    """Runs one forward, and returns each member's outcome or its own error.

    A member whose prompt is still being read has neither. A fatal error of the device belongs to
    no member, so it is raised.
    """
    errors: dict[Member, Exception] = {}

    def sound(results: Mapping[Member, T | Exception]) -> dict[Member, T]:
        errors.update({row: one for row, one in results.items() if isinstance(one, Exception)})
        return {row: one for row, one in results.items() if not isinstance(one, Exception)}

    prompts: list[PromptInProgress] = []
    passes = sound({row: _tried(_next_passes, row, denoiser, prompts) for row in members})
    outputs = sound(_together(partial(_forward, denoiser), passes))
    outputs = {row: one for row, one in outputs.items() if not (row.prefill and row.prefill.held)}
    queries = sound({row: _tried(row.queries, one) for row, one in outputs.items()})
    answers = sound(_together(_sample, queries))
    found = sound({row: _tried(row.propose, one) for row, one in answers.items()})
    waiting = {row: one for row, one in found.items() if isinstance(one, AfterDownload)}
    found = sound(found | {row: _tried(one) for row, one in waiting.items()})
    searched = on_all_cores([*filter(callable, found.values())])
    outcomes: dict[Member, Any] = dict(errors)
    for row, one in found.items():
        proposal = next(searched) if callable(one) else one
        failed = isinstance(proposal, Exception)
        outcomes[row] = proposal if failed else _tried(row.advance, proposal, denoiser)
    return outcomes


def is_fatal(error: BaseException | None) -> bool:
    """Tells whether the device is lost to this process, as it is after a failed CUDA assert."""
    while error:
        text = str(error) if isinstance(error, RuntimeError) else ""
        if "CUDA error" in text and "out of memory" not in text and "ALLOC_FAILED" not in text:
            return True
        error = error.__cause__
    return False


def _next_passes(row: Member, denoiser: Denoiser, prompts: list[PromptInProgress]) -> list[Pass]:
    if not row.prefill:
        return row.ask(denoiser)
    return row.prefill.next_passes(row.prefill.held or row.ask(denoiser), prompts)


def _forward(denoiser: Denoiser, asked: Sequence[list[Pass]]) -> Sequence[Tensor]:
    together = [one for passes in asked for one in passes]
    logits = denoiser(together) if together else torch.empty(0)
    sizes = [sum(len(one.logit_positions) for one in passes) for passes in asked]
    return logits.split_with_sizes(sizes)


def _sample(asked: Sequence[list[Query]]) -> list[list[Distribution]]:
    answers = iter(sample([query for queries in asked for query in queries]))
    return [[*islice(answers, len(queries))] for queries in asked]


def _together(
    work: Callable[[Sequence[T]], Sequence[U]], asked: Mapping[Member, T]
) -> dict[Member, U | Exception]:
    """Works for all at once. After a failure each is tried alone, which also needs less memory."""
    found = _tried(work, [*asked.values()]) if asked else ()
    if not isinstance(found, Exception):
        return dict(zip(asked, found, strict=True))
    if len(asked) == 1:
        return dict.fromkeys(asked, found)
    del found  # its traceback holds the failed attempt's tensors
    return {row: _together(work, {row: one})[row] for row, one in asked.items()}


def _tried(work: Callable[..., T], *arguments: Any) -> T | Exception:
    try:
        return work(*arguments)
    except Exception as error:
        if is_fatal(error):
            raise
        return error


def on_all_cores(searches: Sequence[Callable[[], T]]) -> Iterator[T | Exception]:
    """Runs the searches on threads that end with this call, so that none is running at a fork.

    One core runs each when it is needed, so that the lattices take turns in the same memory.
    """
    threads = min(len(searches), torch.get_num_threads(), _MOST_THREADS)
    if threads < 2:
        return map(_tried, searches)
    with ThreadPoolExecutor(threads) as pool:
        futures = [pool.submit(copy_context().run, _tried, one) for one in searches]
    return (future.result() for future in futures)
