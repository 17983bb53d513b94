"""Counts n-grams out of core: each chunk is saved as sorted parts, which are merged at the end."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

from scorers.counts import Column, Ints, Spool, run_starts, summed

_STRIDE, _STRIDES_AT_ONCE = 1 << 10, 1 << 10  # so about a million n-grams are merged at a time


def _counted(keys: Ints) -> Column:
    keys.sort()
    firsts = run_starts(keys)
    return Column(keys[firsts], np.diff(firsts, append=len(keys)))


def count_chunk(ids: Ints, lengths: Ints, vocab_size: int) -> tuple[Column, Column, Column]:
    """Counts the tokens, pairs and triples of documents of these lengths, which lie end to end."""
    goes_on = np.ones(len(ids), bool)
    goes_on[lengths[lengths > 0].cumsum() - 1] = False
    pairs = ids[:-1] * vocab_size + ids[1:]
    triples = (pairs[:-1] * vocab_size + ids[2:])[goes_on[:-2] & goes_on[1:-1]]
    unigrams = Column(np.arange(vocab_size), np.bincount(ids, minlength=vocab_size))
    return unigrams, _counted(pairs[goes_on[:-1]]), _counted(triples)


class Tally:
    """Parts in a work folder. Only the first `parts` count, so a killed write does no harm."""

    def __init__(self, folder: Path, vocab_size: int, parts: int = 0) -> None:
        self.folder, self.vocab_size, self.parts = folder, vocab_size, parts

    def add(self, *columns: Column) -> None:
        """Saves a part's tokens, pairs and triples."""
        for order, (keys, counts) in enumerate(columns, 1):
            narrow = counts.astype(np.min_scalar_type(int(counts.max(initial=0))))
            for path, array in zip(self._paths(order, self.parts), (keys, narrow), strict=True):
                np.save(path, array)
        self.parts += 1

    def totals(self, least_triple_count: int) -> tuple[Ints, Column, Column, Column]:
        """Sums the unigrams, pairs, contexts and triples. Columns are mapped from the folder."""
        size = self.vocab_size
        unigrams = np.concatenate([some.counts for some in self._merged(1)])
        pairs, contexts, triples = (Spool(self.folder / name, unigrams.sum()) for name in "pct")
        for some in self._merged(2):
            pairs.add(some)
        for some in self._merged(3):
            totals, kept = summed(some, size), some.at(some.counts >= least_triple_count)
            contexts.add(totals.at(totals.keys.searchsorted(summed(kept, size).keys)))
            triples.add(kept)
        return unigrams, pairs.column(), contexts.column(), triples.column()

    def _merged(self, order: int) -> Iterator[Column]:
        """Yields ascending ranges of summed n-grams. None splits the successors of a context."""
        parts, size = range(self.parts), self.vocab_size
        sample = np.sort(
            np.concatenate([self._part(order, n).keys[::_STRIDE].copy() for n in parts])
        )
        bounds = sample[_STRIDES_AT_ONCE::_STRIDES_AT_ONCE] // size * size
        for low, high in pairwise([0, *bounds, size**order]):
            keys, counts = [], []
            for part in (self._part(order, n) for n in parts):  # one open file at a time
                inside = part.at(slice(*part.keys.searchsorted([low, high])))
                keys.append(np.array(inside.keys))
                counts.append(np.array(inside.counts, np.int64))
            joined = Column(np.concatenate(keys), np.concatenate(counts))
            yield summed(joined.at(joined.keys.argsort(kind="stable")))

    def _part(self, order: int, number: int) -> Column:
        return Column(*(np.load(path, mmap_mode="r") for path in self._paths(order, number)))

    def _paths(self, order: int, number: int) -> list[Path]:
        return [self.folder / f"{order}-{number}-{name}.npy" for name in Column._fields]
