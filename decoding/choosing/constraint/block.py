"""What a constraint leaves possible in one block, at one step."""

from collections.abc import Iterator

import numpy as np

from decoding import DecodingError
from decoding.canvas import Canvas
from decoding.choosing.constraint import kernels
from decoding.choosing.constraint.automaton import ENDING
from decoding.choosing.constraint.constraint import Constraint
from decoding.choosing.constraint.lattice import ConstrainedLattice, pick
from decoding.choosing.constraint.shortlist import Shortlist, shortlist
from decoding.choosing.constraint.thought import with_the_models_marks
from decoding.choosing.lattice.chain import Lattice, usable_temperature
from decoding.choosing.lattice.guidance import NO_TOKEN, Offers
from decoding.sampler.distribution import Distribution
from decoding.types import Bools, Floats, Ints

_MOST_ARCS = 8_000_000
_BORROWED_ENDING = np.log(0.05)  # about a far mask's best guess, so that neither way is free
_IMPROBABLE = "The model gives no probability to any valid answer."
_FREE_TEXT = 0.05  # the share of the vocabulary that may come next
_RANKED = 200  # tokens that a repair may try at a position


class Block:
    def __init__(
        self,
        constraint: Constraint,
        canvas: Canvas,
        span: slice,
        distribution: Distribution,
        k: int,
    ) -> None:
        """Starts the work on the device. `read_shortlist` must follow."""
        self._constraint, self._automaton = constraint, constraint.automaton
        self._tokens, self._open = canvas.answer[span].copy(), canvas.open[span].copy()
        self._start, self._positions = span.start, canvas.open_positions(span)
        self._canvas = canvas
        canvas = with_the_models_marks(canvas, self._positions, distribution, constraint)
        self._entry = self._automaton.after(canvas.answer[: span.start])
        outlook = constraint.outlook(canvas, span) if self._entry >= 0 else None
        if outlook is None:
            raise DecodingError("The canvas can no longer be completed to a valid answer.")
        self._outlook = outlook
        self._only: Ints | None = None  # the path that a repair left
        self._live, usable = self._automaton.trim(outlook.allowed, self._entry, outlook.exits)

        witness = outlook.search.witness.tokens if outlook.search else []
        self._witnessed = np.array([*witness, 0])[self._positions.clip(max=len(witness))]
        usable, self._distribution, self._cap = usable[self._open], distribution, canvas.cap
        self._may_end = usable[:, ENDING].copy()
        usable[:, ENDING] &= constraint.borrowed is None
        self._shortlist = shortlist(distribution, self._automaton, usable, self._witnessed, k)

    def read_shortlist(self) -> None:
        """Sets `ids` and `log_probs` [open, k] to the best tokens that lie on some valid path.
        They include those of the best valid path.
        """
        self._found = found = self._with_borrowed_ending(self._shortlist())
        self.ids, self.log_probs = found.ids, found.log_probs
        rows, favourites = np.arange(len(found.ids)), found.class_log_probs.argmax(1)
        self._favourites = found.class_ids[rows, favourites]
        self._favourite_log_probs = found.class_log_probs[rows, favourites]
        if not np.isfinite(self._favourite_log_probs).all():
            self._distribution.top(1)  # names the cause

        scores = self._with_filled(found.class_log_probs)
        self._values = self._checked_values(scores, summed=False)
        path = kernels.best_path(self._automaton.moves, scores, self._values, self._entry)
        kinds = path[self._open]
        self._best = found.class_ids[rows, kinds]
        self._include(self._best, found.class_log_probs[rows, kinds])
        forced, barred = self._forced(scores[: self._cap - self._start], path)
        self._constraint.note_forced(self._positions, forced[self._open], barred[self._open])

    def alone(
        self, temperature: float, top_p: float, rng: np.random.Generator
    ) -> tuple[Ints, Floats]:
        """Returns columns [open] of the best valid path, or of one drawn from the product of
        p^(1/T), and the probability of each draw, given those to its left.
        """
        is_best = self.ids == self._best[:, None]
        if not temperature:
            return is_best.argmax(1), np.ones(len(is_best))
        scores = (self.log_probs - self.log_probs[:, :1]) / usable_temperature(temperature)
        shares = np.exp(scores) / np.exp(scores).sum(1, keepdims=True)
        scores[(shares.cumsum(1) - shares >= top_p) & ~is_best & (top_p < 1)] = -np.inf
        kinds = self._automaton.classes[self.ids]
        by_class = np.full((len(kinds), self._automaton.width), -np.inf)
        np.logaddexp.at(by_class, (np.arange(len(kinds))[:, None], kinds), scores)
        drawn, log_probs = self._drawn(self._with_filled(by_class), rng)
        scores[kinds != drawn[:, None]] = -np.inf
        rows, picks = np.arange(len(kinds)), (scores + rng.gumbel(size=scores.shape)).argmax(1)
        return picks, np.exp(log_probs + scores[rows, picks] - by_class[rows, drawn])

    def restricted(self, lattice: Lattice, offers: Offers) -> Lattice:
        """Keeps the lattice's valid paths. After a repair, only the repaired one is left."""
        automaton = self._automaton
        kinds = np.where(offers.ids == NO_TOKEN, -1, automaton.classes[offers.ids].astype(np.int64))
        if self._only is not None:
            kinds[1:-1][offers.ids[1:-1] != self._only[:, None]] = -1
        allowed = np.zeros((len(self._open), automaton.width + 1), bool)
        allowed[np.arange(len(allowed))[:, None], kinds[1:-1]] = True
        live, _ = automaton.trim(allowed[:, :-1].copy(), self._entry, self._outlook.exits)
        most = min(int(live.sum() + 1) * kinds.shape[1] ** 2, _MOST_ARCS)
        nodes, arcs = kernels.product(automaton.moves, kinds, live, self._entry, most)
        if not arcs.size:
            raise DecodingError(
                "The lattice is too large for this structured output; lower top_k or block_length."
            )
        parts = lattice.log_probs, lattice.pairs, lattice.triples, lattice.penalties
        return ConstrainedLattice(
            *parts, lattice.triple_penalty, nodes=nodes.copy(), arcs=arcs.copy()
        )

    def repaired(self, picks: Ints) -> Ints | None:
        """Returns the columns of another path, if the guard does not let this one stand."""
        search, found = self._outlook.search, self._found
        if search is None or self._holds_an_avoidable_phrase(picks):
            return None
        ids = np.column_stack([self.ids, found.class_ids, self._witnessed])
        log_probs = np.column_stack([self.log_probs, found.class_log_probs, found.asked_log_probs])
        is_witnessed = self._positions < len(search.witness.tokens)
        log_probs[~is_witnessed, -1] = -np.inf
        rows = {position: row for row, position in enumerate(self._positions.tolist())}
        search.offers = {at: ids[row][log_probs[row] > -np.inf] for at, row in rows.items()}
        is_struck = (log_probs[is_witnessed, -1] == -np.inf).any()  # by a ban or a processor
        if is_struck and not search.renew(self._start):
            raise DecodingError(_IMPROBABLE)

        def ranked(position: int, state: int) -> Iterator[int]:
            if (row := rows.get(position)) is None:
                return iter([self._tokens.item(position - self._start)])
            targets = self._automaton.targets(state, ids[row])
            totals = log_probs[row] + self._values[position - self._start + 1, targets]
            kept = np.flatnonzero((targets >= 0) & (totals > -np.inf))
            best = kept[(-totals[kept]).argsort(kind="stable")[:_RANKED]]
            return iter(dict.fromkeys(ids[row, best].tolist()))

        proposed = self._path_of(picks).tolist()
        path = search.repaired(self._start, proposed, ranked)
        self._constraint.keep(search.witness)
        if path == proposed:
            return None
        self._only = np.array(path)
        tokens = self._only[self._open]
        return self._include(tokens, np.where(ids == tokens[:, None], log_probs, -np.inf).max(1))

    def displaced(self, picks: Ints) -> dict[int, tuple[int, float]]:
        """Finds, by row, the favourites that the path may not take, with log-probabilities."""
        moves, classes = self._automaton.moves, self._automaton.classes
        kinds = classes[self._path_of(picks)]
        others = kinds.copy()
        others[self._open] = classes[self._favourites]
        states = kernels.walk(moves, kinds, self._entry)
        barred = ~kernels.can_swap(moves, kinds, others, states, self._outlook.exits)[self._open]
        if self._only is not None:
            barred |= self._only[self._open] != self._favourites
        return {
            row: (self._favourites.item(row), self._favourite_log_probs.item(row))
            for row in np.flatnonzero(barred).tolist()
        }

    def _with_borrowed_ending(self, found: Shortlist) -> Shortlist:
        borrowed, may_end = self._constraint.borrowed, self._may_end
        if borrowed is None:
            return found
        found.class_ids[:, ENDING] = borrowed
        found.class_log_probs[may_end, ENDING] = _BORROWED_ENDING
        found.asked_log_probs[self._witnessed == borrowed] = _BORROWED_ENDING
        ids = np.column_stack([found.ids, found.class_ids[:, ENDING]])
        log_probs = np.column_stack([found.log_probs, np.where(may_end, _BORROWED_ENDING, -np.inf)])
        best = np.arange(len(ids))[:, None], (-log_probs).argsort(1, kind="stable")[:, :-1]
        return found._replace(ids=ids[best], log_probs=log_probs[best])

    def _holds_an_avoidable_phrase(self, picks: Ints) -> bool:
        """Finds a banned phrase in free text, which is better left to the rule for bans.

        That rule picks another word, whereas a repair would only glue letters to this one.
        """
        find, automaton, ids = self._constraint.find, self._automaton, self._canvas.answer.copy()
        ids[self._positions] = self._path_of(picks)[self._open]
        for match in find(ids[: self._canvas.length]) if find else ():
            for position in np.intersect1d(match.inside, self._positions)[-1:]:
                allowed, _ = automaton.leaving(automaton.after(ids[:position]))
                if np.isin(automaton.classes, allowed).mean() > _FREE_TEXT:
                    return True
        return False

    def _include(self, tokens: Ints, log_probs: Floats) -> Ints:
        """Returns each token's column. One that is not yet a candidate replaces the last."""
        present = (self.ids == tokens[:, None]) & np.isfinite(self.log_probs)
        absent = ~present.any(1)
        self.ids[absent, -1], self.log_probs[absent, -1] = tokens[absent], log_probs[absent]
        return np.where(absent, self.ids.shape[1] - 1, present.argmax(1))

    def _path_of(self, picks: Ints) -> Ints:
        tokens = self._tokens.copy()
        tokens[self._open] = self.ids[np.arange(len(picks)), picks]
        return tokens

    def _with_filled(self, open_scores: Floats) -> Floats:
        """Extends the open positions' scores to [block, classes]."""
        scores = np.where(self._outlook.allowed, 0.0, -np.inf)
        scores[self._open] += open_scores
        return scores

    def _checked_values(self, scores: Floats, summed: bool) -> Floats:
        values = self._automaton.values(scores, self._live, summed)
        if values[0, self._entry] == -np.inf:
            raise DecodingError(_IMPROBABLE)
        return values

    def _drawn(self, scores: Floats, rng: np.random.Generator) -> tuple[Ints, Floats]:
        """Draws classes [open] in proportion to exp(the path's score), with each draw's log."""
        state, path, log_probs = self._entry, [], []
        for here, ahead in zip(scores, self._checked_values(scores, True)[1:], strict=True):
            on, to = self._automaton.leaving(state)
            move = pick(totals := here[on] + ahead[to], 1.0, rng)
            path.append(on[move])
            log_probs.append(totals[move] - np.logaddexp.reduce(totals))
            state = to[move]
        return np.array(path)[self._open], np.array(log_probs)[self._open]

    def _forced(self, scores: Floats, path: Ints) -> tuple[Bools, Bools]:
        """Finds [block] where the best path would differ if there were no cap, and the first such
        position if the cap rules out the other token there. `scores` stop at the cap.
        """
        forced, exits, size = np.zeros(len(path), bool), self._outlook.unhurried_exits, len(scores)
        barred = forced.copy()
        if size == len(path) and np.array_equal(exits, self._outlook.exits):
            return forced, barred
        live = np.ones((size + 1, len(exits)), bool)
        live[-1] = exits
        values = self._automaton.values(scores, live, summed=False)
        if values[0, self._entry] > scores[np.arange(size), path[:size]].sum() + 1e-6:
            free = kernels.best_path(self._automaton.moves, scores, values, self._entry)
            forced[:size] = free != path[:size]
            after = forced.argmax() + 1
            state = kernels.walk(self._automaton.moves, free.astype(np.uint32), self._entry)[after]
            barred[after - 1] = not self._live[after, state]
        return forced, barred
