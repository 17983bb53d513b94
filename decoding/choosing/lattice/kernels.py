"""The lattice's inner loops, compiled. None is parallel, because ZeroGPU forks.

A chain has m positions, each with `sizes[i]` of at most k candidates:
edges [m-1, k, k] scores neighbours, and triples [m-2, k, k, k] (empty for a bigram chain) scores
three in a row. Scores are float64 logarithms, and sums are normalised locally, so that no
temperature overflows.
"""

from contextlib import suppress
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from decoding.types import Bools, Floats, Ints

Triples = NDArray[np.float32]

_NEGLIGIBLE = -120.0  # exp() of this is lost in float64, whichever factors it meets
_SLOTS = 8192
WIDEST_FACTOR = 40.0  # the most that |triple / T| may be in `sum_sweep`


def cached(kernel: Any) -> Any:
    with suppress(RuntimeError):  # with nowhere to write, it is compiled at each start
        kernel.enable_caching()
    return kernel


@cached
@njit(nogil=True)
def best_sweep(edges: Floats, triples: Triples, sizes: Ints) -> Floats:
    """[m-1, k, k]: the best score of all ways to arrive at each edge, without its own score."""
    arriving, k = np.zeros(edges.shape), edges.shape[1]
    best = np.empty(k if len(triples) else 1)
    for i in range(1, len(edges)):
        for b in range(sizes[i]):
            best[:] = -np.inf
            for a in range(sizes[i - 1]):
                before = arriving[i - 1, a, b] + edges[i - 1, a, b]
                if len(triples) == 0:
                    best[0] = max(best[0], before)
                    continue
                for c in range(k):
                    score = before + triples[i - 1, a, b, c]
                    best[c] = score if score > best[c] else best[c]
            for c in range(k):
                arriving[i, b, c] = best[c if len(triples) else 0]
    return arriving


@cached
@njit(nogil=True, error_model="numpy")
def sum_sweep(edges: Floats, factors: Triples, sizes: Ints, temperature: float) -> Floats:
    """The same with T·log Σ exp(score/T) for the best, and with exp(triples/T) as `factors`."""
    arriving, k, coldness = np.zeros(edges.shape), edges.shape[1], 1 / temperature
    weights, best, totals = np.zeros((k, k)), np.empty(k), np.empty(k)
    for i in range(1, len(edges)):
        best[:] = -np.inf
        for a in range(sizes[i - 1]):
            for b in range(sizes[i]):
                weights[a, b] = score = arriving[i - 1, a, b] + edges[i - 1, a, b]
                best[b] = score if score > best[b] else best[b]
        for a in range(sizes[i - 1]):
            for b in range(sizes[i]):
                weights[a, b] = np.exp(max((weights[a, b] - best[b]) * coldness, _NEGLIGIBLE))
        for b in range(sizes[i]):
            plain, totals[:] = 0.0, 0.0
            for a in range(sizes[i - 1]):
                weight = weights[a, b]
                plain += weight
                for c in range(k if len(factors) else 0):
                    totals[c] += weight * factors[i - 1, a, b, c]
            arriving[i, b] = best[b] + temperature * np.log(plain)
            for c in range(sizes[i + 1] if len(factors) else 0):
                if totals[c] != plain:  # most (b, c) end no known triple
                    arriving[i, b, c] = best[b] + temperature * np.log(totals[c])
    return arriving


@cached
@njit(nogil=True)
def trace_back(
    arriving: Floats, edges: Floats, triples: Triples, sizes: Ints, noise: Floats
) -> Ints:
    """The best path, last to first. Gumbel `noise` [m, k] times T makes each pick an exact draw.

    The last position has one candidate.
    """
    path = np.zeros(len(sizes), np.int64)
    for i in range(len(edges) - 1, -1, -1):
        b, best = path[i + 1], -np.inf
        for a in range(sizes[i]):
            score = arriving[i, a, b] + edges[i, a, b] + noise[i, a]
            if i < len(triples):
                score += triples[i, a, b, path[i + 2]]
            if score > best:
                best, path[i] = score, a
    return path


@cached
@njit(nogil=True)
def level(terms: Floats | Triples, rows: Ints, favourites: Ints) -> None:
    """Gives every candidate of these rows the pair or triple terms of its favourite, in place.

    The model alone then decides such a row, also in a draw or under a constraint, and its
    neighbours are still fitted to the favourite.
    """
    k, axes = terms.shape[1], terms.ndim - 1
    for axis in range(axes):
        split = terms.reshape(len(terms), k**axis, k, k ** (axes - axis - 1))
        for i in range(len(rows)):
            edge = rows[i] - axis  # the one that has this row on this axis
            if 0 <= edge < len(terms):
                for before, column, after in np.ndindex(split.shape[1:]):
                    split[edge, before, column, after] = split[edge, before, favourites[i], after]


@cached
@njit(nogil=True)
def find_repeats(ids: Ints, is_open: Bools, written: Ints, size: int) -> Ints:
    """Returns flat cells of [m - size + 1, k, …, k], one for each match with a run in `written`."""
    (m, k), places = ids.shape, max(len(written) - size + 1, 0)
    cells, count = np.empty((m - size + 1) * places, np.int64), 0
    for row in range(m - size + 1):
        for place in range(places if is_open[row : row + size].any() else 0):
            cell = row
            for j in range(size):
                token, column = written[place + j], 0
                while token >= 0 and column < k and ids[row + j, column] != token:
                    column += 1
                if token < 0 or column == k:
                    break
                cell = cell * k + column
            else:
                cells[count], count = cell, count + 1
    return cells[:count]


@cached
@njit(nogil=True)
def sum_over_earlier(ids: Ints, sizes: Ints, values: Floats) -> Floats:
    """For each pair of ids on each edge, the sum of its `values` on the earlier edges."""
    offered = np.zeros(_SLOTS, np.int32)  # ids that share a slot only cost a little time
    for token in ids.ravel():
        offered[token & (_SLOTS - 1)] += 1
    totals = {-1: 0.0}  # by pair
    sums, seconds = np.zeros(values.shape), np.empty(ids.shape[1], np.int64)
    for i in range(len(values)):
        count = 0  # a pair can recur only if both of its ids do
        for b in range(sizes[i + 1]):
            seconds[count] = b
            count += offered[ids[i + 1, b] & (_SLOTS - 1)] > 1
        for a in range(sizes[i]):
            for b in seconds[: count * (offered[ids[i, a] & (_SLOTS - 1)] > 1)]:
                key = (ids[i, a] << 32) + ids[i + 1, b]
                sums[i, a, b] = earlier = totals.get(key, 0.0)
                totals[key] = earlier + values[i, a, b]
    return sums


@cached
@njit(nogil=True, error_model="numpy", fastmath=True)
def sinkhorn(affinities: Floats, probs: Floats, rounds: int) -> Floats:
    """Scales u and v, [2, m-1, k], for which p(a)·u(a)·affinity(a, b)·v(b)·p(b) has marginals p."""
    edges, k = affinities.shape[:2]
    scales, totals, weighted = np.ones((2, edges, k)), np.empty(k), np.empty(k)
    for i in range(edges):
        for _ in range(rounds):
            for b in range(k):
                totals[b], weighted[b] = 0, scales[1, i, b] * probs[i + 1, b]
            for a in range(k):
                total = 0.0
                for b in range(k):
                    total += affinities[i, a, b] * weighted[b]
                scales[0, i, a] = scale = 1 / total
                for b in range(k):
                    totals[b] += affinities[i, a, b] * (scale * probs[i, a])
            for b in range(k):
                scales[1, i, b] = 1 / totals[b]
    return scales
