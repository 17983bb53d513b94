"""The lattice's inner loops, compiled. None is parallel, because ZeroGPU forks.

A chain has m positions, each with `sizes[i]` of at most k candidates:
edges [m-1, k, k] scores neighbours, and triples [m-2, k, k, k] (empty for a bigram chain) scores
three in a row. Scores stay in log space and float64, so every temperature is exact.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from decoding.types import Floats, Ints

Triples = NDArray[np.float32]

_NEGLIGIBLE = -40.0  # exp() of this is lost beside 1 in float64


@njit(cache=True, nogil=True, error_model="numpy")
def _soft_maximum(scores: Floats, count: int, temperature: float) -> float:
    """T·log Σ exp(score/T), which is the maximum at T = 0."""
    best = scores[0]
    for index in range(1, count):
        best = max(best, scores[index])
    if temperature == 0 or count == 1:
        return best
    total, coldness = 0.0, 1 / temperature
    for index in range(count):
        gap = (scores[index] - best) * coldness
        if gap > _NEGLIGIBLE:
            total += np.exp(gap)
    return best + temperature * np.log(total)


@njit(cache=True, nogil=True, error_model="numpy")
def sweep(edges: Floats, triples: Triples, sizes: Ints, temperature: float) -> Floats:
    """[m-1, k, k]: the soft maximum over all ways to arrive at each edge, without its own score."""
    arriving = np.zeros(edges.shape)
    k = edges.shape[1]
    before, with_triple, touched = np.empty(k), np.empty(k), np.zeros(k, np.bool_)
    for i in range(1, len(edges)):
        for b in range(sizes[i]):
            for a in range(sizes[i - 1]):
                before[a] = arriving[i - 1, a, b] + edges[i - 1, a, b]
            plain = _soft_maximum(before, sizes[i - 1], temperature)
            for c in range(sizes[i + 1]):
                arriving[i, b, c] = plain
            if len(triples) == 0:
                continue
            # Most (b, c) end no known triple, and the plain value stands.
            for a in range(sizes[i - 1]):
                for c in range(sizes[i + 1]):
                    touched[c] |= triples[i - 1, a, b, c] != 0
            for c in range(sizes[i + 1]):
                if touched[c]:
                    touched[c] = False
                    for a in range(sizes[i - 1]):
                        with_triple[a] = before[a] + triples[i - 1, a, b, c]
                    arriving[i, b, c] = _soft_maximum(with_triple, sizes[i - 1], temperature)
    return arriving


@njit(cache=True, nogil=True)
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


@njit(cache=True, nogil=True)
def sum_over_earlier(ids: Ints, sizes: Ints, values: Floats) -> Floats:
    """For each pair of ids on each edge, the sum of its `values` on the earlier edges."""
    bits = 1
    while 1 << bits < 2 * values.size:
        bits += 1
    slots = 1 << bits
    keys, totals = np.zeros(slots, np.int64), np.zeros(slots)  # an open-addressed hash table
    sums = np.zeros(values.shape)
    for i in range(len(values)):
        for a in range(sizes[i]):
            for b in range(sizes[i + 1]):
                key = (ids[i, a] << 32) + ids[i + 1, b] + 1
                slot = (key * 0x2545F4914F6CDD1D) >> (64 - bits) & (slots - 1)
                while keys[slot] != 0 and keys[slot] != key:
                    slot = (slot + 1) & (slots - 1)
                keys[slot] = key
                sums[i, a, b] = totals[slot]
                totals[slot] += values[i, a, b]
    return sums


@njit(cache=True, nogil=True, error_model="numpy", fastmath=True)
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
