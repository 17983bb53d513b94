"""The constraint's inner loops, compiled.

An automaton's moves are listed by the state that they leave: those of state s are
starts[s] … starts[s+1] − 1, each with its class in `on` and its next state in `to`.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from decoding.choosing.lattice.kernels import cached
from decoding.types import Bools, Floats, Ints

Small = NDArray[np.int32]

CHUNK = 256  # ids


class Moves(NamedTuple):
    starts: Ints
    on: Small
    to: Small


class Rare(NamedTuple):
    """The tokens outside the largest class, by chunk of the vocabulary."""

    common: int  # that class
    ids: Ints
    starts: Ints  # [chunks + 1]


@njit(nogil=True, inline="always")
def _target(moves: Moves, state: int, kind: int) -> int:
    """Returns the next state, or -1. A state's moves are in the order of their classes."""
    if state < 0:
        return -1
    low, high = moves.starts[state], moves.starts[state + 1]
    while low < high:
        middle = (low + high) // 2
        if moves.on[middle] == kind:
            return moves.to[middle]
        low, high = (middle + 1, high) if moves.on[middle] < kind else (low, middle)
    return -1


@cached
@njit(nogil=True)
def walk(moves: Moves, kinds: NDArray[np.uint32], entry: int) -> Ints:
    """Returns the states [m+1] along these classes; -1 once they have left the automaton."""
    states = np.full(len(kinds) + 1, entry)
    for i in range(len(kinds)):
        states[i + 1] = _target(moves, states[i], kinds[i])
    return states


@cached
@njit(nogil=True)
def can_swap(
    moves: Moves, kinds: NDArray[np.uint32], others: NDArray[np.uint32], states: Ints, exits: Bools
) -> Bools:
    """Tells [m] whether a valid path stays valid when that position takes the other class."""
    valid = np.zeros(len(kinds), np.bool_)
    for at in range(len(kinds)):
        state, i = _target(moves, states[at], others[at]), at + 1
        while i < len(kinds) and state >= 0 and state != states[i]:
            state, i = _target(moves, state, kinds[i]), i + 1
        valid[at] = state >= 0 and (state == states[i] or exits[state])
    return valid


@cached
@njit(nogil=True)
def spread(marked: Bools, sources: Small, targets: Small, width: int) -> Bools:
    """Marks the column `targets[i]` of [m, width] wherever the column `sources[i]` is marked."""
    given, found = marked.T.copy(), np.zeros((width, len(marked)), np.bool_)
    for pair in range(len(sources)):
        source, target = given[sources[pair]], found[targets[pair]]
        for i in range(len(marked)):
            target[i] |= source[i]
    return found.T.copy()


@cached
@njit(nogil=True)
def pooled(scores: Floats, classes: Small, groups: Small, width: int, summed: bool) -> Floats:
    """Pools each group's classes into [m, width], by their best score or their log-sum."""
    given, best = scores.T.copy(), np.full((width, len(scores)), -np.inf)
    for pair in range(len(classes)):
        source, target = given[classes[pair]], best[groups[pair]]
        for i in range(len(scores)):
            target[i] = source[i] if source[i] > target[i] else target[i]
    if summed:
        totals = np.zeros(best.shape)
        for pair in range(len(classes)):
            source, group = given[classes[pair]], groups[pair]
            for i in range(len(scores)):
                if source[i] > -np.inf:
                    totals[group, i] += np.exp(source[i] - best[group, i])
        for group in range(width):
            for i in range(len(scores)):
                if totals[group, i] > 1:
                    best[group, i] += np.log(totals[group, i])
    return best.T.copy()


@cached
@njit(nogil=True)
def step_back(moves: Moves, allowed: Bools, ahead: Bools) -> Bools:
    """Marks the states with an allowed move to one of those ahead."""
    (starts, on, to), found = moves, np.zeros(len(ahead), np.bool_)
    for state in range(len(ahead)):
        for move in range(starts[state], starts[state + 1]):
            if allowed[on[move]] and ahead[to[move]]:
                found[state] = True
                break
    return found


@cached
@njit(nogil=True)
def trim(moves: Moves, allowed: Bools, entry: int, exits: Bools) -> tuple[Bools, Bools]:
    """Marks the states [m+1, S] and classes [m, C] on a path from `entry` to an exit."""
    m, (starts, on, to) = len(allowed), moves
    live, usable = np.zeros((m + 1, len(exits)), np.bool_), np.zeros_like(allowed)
    live[0, entry] = True
    for i in range(m):
        for state in range(len(exits)):
            if live[i, state]:
                for move in range(starts[state], starts[state + 1]):
                    live[i + 1, to[move]] |= allowed[i, on[move]]
    for state in range(len(exits)):
        live[m, state] &= exits[state]
    for i in range(m - 1, -1, -1):
        for state in range(len(exits)):
            if live[i, state]:
                live[i, state] = False
                for move in range(starts[state], starts[state + 1]):
                    if allowed[i, on[move]] and live[i + 1, to[move]]:
                        live[i, state] = usable[i, on[move]] = True
    return live, usable


@cached
@njit(nogil=True)
def values_ahead(moves: Moves, scores: Floats, live: Bools, summed: bool) -> Floats:
    """Scores [m+1, S] the best, or the log-sum, of the ways on from each live state."""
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
def best_path(moves: Moves, scores: Floats, values: Floats, state: int) -> Ints:
    """Returns the classes [m] along the path that earns `values`."""
    path = np.zeros(len(scores), np.int64)
    for i in range(len(scores)):
        best, after = -np.inf, state
        for move in range(moves.starts[state], moves.starts[state + 1]):
            total = scores[i, moves.on[move]] + values[i + 1, moves.to[move]]
            if total > best:
                best, path[i], after = total, moves.on[move], moves.to[move]
        state = after
    return path


@cached
@njit(nogil=True)
def shortlist(
    log_probs: NDArray[np.float32], classes: NDArray[np.uint32], rare: Rare, usable: Bools, k: int
) -> tuple[Ints, Floats, Ints, Floats]:
    """Finds each row's k best usable ids and each class's best id, with log-probabilities."""
    ids, tops = np.zeros((len(usable), k), np.int64), np.full((len(usable), k), -np.inf)
    best_ids, bests = np.zeros(usable.shape, np.int64), np.full(usable.shape, -np.inf)
    bars = np.empty(usable.shape[1], np.float32)  # what a token must beat to matter
    for row in range(len(usable)):
        values, top, best = log_probs[row], tops[row], bests[row]
        bars[:] = -np.inf
        for chunk in range(len(rare.starts) - 1):
            # A vectorized count shows that most chunks matter only for their rare tokens.
            own, bar, above = values[chunk * CHUNK : (chunk + 1) * CHUNK], bars[rare.common], 0
            for i in range(len(own)):
                above += own[i] > bar
            first = rare.starts[chunk]
            for i in range(len(own) if above else rare.starts[chunk + 1] - first):
                token = chunk * CHUNK + i if above else rare.ids[first + i]
                value, kind = values[np.uint64(token)], classes[np.uint64(token)]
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
def product(moves: Moves, offered: Ints, live: Bools, entry: int, most: int) -> tuple[Any, Any]:
    """Crosses the lattice with the automaton. `offered` [m+2, k] holds classes, or -1.

    Nodes [3, nodes] are a row, a column and the state after it; the first and the last row have
    one each. Arcs [2, arcs] join nodes, in the order of their sources. None beyond `most`.
    """
    rows, k = offered.shape
    nodes, arcs = np.empty((3, most + 1), np.int32), np.empty((2, most), np.int32)
    nodes[0, 0], nodes[1, 0], nodes[2, 0] = 0, 0, entry
    known = np.zeros((live.shape[1], k), np.int32)  # the latest node of each state and column
    made, joined, source = 1, 0, 0
    while source < made and nodes[0, source] < rows - 1:
        row, state = nodes[0, source] + 1, nodes[2, source]
        for column in range(k if row < rows - 1 else 1):
            after = 0
            if row < rows - 1:
                after = _target(moves, state, offered[row, column])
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
