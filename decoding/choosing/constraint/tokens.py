"""From an automaton over bytes to one over tokens.

Tokens that move every state alike form a class. A vocabulary has far fewer classes than tokens.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numba import njit
from numpy.typing import NDArray

from decoding import DecodingError
from decoding.choosing.constraint.kernels import Moves, Small
from decoding.choosing.lattice.kernels import cached
from decoding.types import Ints

MOST_MOVES = 16_000_000  # pairs of a state and a class that can follow it
_MOST_EFFECTS = 2**17
Hashes = NDArray[np.uint64]


@dataclass(frozen=True, eq=False)
class Spellings:
    """The bytes of each token that is text, also laid end to end."""

    by_id: Mapping[int, bytes]
    ids: Ints
    data: NDArray[np.uint8]
    starts: Ints  # [ids + 1]
    marks: tuple[int, int] | None = None  # the tokens that open and close a model's thought

    @classmethod
    def of(cls, spelled: Mapping[int, bytes]) -> Self:
        starts = np.cumsum([0, *map(len, spelled.values())])
        data = np.frombuffer(bytearray().join(spelled.values()), np.uint8)
        return cls(spelled, np.array([*spelled], np.int64), data, starts)

    @cached_property
    def shortest_first(self) -> Ints:
        return self.ids[np.diff(self.starts).argsort(kind="stable")]


def salts(count: int) -> Hashes:
    """Returns fixed random numbers, for hashing by a weighted sum."""
    return np.random.default_rng(0).integers(2**64, size=count, dtype=np.uint64) | np.uint64(1)


def classify(by_byte: Small, spellings: Spellings) -> tuple[Ints, Ints, Small, Small]:
    """Returns each spelling's class, and each class's moves: `starts`, sources and targets."""
    # Classes are numbered in the order of these hashes, which decides what a seed draws.
    skipped = 256 + int(np.diff(spellings.starts).max())
    weights = salts(skipped + len(by_byte))[skipped:]
    columns = weights.astype(np.uint32) @ by_byte.view(np.uint32), by_byte.sum(0)
    _, firsts, kinds = np.unique(np.stack(columns), axis=1, return_index=True, return_inverse=True)

    # Memory that is never written to is never really taken.
    followed = np.zeros((_MOST_EFFECTS, len(firsts)), np.int32)
    pool = np.empty((2, MOST_MOVES), np.int32)
    text = kinds.ravel().astype(np.uint8)[spellings.data]
    tables = by_byte[:, firsts].T.copy(), weights, followed, pool
    effects, hashes, starts = _effects(text, spellings.starts, *tables)
    if not len(starts):
        raise DecodingError(
            f"The structured output is too large: its {len(by_byte):,} states have more than "
            f"{MOST_MOVES:,} transitions in this model's tokens."
        )
    used = np.flatnonzero(np.bincount(effects))
    used = used[(hashes[used] - weights.sum()).argsort()]
    classes = np.zeros(len(hashes), np.int64)
    classes[used] = np.arange(len(used))
    sizes = np.diff(starts)[used]
    ends = sizes.cumsum()
    taken = np.repeat(starts[used] - ends + sizes, sizes) + np.arange(ends[-1])
    return classes[effects], np.append(0, ends), pool[0, taken], pool[1, taken]


@cached
@njit(nogil=True)
def _effects(
    text: NDArray[np.uint8],
    bounds: Ints,
    targets: Small,
    weights: Hashes,
    followed: Small,
    pool: Small,
) -> tuple[Ints, Hashes, Ints]:
    """Finds each text's effect: where it leads from each state that it can follow.

    The effect of one more byte depends only on the effect so far, so each is worked out once and
    kept in `followed`. Effect e is pool[:, starts[e] : starts[e+1]], and 0 is the empty text's.
    """
    starts, hashes = np.zeros(len(followed) + 1, np.int64), np.zeros(len(followed), np.uint64)
    for state in range(len(weights)):
        pool[0, state] = pool[1, state] = state
    starts[1], count, work = len(weights), 1, 0
    known, effects = {np.uint64(1): 0}, np.zeros(len(bounds) - 1, np.int64)
    for token in range(len(effects)):
        effect = 0
        for at in range(bounds[token], bounds[token + 1]):
            byte = text[at]
            if not followed[effect, byte]:
                end, digest, size = starts[count], np.uint64(0), starts[effect + 1] - starts[effect]
                work += size
                if count == len(followed) or end + size > MOST_MOVES or work > 20 * MOST_MOVES:
                    return effects, hashes, starts[:0]
                for move in range(starts[effect], starts[effect + 1]):
                    source, target = pool[0, move], targets[byte, pool[1, move]]
                    if target >= 0:
                        pool[0, end], pool[1, end], end = source, target, end + 1
                        digest += np.uint64(target + 1) * weights[source]
                if digest not in known:
                    known[digest], hashes[count], starts[count + 1] = count, digest, end
                    count += 1
                followed[effect, byte] = known[digest]
            effect = followed[effect, byte]
        effects[token] = effect
    return effects, hashes[:count], starts[: count + 1]


@cached
@njit(nogil=True)
def by_source(bounds: Ints, sources: Small, targets: Small, states: int) -> Moves:
    """Lists moves state by state, instead of class by class."""
    starts = np.zeros(states + 2, np.int64)
    for source in sources:
        starts[source + 2] += 1
    starts, on, to = starts.cumsum(), np.empty_like(targets), np.empty_like(targets)
    for kind in range(len(bounds) - 1):
        for move in range(bounds[kind], bounds[kind + 1]):
            at = starts[sources[move] + 1]
            on[at], to[at], starts[sources[move] + 1] = kind, targets[move], at + 1
    return Moves(starts[:-1], on, to)


@cached
@njit(nogil=True)
def bundled(moves: Moves, weights: Hashes) -> tuple[Ints, Small, Hashes, Small]:
    """Joins the moves between the same two states into an edge.

    Gives the edges' starts, targets and a hash of their classes, and each move's edge.
    """
    starts, latest = np.zeros_like(moves.starts), np.full(len(moves.starts), -1)
    to, edges = np.empty_like(moves.to), np.empty_like(moves.to)
    hashes, count = np.empty(len(to), np.uint64), 0
    for state in range(len(starts) - 1):
        for move in range(moves.starts[state], moves.starts[state + 1]):
            target = moves.to[move]
            if latest[target] < starts[state]:
                latest[target], to[count], hashes[count] = count, target, 0
                count += 1
            edges[move] = latest[target]
            hashes[latest[target]] += weights[moves.on[move]]
        starts[state + 1] = count
    return starts, to[:count].copy(), hashes[:count], edges
