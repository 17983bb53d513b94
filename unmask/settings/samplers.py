"""Our own orders and commit rules. A parameter after the step is the setting of that name."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from unmask.settings.parts import commit_rule, order

if TYPE_CHECKING:  # `unmask --help` lists these, and must not wait for NumPy
    from decoding.step_view import StepView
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


@commit_rule("threshold")
def _threshold(step: StepView, threshold: float) -> Bools:
    return step.confidence >= threshold


@commit_rule("apd")
def _apd(step: StepView, apd_aggressiveness: float) -> Bools:
    return step.confidence >= apd_level(step, apd_aggressiveness)


def apd_level(step: StepView, aggressiveness: float) -> float:
    """Holds at 0.9 for the first 15% of a window's steps, then falls along a cosine to 0.5."""
    if step.steps == 1:
        return (1 - aggressiveness) * 0.5
    progress = max(0.0, (step.index / (step.steps - 1) - 0.15) / 0.85)
    return (1 - aggressiveness) * (0.7 + 0.2 * math.cos(math.pi * progress))
