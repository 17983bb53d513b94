"""What the decoder asks of a model."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from itertools import groupby
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from decoding import DecodingError
from decoding.types import Ints

PAGE = 16  # tokens; prompts are shared in multiples of this


class Attention(Enum):
    """What a token sees."""

    FULL = auto()  # everything
    CAUSAL = auto()  # itself and what comes before
    # Its own pass, and the cache except at its own position. This alone writes nothing there.
    SHADOW = auto()


@dataclass(frozen=True)
class Traits:
    """How a model has to be read."""

    context: Attention = Attention.FULL  # how text before the block attends
    shift: int = 0  # position i is predicted by the output at i − shift
    lead: bool = False  # a block's first token comes from the causal pass, and uses no step
    knows_masks: bool = True  # an ordinary causal model does not
    block: int | None = None  # it was trained on whole blocks of this size
    grid: bool = False  # blocks count from position 0, and earlier text attends by blocks
    random_noise: bool = False  # it is shown random ids for masks, and its own last logits
    causal_base: bool = False  # with its adapter off, it is an ordinary causal model

    @property
    def sees_ahead(self) -> bool:
        """Whether a block sees the text after it."""
        return self.context is Attention.FULL


@dataclass(eq=False)
class SequenceCache:
    """Keys and values for one sequence. It grows as needed, and frees its room when dropped.

    A deep copy is an independent fork.
    """

    slot: Any = None  # the back end's


@dataclass(frozen=True)
class Pass:
    """Consecutive tokens of one sequence. Without a cache they see only each other."""

    ids: Ints
    logit_positions: Ints  # indices into `ids`, ascending: the outputs that are needed
    start: int = 0  # the position of ids[0]
    cache: SequenceCache | None = None  # takes these tokens' keys and values at their positions
    kv_length: int = 0  # the cache's positions that are attended to
    attention: Attention = Attention.FULL
    block_size: int = 1  # a causal token also sees the rest of its block of this size
    adapted: bool = True  # or with the adapter off
    hint: Tensor | None = None  # [tokens, V]: the last step's logits, where a model reads them


def shared_length(prompt: Pass, ids: Ints) -> int:
    """Counts the first tokens that a causal pass can take from a sequence that has read `ids`."""
    length = min(len(ids), len(prompt.ids), *prompt.logit_positions[:1])
    length = np.append(prompt.ids[:length] != ids[:length], True).argmax()
    return int(length - length % math.lcm(PAGE, prompt.block_size))


class Denoiser(Protocol):
    def __call__(self, passes: Sequence[Pass]) -> Tensor:
        """Runs one forward, and returns logits [logit positions, V] that the caller may overwrite.

        A pass sees what earlier passes of the same call wrote to its cache.
        """


_cudnn_lock = threading.Lock()
_cudnn_before: list[bool] = []  # an entry for each forward under way; the first is the user's own


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """cuDNN builds a plan for each exact shape, and ours change with every prompt.

    The switch is the whole process's, so only the last forward to end turns it back.
    """
    with _cudnn_lock:
        _cudnn_before.append(torch.backends.cuda.cudnn_sdp_enabled())
        torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        with _cudnn_lock:
            torch.backends.cuda.enable_cudnn_sdp(_cudnn_before.pop())


@dataclass(frozen=True)
class FunctionDenoiser:
    """A function from ids [batch, n] to logits [batch, n, V]. It is never given padding."""

    logits_fn: Callable[[Tensor], Tensor]
    device: torch.device | str = "cpu"
    name: str = "logits_fn"

    def __call__(self, passes: Sequence[Pass]) -> Tensor:
        by_length = sorted(range(len(passes)), key=lambda i: len(passes[i].ids))
        found: dict[int, Tensor] = {}
        for _, group in groupby(by_length, lambda i: len(passes[i].ids)):
            alike = [*group]
            logits = self._logits(torch.from_numpy(np.stack([passes[i].ids for i in alike])))
            found |= {
                i: row[passes[i].logit_positions] for i, row in zip(alike, logits, strict=True)
            }
        return torch.cat([found[i] for i in range(len(passes))])

    def _logits(self, ids: Tensor) -> Tensor:
        output = self.logits_fn(ids.to(self.device))
        output = output[0] if isinstance(output, tuple) else output
        output = output.get("logits") if isinstance(output, dict) else output
        logits = getattr(output, "logits", output)
        shape = [*getattr(logits, "shape", [])]
        if len(shape) != 3 or shape[:2] != [*ids.shape]:
            raise DecodingError(
                f"{self.name} must return logits [batch, n, vocabulary] for ids of shape "
                f"{[*ids.shape]}, not {shape or type(logits).__name__}."
            )
        return torch.as_tensor(logits)
