"""The constraint's inner loops, compiled.

An automaton's moves are listed by the state that they leave: those of state s are
starts[s] … starts[s+1] − 1, each with its class in `on` and its next state in `to`.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from decoding.choosing.lattice.kernels import Triples, cached
from decoding.types import Bools, Floats, Ints

Small = NDArray[np.int32]


class Moves(NamedTuple):
    starts: Ints
    on: Ints
    to: Ints


@cached
@njit(nogil=True)
def walk(targets: Small, data: NDArray[np.uint8], starts: Ints, stops: Ints) -> Small:
    """[texts, states]: where each text, data[start:stop], leads from each state; -1 for nowhere."""
    reached = np.empty((len(starts), len(targets)), np.int32)
    for text in range(len(starts)):
        for first in range(len(targets)):
            state, at = np.int32(first), starts[text]
            while at < stops[text] and state >= 0:
                state, at = targets[state, data[at]], at + 1
            reached[text, first] = state
    return reached


@cached
@njit(nogil=True)
def trim(moves: Moves, allowed: Bools, entry: int, exits: Bools) -> tuple[Bools, Bools]:
    """The states [m+1, S] and the classes [m, C] that lie on a path from `entry` to an exit."""
    m, (starts, on, to) = len(allowed), moves
    ahead = np.zeros((m + 1, len(exits)), np.bool_)
    ahead[m] = exits
    for i in range(m - 1, -1, -1):
        for state in range(len(exits)):
            for move in range(starts[state], starts[state + 1]):
                if allowed[i, on[move]] and ahead[i + 1, to[move]]:
                    ahead[i, state] = True
                    break
    live, usable = np.zeros_like(ahead), np.zeros_like(allowed)
    live[0, entry] = ahead[0, entry]
    for i in range(m):
        for source in np.flatnonzero(live[i]):
            for move in range(starts[source], starts[source + 1]):
                if allowed[i, on[move]] and ahead[i + 1, to[move]]:
                    live[i + 1, to[move]] = usable[i, on[move]] = True
    return live, usable


@cached
@njit(nogil=True)
def values_ahead(moves: Moves, scores: Floats, live: Bools, summed: bool) -> Floats:
    """[m+1, S]: the best, or the log of the summed, score of the ways on from each live state."""
    starts, on, to = moves
    values = np.where(live, 0.0, -np.inf)
    for i in range(len(scores) - 1, -1, -1):
        for state in np.flatnonzero(live[i]):
            best, total = -np.inf, 0.0
            for move in range(starts[state], starts[state + 1]):
                best = max(best, scores[i, on[move]] + values[i + 1, to[move]])
            if summed and best > -np.inf:
                for move in range(starts[state], starts[state + 1]):
                    total += np.exp(scores[i, on[move]] + values[i + 1, to[move]] - best)
                best += np.log(total)
            values[i, state] = best
    return values


@cached
@njit(nogil=True)
def shortlist(
    log_probs: NDArray[np.float32], classes: NDArray[np.uint32], usable: Bools, k: int
) -> tuple[Ints, Floats, Ints, Floats]:
    """Each row's k best usable ids, and each class's best id, with their log-probabilities."""
    ids, tops = np.zeros((len(usable), k), np.int64), np.full((len(usable), k), -np.inf)
    best_ids, bests = np.zeros(usable.shape, np.int64), np.full(usable.shape, -np.inf)
    bars = np.empty(usable.shape[1], np.float32)  # what a token must beat to matter
    for row in range(len(usable)):
        values, top, best = log_probs[row], tops[row], bests[row]
        bars[:] = -np.inf
        for token in range(len(values)):
            value, kind = values[token], classes[token]
            if not value > bars[kind]:
                continue
            if value > best[kind]:
                best[kind], best_ids[row, kind] = value, token
            if usable[row, kind] and value > top[-1]:
                at = k - 1
                while at > 0 and value > top[at - 1]:
                    top[at], ids[row, at] = top[at - 1], ids[row, at - 1]
                    at -= 1
                top[at], ids[row, at] = value, token
            bars[kind] = min(best[kind], top[-1]) if usable[row, kind] else best[kind]
    return ids, tops, best_ids, bests


@cached
@njit(nogil=True)
def product(targets: Small, offered: Ints, live: Bools, entry: int, most: int) -> tuple[Any, Any]:
    """The lattice times the automaton. `offered` [m+2, k] holds classes, and -1 for none.

    Nodes [3, nodes] are a row, a column and the state after it; the first and the last row have
    one each. Arcs [2, arcs] join nodes, in the order of their sources. None beyond `most`.
    """
    rows, k = offered.shape
    nodes, arcs = np.empty((3, most + 1), np.int32), np.empty((2, most), np.int32)
    nodes[0, 0], nodes[1, 0], nodes[2, 0] = 0, 0, entry
    known = np.zeros((len(targets), k), np.int32)  # the latest node of each state and column
    made, joined, source = 1, 0, 0
    while source < made and nodes[0, source] < rows - 1:
        row, state = nodes[0, source] + 1, nodes[2, source]
        for column in range(k if row < rows - 1 else 1):
            after = 0
            if row < rows - 1:
                after = targets[state, offered[row, column]] if offered[row, column] >= 0 else -1
                if after < 0 or not live[row, after]:
                    continue
            if joined == most:
                return nodes[:, :0], arcs[:, :0]
            if nodes[0, known[after, column]] != row:
                nodes[0, made], nodes[1, made], nodes[2, made] = row, column, after
                known[after, column], made = made, made + 1
            arcs[0, joined], arcs[1, joined] = source, known[after, column]
            joined += 1
        source += 1
    return nodes[:, :made], arcs[:, :joined]


class Side(NamedTuple):
    """The arcs on one side of each node: `arcs[starts[n] : starts[n+1]]`."""

    starts: Ints
    arcs: Ints
    columns: Small  # of each arc's far node, by arc


@cached
@njit(nogil=True)
def side(near: Small, far_columns: Small, nodes: int) -> Side:
    starts = np.zeros(nodes + 2, np.int64)
    for node in near:
        starts[node + 2] += 1
    starts, arcs = starts.cumsum(), np.empty(len(near), np.int64)
    for arc, node in enumerate(near):
        arcs[starts[node + 1]] = arc
        starts[node + 1] += 1
    return Side(starts, arcs, far_columns)


@cached
@njit(nogil=True, error_model="numpy")
def sweep(
    order: Ints,
    rows: Small,
    columns: Small,
    sides: tuple[Side, Side],
    scores: Floats,
    triples: Triples,
    temperature: float,
    are_factors: bool,
) -> Floats:
    """For each arc, the best score of the ways to arrive at it, or T·log Σ exp(score/T).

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
