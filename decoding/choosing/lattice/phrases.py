"""A penalty on the pairs and triples of tokens that the answer already holds."""

from dataclasses import dataclass

import numpy as np

from decoding.types import Bools, Ints

Cells = tuple[Ints, ...]  # indexes [m-1, k, k] for pairs, and [m-2, k, k, k] for triples

TRIPLE_FACTOR = 2.0  # a triple costs this many times as much as a pair


@dataclass(frozen=True)
class PhrasePenalty:
    strength: float  # taken off the score of each repeated pair
    order: int = 3  # at 2, triples cost nothing more than their two pairs


def repeated_cells(ids: Ints, is_open: Bools, written: Ints, size: int) -> Cells:
    """The runs of `size` candidates that also stand in `written`, each listed once.

    `ids` is [m, k], and `written` is negative where it has no token. A run of fixed positions is
    left out, since it is part of every path.
    """
    m, k = ids.shape
    starts, places = m - size + 1, max(len(written) - size + 1, 0)
    same = ids[:, None, :] == written[None, :, None]  # [m, written, k]
    offered, columns = same.any(-1) & (written >= 0), same.argmax(-1)
    found = np.all([offered[j : j + starts, j : j + places] for j in range(size)], axis=0)
    found &= np.any([is_open[j : j + starts] for j in range(size)], axis=0)[:, None]
    rows, at = np.nonzero(found)
    cells = rows, *(columns[rows + j, at + j] for j in range(size))
    shape = starts, *[k] * size
    return np.unravel_index(np.unique(np.ravel_multi_index(cells, shape)), shape)
