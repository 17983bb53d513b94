"""WINO: commit boldly, and take back what the model doubts once it sees more."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from decoding.canvas import Canvas
from decoding.denoiser import Attention, Pass, SequenceCache
from decoding.reading.readers import Reading, View, ViewReader
from decoding.rules.commitment import Decision, Ruled
from decoding.sampler.query import Query
from decoding.types import NONE, Ints, Proposal, StepPlan

_AT_A_BLOCKS_START = 30  # stands for the last step's commits


class ShadowReader(ViewReader):
    """Beside the block it reads a mask for each position, which sees all but that position."""

    def __init__(self, new_view: Callable[[], View], shift: int, cfg_scale: float) -> None:
        super().__init__(new_view, shift, cfg_scale)
        self._caches = {True: SequenceCache(), False: SequenceCache()}  # for views that keep none

    def _through(self, prompted: bool, canvas: Canvas, plan: StepPlan) -> list[Pass]:
        (real,), size = super()._through(prompted, canvas, plan), len(canvas.ids)
        checked = canvas.commitments(plan.window) - plan.block.start
        if not len(checked):
            return [real]
        real = replace(real, cache=real.cache or self._caches[prompted], kv_length=size)
        masks = np.full(plan.block.stop - plan.block.start, canvas.vocabulary.mask_id)
        start = canvas.start + plan.block.start
        return [real, Pass(masks, checked, start, real.cache, size, Attention.SHADOW)]

    def read(self, outputs: Tensor, canvas: Canvas, plan: StepPlan) -> Reading:
        tokens, logits = canvas.answer[canvas.commitments(plan.window)], self._guided(outputs)
        if not len(tokens):
            return self._divided(logits, canvas, plan)
        logits, shadows = logits.split([logits.shape[0] - len(tokens), len(tokens)])
        reading = self._divided(logits, canvas, plan)
        reading.extras["shadow"] = Query(shadows, canvas.vocabulary, targets=tokens)
        return reading


@dataclass(frozen=True)
class Verified:
    bold: Ruled
    threshold: float

    def quota(self, canvas: Canvas, plan: StepPlan) -> int:
        return self.bold.quota(canvas, plan)

    def __call__(
        self, ranked: Ints, proposal: Proposal, canvas: Canvas, plan: StepPlan
    ) -> Decision:
        decision = self.bold(ranked, proposal, canvas, plan)
        if plan.index >= plan.steps - 1:
            return decision._replace(chosen=ranked)
        # Fewer are taken back than the last step committed, so the window does fill.
        most = sum(canvas.memory.get("commits", [_AT_A_BLOCKS_START])) - 1
        canvas.memory["commits"] = [len(decision.chosen)]
        if "shadow" not in proposal.extras:
            return decision
        support = np.exp(proposal.extras["shadow"].targets())
        doubtful = np.argsort(support, kind="stable")[: min(most, (support < self.threshold).sum())]
        reopened = canvas.commitments(plan.window)[doubtful] if len(decision.chosen) > 1 else NONE
        return decision._replace(reopened=reopened)
