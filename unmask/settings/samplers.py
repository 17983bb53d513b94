"""Our own orders and commit rules. A parameter after the step is the setting of that name."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from unmask.settings.parts import commit_rule, order

if TYPE_CHECKING:  # `unmask --help` lists these, and must not wait for NumPy
    from decoding.rules.step_view import StepView
    from decoding.types import Bools, Floats


@order("confidence")
def _confidence(step: StepView) -> Floats:
    return step.confidence


@order("entropy")
def _entropy(step: StepView) -> Floats:
    return -step.entropy


@order("margin")
def _margin(step: StepView) -> Floats:
    return step.margin


@order("path_margin")
def _path_margin(step: StepView) -> Floats:
    return step.path_margin


@order("path_probability")
def _path_probability(step: StepView) -> Floats:
    return step.path_probability


@order("random")
def _random(step: StepView) -> Floats:
    return step.rng.random(len(step.positions))


@order("autoregressive")
def _autoregressive(step: StepView, check_every: int) -> Floats:
    """BYOD's. The last step commits all, so it needs no check."""
    taken = step.index + 1
    due = taken < step.steps and (taken % check_every == 0 or taken == step.steps - 1)
    return step.causal_probability if due else step.confidence


@commit_rule("threshold")
def _threshold(step: StepView, threshold: float) -> Bools:
    return step.confidence >= threshold


@commit_rule("apd")
def _apd(step: StepView, apd_aggressiveness: float) -> Bools:
    return step.confidence >= apd_level(step, apd_aggressiveness)


@commit_rule("entropy")
def _entropy_bounded(step: StepView, entropy_bound: float) -> Bools:
    """EB-Sampler. The sum bounds the dependence among tokens that are written together."""
    import numpy as np

    entropies = step.entropy[step.ranked]
    return _prefix(step, entropies.cumsum() - np.maximum.accumulate(entropies) <= entropy_bound)


@commit_rule("profile")
def _profile(step: StepView, profile_margin: float) -> Bools:
    """Fast-dLLM++."""
    doubts = 1 - step.confidence[step.ranked]
    return _prefix(step, 1 - doubts.cumsum() - doubts > profile_margin)


@commit_rule("leap")
def _leap(step: StepView, threshold: float, leap_threshold: float, leap_radius: int) -> Bools:
    """LocalLeap."""
    anchors = step.confidence >= threshold
    near = (abs(step.positions[:, None] - step.positions[anchors]) <= leap_radius).any(1)
    return anchors | (near & (step.confidence >= leap_threshold))


@commit_rule("verify")
def _bold(step: StepView, threshold: float) -> Bools:
    """WINO's commits. Its rechecking needs more of the model than a step shows."""
    sure = (step.confidence >= threshold)[step.ranked]
    most = min(max(7 * len(sure) // 10, 5), 20)
    return (sure & (sure.cumsum() <= most))[step.ranked.argsort()]


# What these two do to written tokens is in decoding/rules/revising.py.
commit_rule("edit")(_threshold)
commit_rule("renoise")(_entropy_bounded)


def _prefix(step: StepView, passing: Bools) -> Bools:
    """`passing` is in rank order. True up to its first failure."""
    return ((~passing).cumsum() == 0)[step.ranked.argsort()]


def apd_level(step: StepView, aggressiveness: float) -> float:
    """Holds at 0.9 for the first 15% of a window's steps, then falls along a cosine to 0.5."""
    if step.steps == 1:
        return (1 - aggressiveness) * 0.5
    progress = max(0.0, (step.index / (step.steps - 1) - 0.15) / 0.85)
    return (1 - aggressiveness) * (0.7 + 0.2 * math.cos(math.pi * progress))
