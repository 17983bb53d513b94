"""Carries counts to another vocabulary. An n-gram is kept if all of its tokens exist there."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from scorers.counts import Column, Counts, Ints, Spool, summed

NO_MATCH = -1
_AT_ONCE = 1 << 20  # n-grams in memory, unless more begin with one token


def kept_share(column: Column, size: int, new_ids: Ints) -> float:
    """Gives the share of a column's counts that survives. Its n-grams have `size` tokens."""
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
    """Renumbers counts by `new_ids`, each old id's new one or `NO_MATCH`.

    Counts that meet are summed. The columns of the result are mapped from files in `folder`.
    """
    old_size, matched = counts.vocab_size, new_ids >= 0
    sizes = np.diff(counts.pairs.keys.searchsorted(np.arange(old_size + 1) * old_size))
    sizes += np.diff(counts.triples.keys.searchsorted(np.arange(old_size + 1) * old_size**2))
    progress(int(sizes[~matched].sum()))
    largest = max(counts.tokens, counts.pairs.counts.sum(dtype=np.float64))
    spools = {name: Spool(folder / name, largest) for name in counts.columns}
    for firsts in _batches(new_ids, sizes):
        pairs = _starting_with(firsts, counts.pairs, old_size)
        contexts = _starting_with(firsts, counts.contexts, old_size)
        triples = _starting_with(firsts, counts.triples, old_size**2)
        # A context's total loses the triples that are dropped, just as a token's total loses pairs.
        lost = summed(triples.at(~matched[triples.keys % old_size]), old_size)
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
    """Yields batches of old ids. A later batch has higher new ids, so keys stay sorted."""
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


def _renumbered(column: Column, size: int, new_ids: Ints, vocab_size: int) -> Column:
    keys, survives = np.zeros_like(column.keys), np.ones(len(column.keys), bool)
    for ids in _tokens(column.keys, size, len(new_ids)):
        ids = new_ids[ids]
        keys = keys * vocab_size + ids
        survives &= ids >= 0
    kept = Column(keys, column.counts).at(survives)
    return summed(kept.at(kept.keys.argsort()))
