"""What the decoder asks of a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from decoding import DecodingError
from decoding.types import Ints


@dataclass(eq=False)
class Store:
    """Keys and values for one sequence. The model allocates them, once, at first use."""

    capacity: int
    kept: Any = None


@dataclass(frozen=True)
class Pass:
    """Consecutive tokens of one sequence. Without a store they see only each other."""

    ids: Ints
    wanted: Ints  # indices into `ids`, ascending: the outputs that are needed
    start: int = 0  # the position of ids[0]
    store: Store | None = None  # takes these tokens' keys and values at their positions
    reach: int = 0  # the store's positions that are attended to
    causal: bool = False


class Denoiser(Protocol):
    def __call__(self, passes: Sequence[Pass]) -> Tensor:
        """One forward -> logits [all wanted, V], which the caller may overwrite.

        A pass sees what earlier passes of the same call wrote to its store.
        """


def padded(passes: Sequence[Pass], pad_id: int) -> tuple[Tensor, Tensor, tuple[Tensor, Tensor]]:
    """For models that take a rectangle: ids and their mask [batch, n], wanted (rows, columns)."""
    lengths = np.array([len(one.ids) for one in passes])
    real = np.arange(lengths.max()) < lengths[:, None]
    ids = np.full(real.shape, pad_id, np.int64)
    ids[real] = np.concatenate([one.ids for one in passes])
    rows = np.repeat(np.arange(len(passes)), [len(one.wanted) for one in passes])
    columns = np.concatenate([one.wanted for one in passes])
    wanted = torch.from_numpy(rows), torch.from_numpy(columns)
    return torch.from_numpy(ids), torch.from_numpy(real), wanted


@dataclass(frozen=True)
class FunctionDenoiser:
    """A function from ids [batch, n] to logits [batch, n, V]. The passes have one length."""

    logits_fn: Callable[[Tensor], Tensor]
    device: torch.device | str = "cpu"

    def __call__(self, passes: Sequence[Pass]) -> Tensor:
        ids, _, wanted = padded(passes, pad_id=0)
        output = self.logits_fn(ids.to(self.device))
        logits = torch.as_tensor(getattr(output, "logits", output))
        if logits.ndim != 3 or logits.shape[:2] != ids.shape:
            raise DecodingError(
                f"logits_fn must return [batch, n, vocabulary] for ids of shape {[*ids.shape]}, "
                f"not {[*logits.shape]}."
            )
        return logits[wanted]
