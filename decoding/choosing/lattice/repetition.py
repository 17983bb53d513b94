"""Penalties on a pair of tokens that earlier edges of the block are likely to hold already,
or on one token twice.

Each takes the n positions' ids and log-probabilities [n, k], and a way to get the pair marginals
[n-1, k, k], and gives R [n-1, k, k].
"""

import math
from collections.abc import Callable

import numpy as np

from decoding.choosing.lattice.kernels import sum_over_earlier
from decoding.types import Floats, Ints

Repetition = Callable[[Ints, Floats, Callable[[], Floats]], Floats]

_LEAST_SURVIVAL = 1e-7


def _earlier(ids: Ints, log_probs: Floats, values: Floats) -> Floats:
    return sum_over_earlier(ids, np.isfinite(log_probs).sum(-1), values)


def _expected(ids: Ints, log_probs: Floats, marginals: Callable[[], Floats]) -> Floats:
    probs = np.exp(log_probs)
    return _earlier(ids, log_probs, probs[:-1, :, None] * probs[1:, None, :])


def _candidates(ids: Ints, log_probs: Floats, marginals: Callable[[], Floats]) -> Floats:
    n, k = ids.shape
    return _earlier(ids, log_probs, np.ones((n - 1, k, k)))


def _risk(ids: Ints, log_probs: Floats, marginals: Callable[[], Floats]) -> Floats:
    log_absent = np.log(np.maximum(1 - marginals(), _LEAST_SURVIVAL))
    survival = np.maximum(np.exp(_earlier(ids, log_probs, log_absent)), _LEAST_SURVIVAL)
    return np.log(9 / survival - 8)  # (s + 9(1 − s)) / s


def _doubled(ids: Ints, log_probs: Floats, marginals: Callable[[], Floats]) -> Floats:
    """Beside a fixed token the model can be trusted, so "100" can still be written."""
    is_open = np.isfinite(log_probs).sum(-1) > 1
    same = ids[:-1, :, None] == ids[1:, None, :]
    return (same & (is_open[:-1] & is_open[1:])[:, None, None]).astype(np.float64)


REPETITIONS: dict[str, Repetition] = {
    "expected": _expected,
    "candidates": _candidates,
    "risk": _risk,
    "doubled": _doubled,
}


def fade(step: int, fade_steps: int) -> float:
    """A falling logistic curve: exactly 1 at step 0, exactly 0 from step `fade_steps` − 1."""
    last = fade_steps - 1
    if step >= last:
        return 0.0

    def curve(t: int) -> float:
        return math.tanh(0.8 * (last / 2 - t))  # the logistic, shifted and scaled; cannot overflow

    return (curve(step) - curve(last)) / (curve(0) - curve(last))
