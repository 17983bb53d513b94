"""How the model is asked for the logits of a block's open positions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from decoding.canvas import Canvas
from decoding.types import Ints

_IMPOSSIBLE = -1e9  # stands in for a logit of -inf, which guidance would turn into NaN


class Denoiser(Protocol):
    def __call__(self, ids: Tensor, lengths: Tensor, wanted: tuple[Tensor, Tensor]) -> Tensor:
        """ids [batch, n], padded on the right to `lengths`; wanted (rows, columns) -> [wanted, V].

        The arguments are on the host. The caller may overwrite the result.
        """


class Reader(Protocol):
    def read(self, canvases: Sequence[Canvas], blocks: Sequence[slice]) -> Sequence[Tensor]:
        """For each canvas, float32 logits [open, V] of its block's open positions."""


@dataclass(frozen=True)
class WholeCanvasReader:
    """Every forward sees the whole sequence, later blocks as masks."""

    denoiser: Denoiser
    cfg_scale: float = 0.0

    def read(self, canvases: Sequence[Canvas], blocks: Sequence[slice]) -> Sequence[Tensor]:
        sequences = [canvas.ids for canvas in canvases]
        wanted = [c.start + c.open_positions(b) for c, b in zip(canvases, blocks, strict=True)]
        if self.cfg_scale:
            sequences += [_without_prompt(canvas) for canvas in canvases]
            both = self._forward(sequences, wanted * 2).clamp(min=_IMPOSSIBLE)
            conditional, unconditional = both.chunk(2)
            logits = conditional + self.cfg_scale * (conditional - unconditional)
        else:
            logits = self._forward(sequences, wanted)
        for canvas in canvases:
            canvas.forwards += 1
        return logits.split([len(columns) for columns in wanted])

    def _forward(self, sequences: list[Ints], wanted: list[Ints]) -> Tensor:
        lengths = [len(sequence) for sequence in sequences]
        ids = np.zeros((len(sequences), max(lengths)), np.int64)
        for row, sequence in zip(ids, sequences, strict=True):
            row[: len(sequence)] = sequence
        rows = np.repeat(np.arange(len(wanted)), [len(columns) for columns in wanted])
        index = torch.from_numpy(rows), torch.from_numpy(np.concatenate(wanted))
        return self.denoiser(torch.from_numpy(ids), torch.tensor(lengths), index).float()


def _without_prompt(canvas: Canvas) -> Ints:
    """Given text inside the answer is a prompt too."""
    ids = canvas.ids.copy()
    ids[: canvas.start] = canvas.vocabulary.mask_id
    ids[canvas.start + np.flatnonzero(canvas.given)] = canvas.vocabulary.mask_id
    return ids
