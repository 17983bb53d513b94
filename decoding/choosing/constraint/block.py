"""What a constraint leaves possible in one block, at one step."""

import numpy as np

from decoding import DecodingError
from decoding.canvas import Canvas
from decoding.choosing.constraint import kernels
from decoding.choosing.constraint.automaton import Automaton
from decoding.choosing.constraint.lattice import ConstrainedLattice, pick
from decoding.choosing.lattice.chain import Lattice, usable_temperature
from decoding.choosing.lattice.guidance import NO_TOKEN, Offers
from decoding.sampler.distribution import Distribution
from decoding.types import Bools, Floats, Ints

_MOST_ARCS = 8_000_000
_BORROWED_ENDING = np.log(0.05)  # about a far mask's best guess, so that neither way is free


class Constraint:
    """One row's. Each step proposes a whole valid block from which the rest can be completed, so
    whatever part of that is committed, the canvas can still be.
    """

    def __init__(self, automaton: Automaton, canvas: Canvas, borrowed: int | None = None) -> None:
        """`borrowed` is an ending that the model does not know to be one."""
        self.automaton, self.borrowed = automaton, borrowed
        self.allowed = automaton.allowed(canvas)
        self.live = automaton.live(self.allowed)

    @property
    def possible(self) -> bool:
        return bool(self.live[0, 0])


class Block:
    def __init__(
        self,
        constraint: Constraint,
        canvas: Canvas,
        span: slice,
        distribution: Distribution,
        k: int,
    ) -> None:
        """`ids` and `log_probs` [open, k] are the best tokens that lie on some valid path, and
        include those of the best valid path.
        """
        self._automaton = automaton = constraint.automaton
        self._tokens, self._open = canvas.answer[span].copy(), canvas.open[span].copy()
        self._entry, self._exits = (
            automaton.after(canvas.answer[: span.start]),
            constraint.live[span.stop],
        )
        allowed = constraint.allowed[span] & self._open[:, None]
        allowed[~self._open, automaton.classes[self._tokens[~self._open]]] = True
        self._live, usable = self._trimmed(allowed)

        log_probs = distribution.on_host()
        if constraint.borrowed is not None:
            log_probs[usable[self._open, 1], constraint.borrowed] = _BORROWED_ENDING
        found = kernels.shortlist(log_probs, automaton.classes, usable[self._open], k)
        self.ids, self.log_probs, best_ids, bests = found
        rows, favourites = np.arange(len(bests)), bests.argmax(1)
        self._favourites = best_ids[rows, favourites], bests[rows, favourites]
        if not np.isfinite(self._favourites[1]).all():
            distribution.top(1)  # names the cause

        kinds = self._path(np.where(usable[self._open], bests, -np.inf), 0.0, canvas.rng)
        self._best = best_ids[rows, kinds]
        absent = ~((self.ids == self._best[:, None]) & np.isfinite(self.log_probs)).any(1)
        self.ids[absent, -1], self.log_probs[absent, -1] = (
            self._best[absent],
            bests[rows, kinds][absent],
        )

    def alone(self, temperature: float, top_p: float, rng: np.random.Generator) -> Ints:
        """Columns [open] of the best valid path, or of one drawn from the product of p^(1/T)."""
        is_best = self.ids == self._best[:, None]
        if not temperature:
            return is_best.argmax(1)
        scores = (self.log_probs - self.log_probs[:, :1]) / usable_temperature(temperature)
        shares = np.exp(scores) / np.exp(scores).sum(1, keepdims=True)
        scores[(shares.cumsum(1) - shares >= top_p) & ~is_best & (top_p < 1)] = -np.inf
        kinds = self._automaton.classes[self.ids]
        by_class = np.full((len(kinds), self._automaton.targets.shape[1]), -np.inf)
        np.logaddexp.at(by_class, (np.arange(len(kinds))[:, None], kinds), scores)
        scores[kinds != self._path(by_class, 1.0, rng)[:, None]] = -np.inf
        return (scores + rng.gumbel(size=scores.shape)).argmax(1)

    def restricted(self, lattice: Lattice, offers: Offers) -> Lattice:
        targets = self._automaton.targets
        kinds = np.where(
            offers.ids == NO_TOKEN, -1, self._automaton.classes[offers.ids].astype(np.int64)
        )
        allowed = np.zeros((len(self._open), targets.shape[1] + 1), bool)
        allowed[np.arange(len(allowed))[:, None], kinds[1:-1]] = True
        live, _ = self._trimmed(allowed[:, :-1].copy())
        most = min(int(live.sum() + 1) * kinds.shape[1] ** 2, _MOST_ARCS)
        nodes, arcs = kernels.product(targets, kinds, live, self._entry, most)
        if not arcs.size:
            raise DecodingError(
                "The constrained lattice is too large; lower top_k or block_length."
            )
        parts = lattice.log_probs, lattice.pairs, lattice.triples, lattice.penalties
        return ConstrainedLattice(*parts, nodes=nodes.copy(), arcs=arcs.copy())

    def displaced(self, picks: Ints) -> dict[int, tuple[int, float]]:
        """By row, the model's favourite and its log-probability, where the path may not take it."""
        automaton, tokens, found = self._automaton, self._tokens, {}
        tokens[self._open] = self.ids[np.arange(len(picks)), picks]
        kinds, states = automaton.classes[tokens].tolist(), [self._entry]
        for kind in kinds:
            states.append(automaton.targets.item(states[-1], kind))
        for row, at in enumerate(np.flatnonzero(self._open).tolist()):
            favourite = int(self._favourites[0][row])
            state = automaton.targets.item(states[at], automaton.classes[favourite])
            for i in range(at + 1, len(kinds)):
                if state in (-1, states[i]):
                    break
                state = automaton.targets.item(state, kinds[i])
            else:
                state = state if state >= 0 and self._exits[state] else -1
            if state < 0:
                found[row] = favourite, float(self._favourites[1][row])
        return found

    def _trimmed(self, allowed: Bools) -> tuple[Bools, Bools]:
        return kernels.trim(self._automaton.moves, allowed, self._entry, self._exits)

    def _path(self, open_scores: Floats, temperature: float, rng: np.random.Generator) -> Ints:
        """Classes [open], from their scores [open, classes]. The temperature is 0 or 1."""
        moves = self._automaton.moves
        scores = np.full((len(self._open), open_scores.shape[1]), -np.inf)
        scores[self._open] = open_scores
        scores[~self._open, self._automaton.classes[self._tokens[~self._open]]] = 0
        values = kernels.values_ahead(moves, scores, self._live, bool(temperature))
        if values[0, self._entry] == -np.inf:
            raise DecodingError(
                "The model gives no probability to any answer of the required shape."
            )
        state, path = self._entry, []
        for here, ahead in zip(scores, values[1:], strict=True):
            own = slice(moves.starts[state], moves.starts[state + 1])
            move = own.start + pick(here[moves.on[own]] + ahead[moves.to[own]], temperature, rng)
            path.append(moves.on[move])
            state = moves.to[move]
        return np.array(path)[self._open]
