"""Lays a forward's passes end to end, in groups that are attended together.

This is all that the host does for a forward, and it ends in one upload.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from decoding.denoiser import Attention, Pass
from decoding.types import Ints
from unmask.models.backends.pool import Pool, Shelf, rounded

_KEYS = 64  # a shelf is read in multiples of this
_LONGEST_GROUPED = 256  # tokens; a longer pass costs far more than the calls that it would save
_MOST_PADDED = 2  # times the real queries


class Group(NamedTuple):
    """The sizes of one call to attention. A pass that is alone in its group is not padded."""

    tokens: int  # in the packed forward
    rows: int
    queries: int  # in each row
    keys: int  # read from the shelf; 0 if each pass sees only itself
    first: int  # the slot of the first row
    causal: bool
    square: bool  # causal, and needs no mask for that
    shadow: bool


class Packed(NamedTuple):
    groups: tuple[Group, ...]
    shelves: tuple[Shelf | None, ...]  # one for each group
    numbers: Tensor  # `token_numbers` and `query_numbers`, flattened
    wanted: Tensor  # it is padded, so the caller cuts its outputs


def unpack(packed: Packed) -> tuple[Tensor, list[Tensor]]:
    """Token numbers [5, tokens], and each group's query numbers [3, rows, queries]."""
    sizes = [3 * group.rows * group.queries for group in packed.groups]
    tokens, *queries = packed.numbers.split([packed.numbers.shape[0] - sum(sizes), *sizes])
    grids = zip(queries, packed.groups, strict=True)
    return tokens.view(5, -1), [one.view(3, group.rows, -1) for one, group in grids]


def pack(passes: Sequence[Pass], pool: Pool, like: Tensor) -> Packed:
    pool.admit(passes, like)
    groups, shelves, tokens, queries = [], [], [], []
    wanted: dict[int, Ints] = {}
    done = 0
    for members in _grouped(passes):
        own = [passes[i] for i in members]
        group = _group_of(own)
        token_numbers, query_numbers, firsts = _numbers(own, group)
        wanted |= {
            i: passes[i].logit_positions + at for i, at in zip(members, done + firsts, strict=True)
        }
        groups.append(group)
        shelves.append(_shelf(own[0]))
        tokens.append(token_numbers)
        queries.append(query_numbers.ravel())
        done += group.tokens
    count = sum(map(len, wanted.values()))
    padded = min(rounded(max(count, 8), 32), done)
    outputs = *(wanted[i] for i in range(len(passes))), np.zeros(padded - count, np.int64)
    numbers = np.concatenate([np.hstack(tokens).ravel(), *queries, *outputs])
    uploaded = torch.from_numpy(numbers).to(like.device).split([len(numbers) - padded, padded])
    return Packed(tuple(groups), tuple(shelves), *uploaded)


def _shelf(one: Pass) -> Shelf | None:
    return one.cache.slot.shelf if one.cache else None


def _slot(one: Pass) -> int:
    return one.cache.slot.slot if one.cache else 0


def _reads_its_store(one: Pass) -> bool:
    return bool(one.cache) and (one.kv_length != len(one.ids) or one.attention is Attention.SHADOW)


def _grouped(passes: Sequence[Pass]) -> Iterator[list[int]]:
    """Indices of passes. A store's second pass is in a later group than its first."""
    kinds: dict[tuple[Any, ...], list[int]] = defaultdict(list)
    earlier: Counter[Any] = Counter()
    for i, one in enumerate(passes):
        kind = _shelf(one), _reads_its_store(one), one.attention is Attention.SHADOW
        kinds[earlier[one.cache], *kind].append(i)
        earlier[one.cache] += bool(one.cache)
    for kind in sorted(kinds, key=lambda kind: kind[0]):
        by_length = sorted(kinds[kind], key=lambda i: (len(passes[i].ids), _slot(passes[i])))
        yield from _of_like_size(by_length, passes)


def _of_like_size(members: list[int], passes: Sequence[Pass]) -> Iterator[list[int]]:
    lengths = [len(passes[i].ids) for i in members]
    area = _rows([passes[i] for i in members])[1] * lengths[-1]
    alike = lengths[-1] <= _LONGEST_GROUPED and area <= _MOST_PADDED * sum(lengths)
    if alike or len(members) == 1:
        yield members
        return
    # Cut at the largest rise in length, or else in the middle.
    cut = int(np.diff(lengths).argmax()) + 1 if lengths[0] < lengths[-1] else len(members) // 2
    yield from _of_like_size(members[:cut], passes)
    yield from _of_like_size(members[cut:], passes)


def _rows(passes: Sequence[Pass]) -> tuple[int, int]:
    """The first slot and the number of rows. Slots between those of the passes are padding."""
    if not _reads_its_store(passes[0]):
        return 0, len(passes)
    slots = [*map(_slot, passes)]
    return min(slots), max(slots) - min(slots) + 1


def _group_of(passes: Sequence[Pass]) -> Group:
    lengths, one = [len(one.ids) for one in passes], passes[0]
    first, rows = _rows(passes)
    tokens, queries = sum(lengths), max(lengths)
    if rows > 1:
        tokens, queries = rounded(tokens, 32), rounded(queries, 8)
    reach = max(one.kv_length for one in passes) if _reads_its_store(one) else 0
    causal = queries > 1 and any(one.attention is Attention.CAUSAL for one in passes)
    square = causal and rows == 1 and not reach and one.block_size == 1
    shadow = one.attention is Attention.SHADOW
    return Group(tokens, rows, queries, reach + -reach % _KEYS, first, causal, square, shadow)


def _numbers(passes: Sequence[Pass], group: Group) -> tuple[Ints, Ints, Ints]:
    """Token numbers, query numbers, and where each pass begins. Padding repeats a real token.

    A token has its id, position and slot, and its row and column among the queries. A query has
    its token, the last key that it sees, and the last column of its pass.
    """
    described = [
        (
            len(one.ids),
            one.start,
            one.kv_length,
            _slot(one),
            one.block_size * (one.attention is Attention.CAUSAL),
        )
        for one in passes
    ]
    lengths, starts, reaches, slots, grains = np.array(described).T
    firsts = lengths.cumsum() - lengths
    rows = slots - group.first if group.keys else np.arange(len(passes))

    owners = np.repeat(np.arange(len(passes)), lengths)
    columns = np.arange(len(owners)) - firsts[owners]
    positions, ids = starts[owners] + columns, np.concatenate([one.ids for one in passes])
    tokens = np.stack([ids, positions, slots[owners], rows[owners], columns])

    ends = (reaches if group.keys else starts + lengths)[owners]
    grain = np.where(grains, grains, ends.max())[owners]  # a pass that sees all is one block
    last_keys = np.minimum(positions - positions % grain + grain, ends) - 1
    last_keys -= 0 if group.keys else starts[owners]

    in_row = np.zeros(group.rows, np.int64)
    in_row[rows] = np.arange(len(passes))
    last_columns = lengths[in_row, None] - 1
    index = firsts[in_row, None] + np.minimum(np.arange(group.queries), last_columns)
    queries = np.stack([index, last_keys[index], last_columns.repeat(group.queries, 1)])
    return tokens[:, np.minimum(np.arange(group.tokens), len(ids) - 1)], queries, firsts
