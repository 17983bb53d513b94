"""Commit rules under which no token of a window lasts until all of them do."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from decoding.canvas import Canvas
from decoding.rules.commitment import Decision, Ruled
from decoding.rules.step_view import StepView
from decoding.types import Bools, Ints, Proposal, Tick


@dataclass
class Editing:
    """LLaDA2.1: while masks are filled, a written token gives way to a confident other one."""

    fill: Ruled
    threshold: float
    most_steps: int  # over a window with no mask left
    _steps: int = 0

    def quota(self, canvas: Canvas, tick: Tick) -> int:
        return self.fill.quota(canvas, tick)

    def __call__(self, ranked: Ints, proposal: Proposal, canvas: Canvas, tick: Tick) -> Decision:
        decision = self.fill(ranked, proposal, canvas, tick)
        there = canvas.answer[proposal.positions]
        masked = there == canvas.vocabulary.mask_id
        replaced = ~masked & (proposal.tokens != there) & (proposal.confidence > self.threshold)
        chosen = np.concatenate([decision.chosen, ranked[replaced[ranked]]])
        self._steps = 0 if masked[ranked].any() else self._steps + 1
        goes_on = len(chosen) > 0 and self._steps < self.most_steps
        return decision._replace(chosen=chosen, tentative=goes_on)


@dataclass
class Renoising:
    """DiffusionGemma: each step accepts some tokens for the next step alone, and the rest are noise
    again. The window's last step takes the likeliest tokens.
    """

    accept: Callable[[StepView], Bools]
    stable_steps: int
    stable_entropy: float
    _history: list[list[int]] = field(default_factory=list)

    def quota(self, canvas: Canvas, tick: Tick) -> int:
        return 1

    def __call__(self, ranked: Ints, proposal: Proposal, canvas: Canvas, tick: Tick) -> Decision:
        step, likeliest = (
            StepView(tick.index, tick.steps, canvas.rng, proposal, ranked),
            proposal.likeliest(),
        )
        tokens = likeliest.tokens[: len(ranked)].tolist()
        earlier = self._history[: self.stable_steps] if tick.index else []
        self._history = [tokens, *earlier]
        stable = earlier.count(tokens) == self.stable_steps
        if tick.index == tick.steps - 1 or (stable and step.entropy.mean() < self.stable_entropy):
            return Decision(ranked, instead=likeliest)
        accepted = self.accept(step)
        dropped = step.positions[~accepted]
        reopened = dropped[canvas.answer[dropped] != canvas.vocabulary.mask_id]
        return Decision(np.flatnonzero(accepted), reopened=reopened, tentative=True)
