"""Our own orders and commit rules. A parameter after the step is the setting of that name.

`unmask --help` lists these and must not wait for NumPy or torch, so parts import those late.
A rule that also takes tokens back has a class in `decoding.rules`, which `plan.py` wraps around it.
"""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING

from unmask.settings.parts import registering

if TYPE_CHECKING:
    from decoding.rules.step_view import StepView
    from decoding.types import Bools, Floats

order = partial(registering, "order", ours=True)
commit_rule = partial(registering, "commit", ours=True)


def _its_threshold(step: StepView, threshold: float, **_: object) -> float:
    return threshold


@order("confidence", is_probability=True)
def _confidence(step: StepView) -> Floats:
    return step.confidence


@order("entropy")
def _entropy(step: StepView) -> Floats:
    return -step.entropy


@order("margin")
def _margin(step: StepView) -> Floats:
    return step.margin


@order("path_margin", needs_lattice=True)
def _path_margin(step: StepView) -> Floats:
    return step.path_margin


@order("path_probability", needs_lattice=True, is_probability=True)
def _path_probability(step: StepView) -> Floats:
    return step.path_probability


@order("random")
def _random(step: StepView) -> Floats:
    return step.rng.random(len(step.positions))


@order(
    "autoregressive",
    requires="causal base",
    extra_forwards=lambda forwards, blocks, check_every, **_: forwards // check_every + blocks,
)
def _autoregressive(step: StepView, check_every: int) -> Floats:
    """Ranks as BYOD does. The last step commits all, so it needs no check."""
    taken = step.index + 1
    due = taken < step.steps and (taken % check_every == 0 or taken == step.steps - 1)
    return step.causal_probability if due else step.confidence


@commit_rule("threshold", level=_its_threshold)
def _threshold(step: StepView, threshold: float) -> Bools:
    return step.confidence >= threshold


def _apd_level(step: StepView, apd_aggressiveness: float) -> float:
    """Holds at 0.9 for the first 15% of a window's steps, then falls along a cosine to 0.5."""
    if step.steps == 1:
        return (1 - apd_aggressiveness) * 0.5
    progress = max(0.0, (step.index / (step.steps - 1) - 0.15) / 0.85)
    return (1 - apd_aggressiveness) * (0.7 + 0.2 * math.cos(math.pi * progress))


@commit_rule("apd", level=_apd_level)
def _apd(step: StepView, apd_aggressiveness: float) -> Bools:
    return step.confidence >= _apd_level(step, apd_aggressiveness)


@commit_rule("entropy")
def _entropy_bounded(step: StepView, entropy_bound: float) -> Bools:
    """Commits as EB-Sampler. The sum bounds the dependence among tokens written together."""
    import numpy as np

    entropies = step.entropy[step.ranked]
    return _prefix(step, entropies.cumsum() - np.maximum.accumulate(entropies) <= entropy_bound)


@commit_rule("profile")
def _profile(step: StepView, profile_margin: float) -> Bools:
    """Commits as Fast-dLLM++."""
    doubts = 1 - step.confidence[step.ranked]
    return _prefix(step, 1 - doubts.cumsum() - doubts > profile_margin)


@commit_rule("leap", level=_its_threshold)
def _leap(step: StepView, threshold: float, leap_threshold: float, leap_radius: int) -> Bools:
    """Commits as LocalLeap."""
    anchors = step.confidence >= threshold
    near = (abs(step.positions[:, None] - step.positions[anchors]) <= leap_radius).any(1)
    return anchors | (near & (step.confidence >= leap_threshold))


@commit_rule(
    "verify",
    requires="shadows",
    uses=("verify_threshold",),
    reopens=True,
    extra_passes=1,
    level=_its_threshold,
)
def _bold(step: StepView, threshold: float) -> Bools:
    """Commits as WINO."""
    sure = (step.confidence >= threshold)[step.ranked]
    most = min(max(7 * len(sure) // 10, 5), 20)
    return (sure & (sure.cumsum() <= most))[step.ranked.argsort()]


commit_rule(
    "edit",
    uses=("edit_threshold", "edit_steps"),
    requires="no lead",
    replaces=True,
    under_a_constraint="threshold",
    extra_forwards=lambda forwards, blocks, edit_steps, **_: blocks * edit_steps,
    level=_its_threshold,
)(_threshold)
commit_rule("renoise", uses=("stable_steps", "stable_entropy"), requires="no lead", replaces=True)(
    _entropy_bounded
)


def _prefix(step: StepView, passing: Bools) -> Bools:
    """Marks the positions up to the first failure in `passing`, which is in rank order."""
    return ((~passing).cumsum() == 0)[step.ranked.argsort()]
