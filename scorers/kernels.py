"""Compiled search in sorted keys. None of it is parallel, because ZeroGPU forks.

A look-up is a few dependent cache misses and little else, so each kernel works through many
look-ups in stages and asks for memory ahead of its use.
"""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic
from numpy.typing import NDArray

from scorers.counts import Ints

Offsets = NDArray[np.uint32]

BUCKET_BITS = 2  # about four keys a bucket
WINDOW = 8  # keys that are compared at once; an index holds at least this many
_AHEAD = 32  # look-ups between a prefetch and its use
_SHORT_ROW = 32  # a row this short is scanned, not searched


class Index(NamedTuple):
    """Sorted keys in rows, where key = row key · V + token, with a directory into them.

    Interpolating within the row guesses a key's place. Guesses never fall as keys rise, so a
    directory from guesses to true places leaves only a few keys to compare.
    """

    keys: Ints
    starts: Offsets  # [rows + 1]
    shares: Offsets  # [V]: the share of all keys whose token is lower, in units of 2**-31
    directory: Offsets  # the first key of each bucket of guesses


@intrinsic
def _prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer())
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(prefetch, [address, word(0), word(3), word(1)])  # read, keep, data

    return types.void(array, types.int64), emit


def _cached(kernel: Any) -> Any:
    with suppress(RuntimeError):  # with nowhere to write, it is compiled at each start
        kernel.enable_caching()
    return kernel


@njit(inline="always")
def _at(index: Any) -> np.uint64:
    """Makes an index unsigned, which spares the test for a negative one."""
    return np.uint64(index)


@njit(inline="always")
def _bucket(start: int, end: int, share: int) -> np.int64:
    return (np.int64(start) + (np.int64(end - start) * np.int64(share) >> 31)) >> BUCKET_BITS


@_cached
@njit(nogil=True)
def fill_directory(index: Index, row_keys: Ints) -> bool:
    """Fills the index's directory. Returns False if a key belongs to no row."""
    keys, starts, shares, directory = index
    filled = 0
    for row in range(len(row_keys)):
        for place in range(np.int64(starts[row]), np.int64(starts[row + 1])):
            token = keys[place] - row_keys[row] * len(shares)
            if token >= len(shares):
                return False
            while filled <= _bucket(starts[row], starts[row + 1], shares[token]):
                directory[filled] = place
                filled += 1
    return starts[0] == 0


@_cached
@njit(nogil=True)
def _search(index: Index, wanted: Ints, buckets: Ints, count: int) -> None:
    """Replaces each of the first `count` buckets by the place of its wanted key, or by -1."""
    keys, directory = index.keys, index.directory
    for query in range(count):
        if query + 2 * _AHEAD < count:
            _prefetch(directory, buckets[query + 2 * _AHEAD])
            soon = np.int64(directory[_at(buckets[query + _AHEAD])])
            _prefetch(keys, soon)
            _prefetch(keys, soon + WINDOW - 1)
        key, place = wanted[query], np.int64(directory[_at(buckets[query])])
        left = np.int64(directory[_at(buckets[query] + 1)]) - place
        while left > WINDOW:
            half = left >> 1
            place += half * (keys[_at(place + half)] <= key)
            left -= half
        # Comparing a whole window costs less than the branches that would end it sooner.
        place, found = min(place, np.int64(len(keys) - WINDOW)), 0
        for offset in range(WINDOW):
            found += (keys[_at(place + offset)] == key) * (place + offset + 1)
        buckets[query] = found - 1


@_cached
@njit(nogil=True)
def find_pairs(index: Index, ids: Ints) -> tuple[Ints, Ints]:
    """Finds the flat cells of [m-1, k, k] whose pair of ids [m, k] is known, and their places."""
    m, k = ids.shape
    starts, shares = index.starts, index.shares
    cells = np.empty((m - 1) * k * k, np.int64)
    wanted, places = np.empty_like(cells), np.empty_like(cells)
    count = 0
    for token in ids.ravel():
        _prefetch(starts, max(token, 0))
        _prefetch(shares, max(token, 0))
    for i in range(m - 1):
        for a in range(k):
            first = ids[i, a]
            if first < 0 or starts[first] == starts[first + 1]:
                continue
            start, end, base = starts[first], starts[first + 1], first * len(shares)
            for b in range(k):
                second, query = ids[i + 1, b], _at(count)
                cells[query], wanted[query] = (i * k + a) * k + b, base + second
                places[query] = _bucket(start, end, shares[_at(max(second, 0))])
                count += second >= 0
    _search(index, wanted, places, count)
    found = 0
    for query in range(count):
        cells[_at(found)], places[_at(found)] = cells[query], places[query]
        found += places[query] >= 0
    return cells[:found], places[:found]


@_cached
@njit(nogil=True)
def find_triples(index: Index, ids: Ints, pair_cells: Ints, rows: Ints) -> tuple[Ints, Ints]:
    """Extends contexts (ascending cells of [m-2, k, k], and their rows) by the next ids.

    Gives the flat cells of [contexts, k] whose triple is in the index, and their places.
    """
    k = ids.shape[1]
    keys, starts, shares = index.keys, index.starts, index.shares
    room = len(rows) * k + 1
    cells, places = np.empty(room, np.int64), np.empty(room, np.int64)
    asked, wanted, buckets = np.empty_like(cells), np.empty_like(cells), np.empty_like(cells)
    column_of = np.zeros(len(shares), np.int16)  # 1 + a token's column at the last position
    found = count = i = next_edge = 0
    for context in range(len(rows)):
        if context + 2 * _AHEAD < len(rows):
            _prefetch(starts, rows[context + 2 * _AHEAD])
            first, after = starts[rows[context + _AHEAD]], starts[rows[context + _AHEAD] + 1]
            if after - first <= _SHORT_ROW:
                _prefetch(keys, first)
                _prefetch(keys, after - 1)
        if pair_cells[context] >= next_edge:
            for c in range(k):
                column_of[max(ids[i + 2, c], 0)] = 0
            i = pair_cells[context] // (k * k)
            next_edge = (i + 1) * k * k
            for c in range(k):
                if ids[i + 2, c] >= 0:
                    column_of[ids[i + 2, c]] = c + 1
        a, b = divmod(np.uint32(pair_cells[context] - i * k * k), np.uint32(k))
        base = (ids[i, a] * len(shares) + ids[i + 1, b]) * len(shares)
        start, end = np.int64(starts[rows[context]]), np.int64(starts[rows[context] + 1])
        if end - start <= _SHORT_ROW:
            for place in range(start, end):
                column = column_of[_at(keys[_at(place)] - base)]
                cells[_at(found)], places[_at(found)] = context * k + column - 1, place
                found += column > 0
            continue
        for c in range(k):
            third, slot = ids[_at(i + 2), c], _at(count)
            asked[slot], wanted[slot] = context * k + c, base + third
            buckets[slot] = _bucket(start, end, shares[_at(max(third, 0))])
            count += third >= 0
    _search(index, wanted, buckets, count)
    for query in range(count):
        cells[_at(found)], places[_at(found)] = asked[query], buckets[query]
        found += buckets[query] >= 0
    return cells[:found], places[:found]
