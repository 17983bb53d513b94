"""A chain of candidates with scores on it: its best path, exact samples, marginals and margins."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from decoding.distribution import TEMPERATURES
from decoding.kernels import Triples, sweep, trace_back
from decoding.types import Floats, Ints

_COLDEST = 1e-6
_MOST_BYTES = 800e6
_BYTES_A_PAIR = 160  # of every array that one step holds at its peak, under the risk penalty
_BYTES_A_TRIPLE = 9  # the scores, and their mirror image for the backward sweep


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
        temperature = _usable(temperature)
        arriving = sweep(self._edges, self.triples, self._sizes, temperature)
        shape = self.log_probs.shape
        noise = temperature * rng.gumbel(size=shape) if temperature else np.zeros(shape)
        return trace_back(arriving, self._edges, self.triples, self._sizes, noise)

    def pair_marginals(self, temperature: float) -> Floats:
        """[m-1, k, k]: how likely a path drawn at T > 0 is to take each edge."""
        temperature = _usable(temperature)
        scores = self._through_each_edge(temperature)
        scores -= scores.max((1, 2), keepdims=True)
        weights = np.exp(scores / temperature)
        return weights / weights.sum((1, 2), keepdims=True)

    def probabilities(self, path: Ints) -> Floats:
        """[m]: how likely a path drawn at T = 1 is to take the path's candidate."""
        edges = self.pair_marginals(1.0)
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
        if self.penalties is None:
            return ngram_terms, np.zeros(ngram_terms.shape)
        return ngram_terms, _edge_terms(self.penalties, path)

    def _through_each_edge(self, temperature: float) -> Floats:
        arriving = sweep(self._edges, self.triples, self._sizes, temperature)
        # The backward sweep is the forward sweep of the mirrored chain.
        leaving = sweep(
            self._edges[::-1].transpose(0, 2, 1).copy(),
            self.triples[::-1].transpose(0, 3, 2, 1).copy(),
            self._sizes[::-1].copy(),
            temperature,
        )
        return arriving + self._edges + leaving[::-1].transpose(0, 2, 1)


def _usable(temperature: float) -> float:
    return min(max(temperature, _COLDEST), TEMPERATURES[1]) if temperature else 0.0


def _edge_terms(scores: Floats, path: Ints) -> Floats:
    rows = np.arange(len(scores))
    terms = np.zeros((len(path), scores.shape[1]))
    terms[:-1] += scores[rows, :, path[1:]]
    terms[1:] += scores[rows, path[:-1], :]
    return terms
