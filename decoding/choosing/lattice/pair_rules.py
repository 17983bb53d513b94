"""What is kept of the tables' pair scores, given what the model already knows.

Each rule takes pair scores [m-1, k, k], the candidates' log-probabilities [m, k] and which
positions are open [m], and gives the pair scores that the lattice uses.
"""

from collections.abc import Callable

import numpy as np

from decoding.choosing.lattice.kernels import sinkhorn
from decoding.types import Bools, Floats

PairRule = Callable[[Floats, Floats, Bools], Floats]

_ROUNDS = 15
_LEAST_LOG_PROB = -60.0  # keeps every scale finite


def as_they_are(pairs: Floats, log_probs: Floats, is_open: Bools) -> Floats:
    return pairs


def between_open(pairs: Floats, log_probs: Floats, is_open: Bools) -> Floats:
    """The model has seen a fixed neighbour, so the tables would count it twice."""
    pairs[~(is_open[:-1] & is_open[1:])] = 0
    return pairs


def coupled(pairs: Floats, log_probs: Floats, is_open: Bools) -> Floats:
    """Rescaled until the model's marginals are unchanged: dependence, and no preference."""
    probs = np.exp(np.maximum(log_probs - log_probs[:, :1], _LEAST_LOG_PROB))
    probs /= probs.sum(-1, keepdims=True)
    first, second = np.log(sinkhorn(np.exp(pairs), probs, _ROUNDS))
    pairs += first[:, :, None]
    pairs += second[:, None, :]
    return between_open(pairs, log_probs, is_open)
