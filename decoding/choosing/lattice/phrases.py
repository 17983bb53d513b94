"""A penalty on the pairs and triples of tokens that the answer already holds."""

from dataclasses import dataclass

import numpy as np

from decoding.choosing.lattice.kernels import find_repeats
from decoding.types import Bools, Ints

Cells = tuple[Ints, ...]  # indexes [m-1, k, k] for pairs, and [m-2, k, k, k] for triples

TRIPLE_FACTOR = 2.0  # a triple costs this many times as much as a pair


@dataclass(frozen=True)
class PhrasePenalty:
    strength: float  # taken off the score of each repeated pair
    order: int = 3  # at 2, triples cost nothing more than their two pairs


def repeated_cells(ids: Ints, is_open: Bools, written: Ints, size: int) -> Cells:
    """Finds the runs of `size` candidates that also stand in `written`, each listed once.

    `ids` is [m, k], and `written` is negative where it has no token. A run of fixed positions is
    left out, since it is part of every path.
    """
    shape = len(ids) - size + 1, *[ids.shape[1]] * size
    return np.unravel_index(np.unique(find_repeats(ids, is_open, written, size)), shape)
