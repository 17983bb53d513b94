"""Carries counts to another vocabulary. An n-gram is kept if all of its tokens exist there."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scorers.counts import EMPTY, Column, Counts, Ints, summed

NO_MATCH = -1
_AT_ONCE = 1 << 20  # n-grams in memory, unless more begin with one token


def kept_share(column: Column, size: int, new_ids: Ints) -> float:
    """The share of a column's counts that survives. Its n-grams have `size` tokens."""
    kept = total = 0.0
    for keys, counts in column.chunks():
        survives = np.all([new_ids[ids] >= 0 for ids in _tokens(keys, size, len(new_ids))], axis=0)
        kept += counts[survives].sum(dtype=np.float64)
        total += counts.sum(dtype=np.float64)
    return kept / total if total else 0.0


def carry(
    counts: Counts,
    new_ids: Ints,
    vocab_size: int,
    folder: Path,
    progress: Callable[[int], object] = lambda ngrams: None,
) -> Counts:
    """`new_ids` gives each old id its new one, or `NO_MATCH`. Counts that meet are summed.

    The columns of the result are mapped from files in `folder`.
    """
    old_size, matched = counts.vocab_size, new_ids >= 0
    sizes = np.diff(counts.pairs.keys.searchsorted(np.arange(old_size + 1) * old_size))
    sizes += np.diff(counts.triples.keys.searchsorted(np.arange(old_size + 1) * old_size**2))
    progress(int(sizes[~matched].sum()))
    largest = max(counts.tokens, counts.pairs.counts.sum(dtype=np.float64))
    spools = {name: _Spool(folder / name, largest) for name in counts.columns}
    for firsts in _batches(new_ids, sizes):
        pairs = _starting_with(firsts, counts.pairs, old_size)
        contexts = _starting_with(firsts, counts.contexts, old_size)
        triples = _starting_with(firsts, counts.triples, old_size**2)
        # A context's total loses the triples that are dropped, just as a token's total loses pairs.
        lost = summed(_where(~matched[triples.keys % old_size], triples), old_size)
        np.subtract.at(contexts.counts, contexts.keys.searchsorted(lost.keys), lost.counts)
        triples = _renumbered(triples, 3, new_ids, vocab_size)
        contexts = _renumbered(contexts, 2, new_ids, vocab_size)
        needed = contexts.keys.searchsorted(summed(triples, vocab_size).keys)
        spools["pair"].add(_renumbered(pairs, 2, new_ids, vocab_size))
        spools["context"].add(Column(contexts.keys[needed], contexts.counts[needed].clip(0)))
        spools["triple"].add(triples)
        progress(int(sizes[firsts].sum()))
    unigrams = np.bincount(new_ids[matched], counts.unigrams[matched], vocab_size)
    return replace(
        counts,
        vocab_size=vocab_size,
        unigrams=unigrams.astype(np.int64),
        pairs=spools["pair"].column(),
        contexts=spools["context"].column(),
        triples=spools["triple"].column(),
    )


def _batches(new_ids: Ints, sizes: Ints) -> Iterator[Ints]:
    """Old ids, ascending within a batch. A later batch has higher new ids, so keys stay sorted."""
    old = np.flatnonzero(new_ids >= 0)
    batch = (np.bincount(new_ids[old], sizes[old]).cumsum() // _AT_ONCE)[new_ids[old]]
    return (old[batch == number] for number in np.unique(batch))


def _starting_with(firsts: Ints, column: Column, stride: int) -> Column:
    starts, stops = (column.keys.searchsorted(ids * stride) for ids in (firsts, firsts + 1))
    lengths = stops - starts
    places = np.repeat(stops - lengths.cumsum(), lengths) + np.arange(lengths.sum())
    return Column(column.keys[places], column.counts[places].astype(np.int64))


def _tokens(keys: Ints, size: int, vocab_size: int) -> list[Ints]:
    last_first = []
    for _ in range(size - 1):
        rest = keys // vocab_size
        last_first.append(keys - rest * vocab_size)
        keys = rest
    return [keys, *reversed(last_first)]


def _where(wanted: NDArray[Any], column: Column) -> Column:
    return Column(column.keys[wanted], column.counts[wanted])


def _renumbered(column: Column, size: int, new_ids: Ints, vocab_size: int) -> Column:
    keys, survives = np.zeros_like(column.keys), np.ones(len(column.keys), bool)
    for ids in _tokens(column.keys, size, len(new_ids)):
        ids = new_ids[ids]
        keys = keys * vocab_size + ids
        survives &= ids >= 0
    kept = _where(survives, Column(keys, column.counts))
    return summed(_where(kept.keys.argsort(), kept))


class _Spool:
    """A column that grows on disk."""

    def __init__(self, stem: Path, largest_count: float) -> None:
        self._paths = stem.with_suffix(".keys"), stem.with_suffix(".counts")
        self._types = np.int64, np.uint32 if largest_count < 2**32 else np.int64

    def add(self, column: Column) -> None:
        for path, kind, array in zip(self._paths, self._types, column, strict=True):
            with path.open("ab") as file:
                file.write(array.astype(kind).data)

    def column(self) -> Column:
        if not self._paths[0].exists() or not self._paths[0].stat().st_size:
            return EMPTY
        mapped = zip(self._paths, self._types, strict=True)
        return Column(*(np.asarray(np.memmap(path, kind, "r")) for path, kind in mapped))
