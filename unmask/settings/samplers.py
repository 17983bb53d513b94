"""Our own orders and commit rules. A parameter after the step is the setting of that name.

`unmask --help` lists these and must not wait for NumPy or torch, so parts import those late.
"""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING

from unmask.settings.parts import Requirement, registering

if TYPE_CHECKING:
    from decoding.reading.readers import ViewReader
    from decoding.rules.commitment import Commitment, Ruled
    from decoding.rules.step_view import StepView
    from decoding.types import Bools, Floats
    from unmask.settings.schema import Settings

order = partial(registering, "order", ours=True)
commit_rule = partial(registering, "commit", ours=True)


def _its_threshold(step: StepView, settings: Settings) -> float:
    return settings.threshold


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
    requires=Requirement(
        lambda model: model.traits.causal_base, "needs a BYOD adapter on its causal base."
    ),
    extra_forwards=lambda settings, forwards, blocks: forwards // settings.check_every + blocks,
)
def _autoregressive(step: StepView, check_every: int) -> Floats:
    """BYOD's. The last step commits all, so it needs no check."""
    taken = step.index + 1
    due = taken < step.steps and (taken % check_every == 0 or taken == step.steps - 1)
    return step.causal_probability if due else step.confidence


@commit_rule("threshold", level=_its_threshold)
def _threshold(step: StepView, threshold: float) -> Bools:
    return step.confidence >= threshold


@commit_rule("apd", level=lambda step, settings: _apd_level(step, settings.apd_aggressiveness))
def _apd(step: StepView, apd_aggressiveness: float) -> Bools:
    return step.confidence >= _apd_level(step, apd_aggressiveness)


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


@commit_rule("leap", level=_its_threshold)
def _leap(step: StepView, threshold: float, leap_threshold: float, leap_radius: int) -> Bools:
    """LocalLeap."""
    anchors = step.confidence >= threshold
    near = (abs(step.positions[:, None] - step.positions[anchors]) <= leap_radius).any(1)
    return anchors | (near & (step.confidence >= leap_threshold))


def _shadow_reader() -> type[ViewReader]:
    from decoding.rules.verifying import ShadowReader

    return ShadowReader


def _verified(ruled: Ruled, settings: Settings) -> Commitment:
    from decoding.rules.verifying import Verified

    return Verified(ruled, settings.verify_threshold)


@commit_rule(
    "verify",
    requires=Requirement(
        lambda model: model.shadows,
        "needs a bidirectional model with unshifted logits, run by our own transformer; choose "
        "another commit rule.",
    ),
    uses=("verify_threshold",),
    reopens=True,
    extra_passes=1,
    level=_its_threshold,
    commitment=_verified,
    reader=_shadow_reader,
)
def _bold(step: StepView, threshold: float) -> Bools:
    """WINO's commits."""
    sure = (step.confidence >= threshold)[step.ranked]
    most = min(max(7 * len(sure) // 10, 5), 20)
    return (sure & (sure.cumsum() <= most))[step.ranked.argsort()]


def _editing(ruled: Ruled, settings: Settings) -> Commitment:
    from decoding.rules.revising import Editing

    return Editing(ruled, settings.edit_threshold, settings.edit_steps)


def _renoising(ruled: Ruled, settings: Settings) -> Commitment:
    from decoding.rules.revising import Renoising

    return Renoising(ruled.rule, settings.stable_steps, settings.stable_entropy)


_WITHOUT_A_LEAD = Requirement(
    lambda model: not model.traits.lead,
    "cannot revise a token that comes from this model's causal pass; choose another commit rule.",
)
commit_rule(
    "edit",
    uses=("edit_threshold", "edit_steps"),
    requires=_WITHOUT_A_LEAD,
    replaces=True,
    under_a_constraint="threshold",
    extra_forwards=lambda settings, forwards, blocks: blocks * settings.edit_steps,
    level=_its_threshold,
    commitment=_editing,
)(_threshold)
commit_rule(
    "renoise",
    uses=("stable_steps", "stable_entropy"),
    requires=_WITHOUT_A_LEAD,
    replaces=True,
    commitment=_renoising,
)(_entropy_bounded)


def _prefix(step: StepView, passing: Bools) -> Bools:
    """`passing` is in rank order. True up to its first failure."""
    return ((~passing).cumsum() == 0)[step.ranked.argsort()]


def _apd_level(step: StepView, aggressiveness: float) -> float:
    """Holds at 0.9 for the first 15% of a window's steps, then falls along a cosine to 0.5."""
    if step.steps == 1:
        return (1 - aggressiveness) * 0.5
    progress = max(0.0, (step.index / (step.steps - 1) - 0.15) / 0.85)
    return (1 - aggressiveness) * (0.7 + 0.2 * math.cos(math.pi * progress))
