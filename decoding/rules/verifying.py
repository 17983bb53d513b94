"""WINO: commit boldly, and take back what the model doubts once it sees more."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from decoding.canvas import Canvas
from decoding.denoiser import Attention, Pass, Store
from decoding.reading.readers import View, ViewReader
from decoding.rules.commitment import Decision, Ruled
from decoding.types import NONE, Floats, Ints, Proposal, Tick

_AT_A_BLOCKS_START = 30  # stands for the last step's commits


class ShadowReader(ViewReader):
    """Beside the block it reads a mask for each position, which sees all but that position."""

    support: Floats  # each of the window's commitments' probability in its shadow

    def _through(self, view: View, ids: Ints, canvas: Canvas, tick: Tick) -> list[Pass]:
        (real,) = super()._through(view, ids, canvas, tick)
        checked = canvas.commitments(tick.window) - tick.block.start
        if not len(checked):
            return [real]
        real = replace(real, store=real.store or Store(len(ids)), reach=len(ids))
        masks = np.full(tick.block.stop - tick.block.start, canvas.vocabulary.mask_id)
        start = canvas.start + tick.block.start
        return [real, Pass(masks, checked, start, real.store, len(ids), Attention.SHADOW)]

    def logits(self, outputs: Tensor, canvas: Canvas, tick: Tick) -> Tensor:
        tokens = canvas.answer[canvas.commitments(tick.window)]
        logits = super().logits(outputs, canvas, tick)
        logits, shadows = logits.split([len(logits) - len(tokens), len(tokens)])
        columns = torch.from_numpy(tokens[:, None]).to(shadows.device)
        self.support = shadows.softmax(-1).gather(1, columns)[:, 0].cpu().numpy().astype(np.float64)
        return logits


@dataclass
class Verified:
    bold: Ruled
    reader: ShadowReader
    threshold: float
    _block: slice | None = None
    _last_commits: int = 0

    def quota(self, canvas: Canvas, tick: Tick) -> int:
        return self.bold.quota(canvas, tick)

    def __call__(self, ranked: Ints, proposal: Proposal, canvas: Canvas, tick: Tick) -> Decision:
        decision = self.bold(ranked, proposal, canvas, tick)
        if tick.index == tick.steps - 1:
            return decision._replace(chosen=ranked)
        # Fewer are taken back than the last step committed, so the window does fill.
        most = (self._last_commits if tick.block == self._block else _AT_A_BLOCKS_START) - 1
        self._block, self._last_commits = tick.block, len(decision.chosen)
        support = self.reader.support
        doubtful = np.argsort(support, kind="stable")[: min(most, (support < self.threshold).sum())]
        reopened = canvas.commitments(tick.window)[doubtful] if len(decision.chosen) > 1 else NONE
        return decision._replace(reopened=reopened)
