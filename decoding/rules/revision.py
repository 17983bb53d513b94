"""Commit rules under which no token of a window lasts until all of them do."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from decoding.canvas import Canvas
from decoding.rules.commitment import Decision, Ruled
from decoding.rules.step_view import StepView
from decoding.types import Bools, Ints, Proposal, StepPlan


@dataclass(frozen=True)
class Editing:
    """LLaDA2.1: while masks are filled, a written token gives way to a confident other one."""

    fill: Ruled
    threshold: float
    most_steps: int  # over a window with no mask left

    def quota(self, canvas: Canvas, plan: StepPlan) -> int:
        return self.fill.quota(canvas, plan)

    def __call__(
        self, ranked: Ints, proposal: Proposal, canvas: Canvas, plan: StepPlan
    ) -> Decision:
        decision = self.fill(ranked, proposal, canvas, plan)
        there = canvas.answer[proposal.positions]
        masked = there == canvas.vocabulary.mask_id
        replaced = ~masked & (proposal.tokens != there) & (proposal.confidence > self.threshold)
        chosen = np.concatenate([decision.chosen, ranked[replaced[ranked]]])
        taken = 0 if masked[ranked].any() else sum(canvas.memory.get("edits", ())) + 1
        canvas.memory["edits"] = [taken]
        goes_on = len(chosen) > 0 and taken < self.most_steps
        return decision._replace(chosen=chosen, tentative=goes_on)


@dataclass(frozen=True)
class Renoising:
    """DiffusionGemma: each step accepts some tokens for the next step alone, and the rest are noise
    again. The window's last step takes the likeliest tokens.
    """

    accept: Callable[[StepView], Bools]
    stable_steps: int
    stable_entropy: float

    def quota(self, canvas: Canvas, plan: StepPlan) -> int:
        return 1

    def __call__(
        self, ranked: Ints, proposal: Proposal, canvas: Canvas, plan: StepPlan
    ) -> Decision:
        step, likeliest = StepView(canvas, plan, proposal, ranked), proposal.likeliest()
        tokens, memory = likeliest.tokens[: len(ranked)].tolist(), canvas.memory
        same = plan.index > 0 and memory.get("likeliest") == tokens
        unchanged = sum(memory.get("unchanged", ())) + 1 if same else 0
        memory["likeliest"], memory["unchanged"] = tokens, [unchanged]
        stable = unchanged >= self.stable_steps and step.entropy.mean() < self.stable_entropy
        if plan.index >= plan.steps - 1 or stable:
            return Decision(ranked, instead=likeliest)
        accepted = self.accept(step)
        dropped = step.positions[~accepted]
        reopened = dropped[canvas.answer[dropped] != canvas.vocabulary.mask_id]
        return Decision(np.flatnonzero(accepted), reopened=reopened, tentative=True)
