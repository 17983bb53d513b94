"""Reads a causal model's prompt ahead of a row's first step: only what is new, and in chunks."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from decoding.denoiser import Attention, Pass, shared_length

CHUNK = 512  # tokens; enough to keep a GPU busy, and all that other rows wait for


class PromptInProgress(NamedTuple):
    scope: str
    prompt: Pass
    read: int  # tokens, before this step


@dataclass
class Prefill:
    # Fills a prompt's cache from its scope, and returns how many first tokens need not be read.
    reuse: Callable[[Pass, str], int]
    scope: str  # prompts are shared only within one
    held: list[Pass] = field(default_factory=list)  # the first step's passes, while it waits
    # These are by index of a prompt's pass. Classifier-free guidance has a second one.
    cached: dict[int, int] = field(default_factory=dict)
    _read: dict[int, int] = field(default_factory=dict)

    def next_passes(self, passes: list[Pass], others: list[PromptInProgress]) -> list[Pass]:
        """Returns what is left of a step's passes, or holds them and returns a chunk or nothing.

        `others` is what earlier rows of this step read, and this row's prompts are added to it.
        """
        prompts = {i: one for i, one in enumerate(passes) if _is_prompt(one)}
        if not prompts:
            return passes
        self.held = passes
        if not self.cached:
            if any(self._can_copy_soon(prompts[0], other) for other in others):
                return []
            self.cached = {i: self.reuse(one, self.scope) for i, one in prompts.items()}
            self._read = dict(self.cached)
        others += [PromptInProgress(self.scope, one, self._read[i]) for i, one in prompts.items()]
        for i, one in prompts.items():
            start = self._read[i]
            stop = start + max(one.block_size, CHUNK - CHUNK % one.block_size)
            if stop < len(one.ids) and (one.logit_positions >= stop).all():
                self._read[i] = stop
                return [_part(one, start, stop)]
        self.held = []
        rest = {i: _part(one, self._read[i], len(one.ids)) for i, one in prompts.items()}
        return [one for one in (dict(enumerate(passes)) | rest).values() if len(one.ids)]

    def _can_copy_soon(self, prompt: Pass, other: PromptInProgress) -> bool:
        is_alike = (other.scope, other.prompt.block_size) == (self.scope, prompt.block_size)
        return is_alike and shared_length(prompt, other.prompt.ids) > other.read


def _is_prompt(one: Pass) -> bool:
    return one.attention is Attention.CAUSAL and not one.start and bool(one.cache)


def _part(prompt: Pass, start: int, stop: int) -> Pass:
    logit_positions = prompt.logit_positions[prompt.logit_positions < stop] - start
    ids = prompt.ids[start:stop]
    return replace(prompt, ids=ids, logit_positions=logit_positions, start=start, kv_length=stop)
