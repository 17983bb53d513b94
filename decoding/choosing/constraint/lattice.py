"""A lattice with only those paths that an automaton accepts."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from decoding.choosing.constraint.kernels import Small
from decoding.choosing.constraint.sweeps import Adjacency, adjacency, sweep
from decoding.choosing.lattice.chain import Lattice, usable_temperature
from decoding.choosing.lattice.kernels import WIDEST_FACTOR
from decoding.types import Floats, Ints


@dataclass(frozen=True)
class ConstrainedLattice(Lattice):
    nodes: Small = field(kw_only=True)  # as `product` gives them
    arcs: Small = field(kw_only=True)

    @cached_property
    def _sides(self) -> tuple[Adjacency, Adjacency]:
        """Each node's arcs in, and out."""
        (sources, ends), columns, count = self.arcs, self.nodes[1], self.nodes.shape[1]
        return adjacency(ends, columns[sources], count), adjacency(sources, columns[ends], count)

    @cached_property
    def _cells(self) -> Ints:
        """Each arc's edge, in the flattened [m-1, k, k]."""
        k, (arriving, leaving) = self.log_probs.shape[1], self._sides
        return (self.nodes[0][self.arcs[0]] * k + arriving.columns) * np.int64(k) + leaving.columns

    @cached_property
    def _scores(self) -> Floats:
        return self._edges.ravel()[self._cells]

    def draw_path(self, temperature: float, rng: np.random.Generator) -> Ints:
        temperature = usable_temperature(temperature)
        totals, into = self._along_arcs(temperature) + self._scores, self._sides[0]
        path, node = np.zeros(len(self.log_probs), np.int64), self.nodes.shape[1] - 1
        for i in reversed(range(len(path) - 1)):
            arcs = into.arcs[into.starts[node] : into.starts[node + 1]]
            scores = totals[arcs]
            if i < len(self.triples):
                scores += self.triples[i, into.columns[arcs], path[i + 1], path[i + 2]]
            arc = arcs[pick(scores, temperature, rng)]
            path[i], node = into.columns[arc], self.arcs[0, arc]
        return path

    def _through_each_edge(self, temperature: float) -> Floats:
        totals = self._along_arcs(temperature) + self._scores + self._along_arcs(temperature, True)
        through = np.full(self.pairs.size, -np.inf)
        np.maximum.at(through, self._cells, totals)
        if temperature:
            weights = np.exp((totals - through[self._cells]) / temperature)
            through += temperature * np.log(np.bincount(self._cells, weights, len(through)).clip(1))
        return through.reshape(self.pairs.shape)

    def _along_arcs(self, temperature: float, mirrored: bool = False) -> Floats:
        (rows, columns, _), (arriving, leaving) = self.nodes, self._sides
        order, sides = np.arange(1, len(rows) - 1), (arriving, leaving)
        if mirrored:
            order, rows, sides = order[::-1].copy(), rows[-1] - rows, (leaving, arriving)
        factors = temperature > 0 and self._widest_triple <= WIDEST_FACTOR * temperature
        triples = self._triples_for(temperature if factors else 0.0, mirrored)
        return sweep(order, rows, columns, sides, self._scores, triples, temperature, factors)


def pick(scores: Floats, temperature: float, rng: np.random.Generator) -> int:
    """Picks the best, or draws from exp(scores / T)."""
    noise = temperature * rng.gumbel(size=len(scores)) if temperature else 0
    return int((scores + noise).argmax())
