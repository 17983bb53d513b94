"""A chain of candidates with scores on it: its best path, exact samples, marginals and margins."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from decoding import DecodingError
from decoding.choosing.lattice.kernels import (
    WIDEST_FACTOR,
    Triples,
    best_sweep,
    sum_sweep,
    trace_back,
)
from decoding.choosing.lattice.phrases import Cells
from decoding.sampler.query import TEMPERATURES
from decoding.types import Floats, Ints

_COLDEST = 1e-6
_MOST_BYTES = 800e6
_BYTES_A_PAIR = 160  # of every array that one step holds at its peak, under the risk penalty
_BYTES_A_TRIPLE = 21  # the scores, a sweep's factors, and room for the look-ups


def largest_top_k(block_length: int, order: int) -> int:
    """The most candidates a position with which a step stays under 1 GB."""
    k = np.arange(1, 4096, dtype=np.float64)
    needed = (block_length + 2) * (_BYTES_A_PAIR * k**2 + (order == 3) * _BYTES_A_TRIPLE * k**3)
    return int((needed <= _MOST_BYTES).sum())


@dataclass(frozen=True)
class Lattice:
    """m positions with up to k candidates each. The first and the last have exactly one."""

    log_probs: Floats  # [m, k]; a position's candidates come first, then -inf
    pairs: Floats  # [m-1, k, k]
    triples: Triples  # [m-2, k, k, k], or [0, k, k, k] for a bigram chain
    penalties: Floats | None = None  # [m-1, k, k], subtracted
    triple_penalty: tuple[Cells, float] | None = None  # where and how much; `triples` includes it

    @cached_property
    def _sizes(self) -> Ints:
        return np.isfinite(self.log_probs).sum(-1)

    @cached_property
    def _edges(self) -> Floats:
        edges = self.pairs + self.log_probs[1:, None, :]
        edges[np.isinf(self.log_probs[:-1])] = -np.inf
        return edges if self.penalties is None else edges - self.penalties

    def draw_path(self, temperature: float, rng: np.random.Generator) -> Ints:
        """[m] columns, drawn from exp(score / T). T = 0 gives the best path."""
        temperature = usable_temperature(temperature)
        arriving = self._sweep(temperature)
        if not (arriving[-1] + self._edges[-1]).max() > -np.inf:
            raise DecodingError("No path through the lattice is possible.")
        shape = self.log_probs.shape
        noise = temperature * rng.gumbel(size=shape) if temperature else np.zeros(shape)
        return trace_back(arriving, self._edges, self.triples, self._sizes, noise)

    def pair_marginals(self, temperature: float) -> Floats:
        """[m-1, k, k]: how likely a path drawn at T > 0 is to take each edge."""
        temperature = usable_temperature(temperature)
        scores = self._through_each_edge(temperature)
        scores -= scores.max((1, 2), keepdims=True)
        weights = np.exp(scores / temperature)
        return weights / weights.sum((1, 2), keepdims=True)

    def probabilities(self, path: Ints, temperature: float = 1.0) -> Floats:
        """[m]: how likely a path drawn at T > 0 is to take the path's candidate."""
        edges = self.pair_marginals(temperature)
        return np.vstack([edges[:1].sum(2), edges.sum(1)])[np.arange(len(path)), path]

    def margins(self, path: Ints) -> Floats:
        """[m]: the best score through the path's candidate minus the best through any other."""
        through_edges = self._through_each_edge(0.0)
        through = np.vstack([through_edges[:1].max(2), through_edges.max(1)])  # [m, k]
        rows = np.arange(len(path))
        chosen = through[rows, path]
        through[rows, path] = -np.inf
        return chosen - through.max(-1)

    def terms_along(self, path: Ints) -> tuple[Floats, Floats]:
        """Each candidate's n-gram term and penalty, [m, k], with the rest of the path as it is."""
        ngram_terms = _edge_terms(self.pairs, path)
        if len(self.triples):
            rows, (a, b, c) = np.arange(len(self.triples)), (path[:-2], path[1:-1], path[2:])
            ngram_terms[:-2] += self.triples[rows, :, b, c]
            ngram_terms[1:-1] += self.triples[rows, a, :, c]
            ngram_terms[2:] += self.triples[rows, a, b, :]
        penalties = np.zeros(ngram_terms.shape)
        if self.triple_penalty:
            cells, value = self.triple_penalty
            penalties += _cell_terms(cells, value, path, ngram_terms[0].size)
            ngram_terms += penalties
        if self.penalties is not None:
            penalties += _edge_terms(self.penalties, path)
        return ngram_terms, penalties

    def _through_each_edge(self, temperature: float) -> Floats:
        leaving = self._sweep(temperature, mirrored=True)[::-1].transpose(0, 2, 1)
        return self._sweep(temperature) + self._edges + leaving

    def _sweep(self, temperature: float, mirrored: bool = False) -> Floats:
        """Sweeps forward, or backward as the forward sweep of the mirrored chain."""
        edges, sizes = self._edges, self._sizes
        if mirrored:
            edges, sizes = edges[::-1].transpose(0, 2, 1).copy(), sizes[::-1].copy()
        if not temperature:
            return best_sweep(edges, self._triples_for(0.0, mirrored), sizes)
        if self._widest_triple > WIDEST_FACTOR * temperature:
            return _cold_sweep(edges, self._triples_for(0.0, mirrored), temperature)
        return sum_sweep(edges, self._triples_for(temperature, mirrored), sizes, temperature)

    @cached_property
    def _widest_triple(self) -> float:
        return float(max(self.triples.max(initial=0), -self.triples.min(initial=0)))

    def _triples_for(self, temperature: float, mirrored: bool) -> Triples:
        """Returns the scores at T = 0, else exp(scores / T).

        They are not kept, since fresh memory for each row costs more than computing them again.
        """
        triples = self.triples[::-1].transpose(0, 3, 2, 1) if mirrored else self.triples
        if not temperature:
            return np.ascontiguousarray(triples)
        factors = np.multiply(triples, np.float32(1 / temperature), order="C")
        return np.exp(factors, out=factors)


def _cold_sweep(edges: Floats, triples: Triples, temperature: float) -> Floats:
    """`sum_sweep` wholly in log space: slower, for a T at which the factors would overflow."""
    arriving = np.zeros(edges.shape)
    for i in range(1, len(edges)):
        scores = (arriving[i - 1] + edges[i - 1])[:, :, None] + triples[i - 1]
        best = np.nan_to_num(scores.max(0), neginf=0)  # of a candidate that is not there
        totals = np.exp(np.maximum((scores - best) / temperature, -700)).sum(0)
        arriving[i] = best + temperature * np.log(totals)
    return arriving


def usable_temperature(temperature: float) -> float:
    return min(max(temperature, _COLDEST), TEMPERATURES[1]) if temperature else 0.0


def _edge_terms(scores: Floats, path: Ints) -> Floats:
    rows = np.arange(len(scores))
    terms = np.zeros((len(path), scores.shape[1]))
    terms[:-1] += scores[rows, :, path[1:]]
    terms[1:] += scores[rows, path[:-1], :]
    return terms


def _cell_terms(cells: Cells, value: float, path: Ints, k: int) -> Floats:
    """[m, k]: `value` for each of these triples that a candidate would complete on the path."""
    rows, columns = cells[0] + np.arange(3)[:, None], np.array(cells[1:])  # [3, cells]
    on_path = path[rows] == columns
    completes = on_path.sum(0) - on_path == 2
    terms = np.zeros((len(path), k))
    np.add.at(terms, (rows[completes], columns[completes]), value)
    return terms
