"""Counts made ready for look-up, and the scores that are computed from them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from scorers import TableError
from scorers.counts import Column, Counts, Floats, Ints
from scorers.kernels import BUCKET_BITS, WINDOW, Index, fill_directory, find_pairs, find_triples

_TRIPLES_AT_ONCE = 1 << 20  # bounds the temporaries of a wide lattice
_SMOOTHED_CLIP = 4.0


def _index(column: Column, row_keys: Ints, vocab_size: int) -> Index:
    tokens = np.zeros(vocab_size, np.int64)
    for chunk in column.chunks():
        tokens += np.bincount(chunk.keys % vocab_size, minlength=vocab_size)
    shares = (tokens.cumsum() - tokens) / (len(column.keys) + 1) * 2**31
    starts = np.full(len(row_keys) + 1, len(column.keys), np.uint32)
    for part, out in zip(
        np.array_split(row_keys, 16), np.array_split(starts[:-1], 16), strict=True
    ):
        out[:] = np.searchsorted(column.keys, part * vocab_size)
    directory = np.full((len(column.keys) >> BUCKET_BITS) + 2, len(column.keys), np.uint32)
    lacking = WINDOW - len(column.keys)
    keys = np.append(column.keys, np.full(lacking, -1)) if lacking > 0 else column.keys
    index = Index(_read_only(keys), starts, shares.astype(np.uint32), directory)
    if not fill_directory(index, _read_only(row_keys)):
        raise TableError("a triple has no context total")
    return index


def _read_only(keys: Ints) -> Ints:
    """Gives mapped and unmapped keys one array type, so that each kernel compiles once."""
    view = np.require(np.asarray(keys), requirements=["C", "A"]).view()
    view.flags.writeable = False
    return view


class Tables:
    def __init__(self, counts: Counts) -> None:
        counts.check()
        self.counts = counts
        size, smoothing = counts.vocab_size, counts.smoothing
        self.pairs = _index(counts.pairs, np.arange(size), size)
        self.contexts = _index(counts.contexts, np.arange(size), size)
        self.triples = _index(counts.triples, counts.contexts.keys, size)

        as_first, as_second = np.zeros(size), np.zeros(size)
        for keys, pair_counts in counts.pairs.chunks():
            as_first += np.bincount(keys // size, pair_counts, size)
            as_second += np.bincount(keys % size, pair_counts, size)
        unigrams = counts.unigrams.astype(np.float64) + smoothing.beta
        # P(b|a) = (c(a,b) + backoff[b]) / totals[a]
        self.backoff: Floats = smoothing.alpha * unigrams / unigrams.sum()
        self.totals: Floats = as_first + smoothing.alpha
        self.as_successor: Floats = (as_second + smoothing.beta) / (
            as_second + smoothing.beta
        ).sum()
        # Under independence a pair is expected as_first[a] · second_share[b] times.
        self.as_first: Floats = as_first
        self.second_share: Floats = as_second / max(as_second.sum(), 1)

    @property
    def order(self) -> int:
        return 3 if len(self.counts.triples.keys) else 2

    def pair_counts(self, ids: Ints) -> Floats:
        """Looks up ids [m, k], negative for none. Returns [m-1, k, k]."""
        m, k = ids.shape
        if ids.max() >= self.counts.vocab_size:
            raise TableError(f"The id {ids.max()} lies outside the tables' vocabulary.")
        cells, places = find_pairs(self.pairs, ids)
        counts = np.zeros((m - 1) * k * k)
        counts[cells] = self.counts.pairs.counts[places]
        return counts.reshape(m - 1, k, k)


@dataclass(frozen=True)
class Scorer:
    """Weighted scores of every pair and triple that a lattice offers."""

    tables: Tables
    order: int = 2
    weight: float = 1.0
    pair_score: str = "pmi"
    pmi_min_count: int = 1
    pmi_clip: float = 2.0
    trigram_weight: float = 0.5
    trigram_min_count: int = 2
    trigram_clip: float = 2.0

    def __call__(self, ids: Ints) -> tuple[Floats, NDArray[np.float32]]:
        """Scores ids [m, k], negative for none: [m-1, k, k], and [m-2, k, k, k] at order 3."""
        m, k = ids.shape
        counts = self.tables.pair_counts(ids)
        conditional = counts + self.tables.backoff[ids[1:, None, :]]
        conditional /= self.tables.totals[ids[:-1, :, None]]
        pairs = _PAIR_SCORES[self.pair_score](self, ids, counts, conditional)
        pairs *= self.weight

        triples = np.zeros((max(m - 2, 0) if self.order == 3 else 0, k, k, k), np.float32)
        rows = max(1, _TRIPLES_AT_ONCE // k**3)
        for i in range(0, len(triples), rows):
            self._score_triples(ids[i : i + rows + 2], conditional[i + 1 :], triples[i : i + rows])
        return pairs, triples

    def _score_triples(self, ids: Ints, conditional: Floats, out: NDArray[np.float32]) -> None:
        """Fills `out`. `conditional` starts at the edge between the second and third position."""
        k, tables = ids.shape[1], self.tables
        pair_cells, rows = find_pairs(tables.contexts, ids[:-1])
        cells, places = find_triples(tables.triples, ids, pair_cells, rows)
        contexts = cells // k
        columns = cells - contexts * k
        counts = tables.counts.triples.counts[places]
        alpha = tables.counts.smoothing.trigram_alpha
        totals = tables.counts.contexts.counts[rows].astype(np.float64) + alpha
        second_cells = pair_cells // (k * k) * k + pair_cells % k  # of b in [m-2, k]
        bigram = conditional.reshape(-1)[second_cells[contexts] * k + columns]
        scores = np.log((counts / bigram + alpha) / totals[contexts])
        scores = scores.clip(-self.trigram_clip, self.trigram_clip)
        scores *= (counts >= self.trigram_min_count) * (self.weight * self.trigram_weight)
        out.reshape(-1)[pair_cells[contexts] * k + columns] = scores


def _pmi(scorer: Scorer, ids: Ints, counts: Floats, conditional: Floats) -> Floats:
    scores = np.log(conditional / scorer.tables.as_successor[ids[1:, None, :]])
    scores.clip(-scorer.pmi_clip, scorer.pmi_clip, out=scores)
    scores *= counts >= max(1, scorer.pmi_min_count)
    return scores


def _conditional(scorer: Scorer, ids: Ints, counts: Floats, conditional: Floats) -> Floats:
    return np.log(conditional) * _both_present(ids)


def _smoothed(scorer: Scorer, ids: Ints, counts: Floats, conditional: Floats) -> Floats:
    """Scores pairs. Unlike PMI, it objects to one that is expected often and never seen."""
    tables = scorer.tables
    expected = tables.as_first[ids[:-1, :, None]] * tables.second_share[ids[1:, None, :]]
    scores = np.log((counts + 0.5) / (expected + 0.5))
    return scores.clip(-_SMOOTHED_CLIP, _SMOOTHED_CLIP, out=scores) * _both_present(ids)


def _both_present(ids: Ints) -> NDArray[np.bool_]:
    return (ids[:-1, :, None] >= 0) & (ids[1:, None, :] >= 0)


_PAIR_SCORES = {"pmi": _pmi, "conditional": _conditional, "smoothed": _smoothed}


def compile_kernels() -> None:
    """Runs each kernel once, so that no request and no forked worker waits for the compiler."""
    one = Column(np.zeros(1, np.int64), np.ones(1))
    Scorer(Tables(Counts(1, "", np.ones(1), one, one, one)), order=3)(np.zeros((3, 1), np.int64))
