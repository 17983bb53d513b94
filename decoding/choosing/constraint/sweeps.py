"""Sums and maxima over the paths of a constrained lattice, compiled."""

from typing import NamedTuple

import numpy as np
from numba import njit

from decoding.choosing.constraint.kernels import Small
from decoding.choosing.lattice.kernels import Triples, cached
from decoding.types import Floats, Ints


class Adjacency(NamedTuple):
    """The arcs on one side of each node: `arcs[starts[n] : starts[n+1]]`."""

    starts: Ints
    arcs: Ints
    columns: Small  # of each arc's far node, by arc


@cached
@njit(nogil=True)
def adjacency(near: Small, far_columns: Small, nodes: int) -> Adjacency:
    starts = np.zeros(nodes + 2, np.int64)
    for node in near:
        starts[node + 2] += 1
    starts, arcs = starts.cumsum(), np.empty(len(near), np.int64)
    for arc, node in enumerate(near):
        arcs[starts[node + 1]] = arc
        starts[node + 1] += 1
    return Adjacency(starts, arcs, far_columns)


@cached
@njit(nogil=True, error_model="numpy")
def sweep(
    order: Ints,
    rows: Small,
    columns: Small,
    sides: tuple[Adjacency, Adjacency],
    scores: Floats,
    triples: Triples,
    temperature: float,
    are_factors: bool,
) -> Floats:
    """Scores the ways to arrive at each arc: the best, or T·log Σ exp(score/T).

    With `are_factors`, the triples are exp(triples/T).
    """
    (before, after), k = sides, triples.shape[1]
    arriving, by_column, found = np.zeros(len(scores)), np.empty(k), np.empty(k)
    nothing = 0.0 if are_factors else -np.inf
    for node in order:
        incoming = before.arcs[before.starts[node] : before.starts[node + 1]]
        best, by_column[:], found[:] = -np.inf, nothing, nothing
        for arc in incoming:
            best = max(best, arriving[arc] + scores[arc])
        for arc in incoming:
            a, gap = before.columns[arc], arriving[arc] + scores[arc] - best
            if are_factors:
                by_column[a] += np.exp(gap / temperature)
            else:
                by_column[a] = _joined(by_column[a], gap, temperature)
        for a in range(k):
            weight = by_column[a]
            if weight == nothing:
                continue
            if len(triples) == 0:
                found[0] = (
                    found[0] + weight if are_factors else _joined(found[0], weight, temperature)
                )
                continue
            terms = triples[rows[node] - 1, a, columns[node]]
            if are_factors:
                for c in range(k):
                    found[c] += weight * terms[c]
            elif temperature:
                for c in range(k):
                    found[c] = _joined(found[c], weight + terms[c], temperature)
            else:
                for c in range(k):
                    found[c] = max(found[c], weight + terms[c])
        last, logarithm = -1.0, 0.0  # most columns end no known triple, and share one
        for arc in after.arcs[after.starts[node] : after.starts[node + 1]]:
            value = found[after.columns[arc] if len(triples) else 0]
            if are_factors and value != last:
                last, logarithm = value, temperature * np.log(value)
            arriving[arc] = best + (logarithm if are_factors else value)
    return arriving


@njit(nogil=True, inline="always")
def _joined(x: float, y: float, temperature: float) -> float:
    return (
        temperature * np.logaddexp(x / temperature, y / temperature) if temperature else max(x, y)
    )
