"""Keeps the guarantee where the automaton accepts too much, and a guard has the last word.

A witness is one whole valid answer that agrees with the canvas. A step's proposal is taken only
if it begins a new witness; if it does not, it is repaired, at worst by following the old one.
"""

import heapq
import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from decoding.choosing.constraint.automaton import ENDING, Automaton, Guard
from decoding.choosing.constraint.lookahead import Domain, Lookahead, first_few
from decoding.types import Bools, Ints

# Limits on a search, in tokens tried. They bound its time; none of them can make an answer invalid.
_FIRST_SEARCH, _A_STEP, _A_COMPLETION, _A_POSITION = 30_000, 10_000, 300, 20
_TOKENS_AN_EDGE, _VISITS, _RUNNERS_UP = 16, 6, 6


class Place(NamedTuple):
    state: int  # the automaton's
    guarded: Hashable  # the guard's


@dataclass(frozen=True)
class Witness:
    """It stops at its first ending, or fills every domain."""

    tokens: list[int]
    places: list[Place]  # before each token, and after the last


class Walker:
    """Steps through the automaton and its guard together."""

    def __init__(self, automaton: Automaton, guard: Guard) -> None:
        self.automaton, self._guard = automaton, guard
        self.start, self.ended = Place(0, self._guard.start), Place(automaton.ended, None)
        self.after = lru_cache(2**14)(self._after)

    def accepts(self, place: Place) -> bool:
        return place == self.ended or self._guard.accepts(place.guarded)

    def _after(self, place: Place, token: int) -> Place | None:
        state = self.automaton.after(np.array([token]), place.state)
        if state == self.ended.state:
            return self.ended if self.accepts(place) else None
        if state < 0:
            return None
        guarded = self._guard.after(place.guarded, self.automaton.spellings.by_id[token])
        return None if guarded is None else Place(state, guarded)


class WitnessSearch:
    """Looks for witnesses on one canvas. `ahead` is its `Lookahead`."""

    def __init__(self, walker: Walker, domains: list[Domain], ahead: list[Bools]) -> None:
        self._walker, self._domains, self._ahead = walker, domains, ahead
        self.offers: Mapping[int, Ints] = {}  # all that a block's open positions may take
        self._options: dict[Hashable, list[tuple[int, float]]] = {}
        self._tries_left = _A_STEP
        self.witness = Witness([], [walker.start])
        # Before this position the canvas does not let the answer end.
        ended = walker.ended.state
        may_end = (
            i for i, one in enumerate(domains) if one.classes[ENDING] and ahead[i + 1][ended]
        )
        self._horizon = next(may_end, len(domains))

    def resume(self, known: Iterable[Witness]) -> bool:
        """Takes the first of these that agrees with the canvas, or else looks for a new one."""
        for witness in known:
            self.witness, size = witness, len(witness.tokens)
            last = witness.places[-1]
            is_whole = size == len(self._domains) or last == self._walker.ended
            fits = is_whole and size < len(self._ahead) and self._ahead[size][last.state]
            if fits and all(map(Domain.takes, self._domains, witness.tokens)):
                return True
        return self.renew(0)

    def renew(self, start: int) -> bool:
        """Looks for a witness that owes nothing to the old one from this position on."""
        old, self._tries_left, self._options = self.witness, _FIRST_SEARCH, {}
        rest = self._completion(start, old.places[start], _FIRST_SEARCH, may_rejoin=False)
        if rest:
            self.witness = Witness(
                old.tokens[:start] + rest.tokens, old.places[:start] + rest.places
            )
        self._tries_left, self._options = _A_STEP, {}
        return rest is not None

    def repaired(
        self,
        start: int,
        proposed: list[int],
        ranked: Callable[[int, int], Iterable[int]],
    ) -> list[int]:
        """Returns the block's proposal, or a path near it that begins a witness.

        `ranked` gives the offers that can follow a state at a position, the best first.
        """
        stop, path = start + len(proposed), list[int]()
        while (position := start + len(path)) < stop:
            if self._tries_left > 0:
                wanted = [*self._greedy(position, proposed[len(path) :], ranked)]
                for cut in (0, *(2**i for i in range(len(wanted).bit_length()))):
                    if cut < len(wanted) and self._adopt(position, wanted[: len(wanted) - cut]):
                        path += wanted[: len(wanted) - cut]
                        break
            if (position := start + len(path)) < stop:
                path.append(self._next_token(position, ranked))
        return path

    def _place_at(self, position: int) -> Place:
        return self.witness.places[min(position, len(self.witness.tokens))]

    def _step(self, position: int, place: Place, token: int) -> Place | None:
        self._tries_left -= 1
        after = self._walker.after(place, token)
        return after if after and self._ahead[position + 1][after.state] else None

    def _greedy(
        self, start: int, proposed: list[int], ranked: Callable[[int, int], Iterable[int]]
    ) -> Iterator[int]:
        """Yields the proposal as far as the guard lets it, then the best tokens that it passes."""
        place, strayed = self._place_at(start), False
        for position, own in enumerate(proposed, start):
            after = None if strayed else self._step(position, place, own)
            if after is None:
                strayed = True
                for own in ranked(position, place.state):
                    if after := self._step(position, place, own):
                        break
                else:
                    return
            yield own
            place = after

    def _next_token(self, position: int, ranked: Callable[[int, int], Iterable[int]]) -> int:
        place = self._place_at(position)
        if place == self._walker.ended:
            return next(iter(ranked(position, place.state)))
        if self._tries_left > 0:
            passing = (t for t in ranked(position, place.state) if self._step(position, place, t))
            for token in itertools.islice(passing, _RUNNERS_UP):
                if self._adopt(position, [token]):
                    break
        return self.witness.tokens[position]

    def _adopt(self, start: int, tokens: list[int]) -> bool:
        """Makes these tokens part of the witness, if some completion follows them."""
        taken, places = self.witness.tokens[:start], self.witness.places[: start + 1]
        for token in tokens:
            if places[-1] != self._walker.ended:
                after = self._walker.after(places[-1], token)
                assert after
                taken.append(token)
                places.append(after)
        distance = int(self._walker.automaton.distances[places[-1].state])
        tries = _A_COMPLETION + _A_POSITION * max(distance, self._horizon - len(taken))
        rest = self._completion(len(taken), places[-1], tries, may_rejoin=True)
        if rest:
            self.witness = Witness(taken + rest.tokens, places[:-1] + rest.places)
        return rest is not None

    def _completion(self, start: int, first: Place, tries: int, may_rejoin: bool) -> Witness | None:
        """Searches depth first up to the horizon, then best first toward a short way out."""
        walker, old = self._walker, self.witness
        nodes = [(start, first, -1, -1)]  # a position, its place, the parent, the token between
        seen, visits = {(start, first)}, Counter[tuple[int, int]]()
        queue: list[tuple[int, float, int, int]] = []
        last = self._tries_left - tries
        while True:
            position, place, _, _ = nodes[-1]
            if may_rejoin and position < len(old.places) and old.places[position] == place:
                return _traced(nodes, Witness(old.tokens[position:], old.places[position:]))
            if place == walker.ended or (position == len(self._domains) and walker.accepts(place)):
                return _traced(nodes, Witness([], [place]))
            count = len(nodes)
            self._enqueue(queue, count - 1, position, place.state, 0)
            while len(nodes) == count:
                if not queue or self._tries_left <= last:
                    return None
                _, _, negated, option = heapq.heappop(queue)
                position, place, _, _ = nodes[-negated]
                self._enqueue(queue, -negated, position, place.state, option + 1)
                token, _ = self._options_at(position, place.state)[option]
                after = self._step(position, place, token)
                if after and (position + 1, after) not in seen:
                    seen.add((position + 1, after))
                    visits[position, after.state] += 1
                    if visits[position, after.state] <= _VISITS:
                        nodes.append((position + 1, after, -negated, token))

    def _enqueue(
        self, queue: list[tuple[int, float, int, int]], node: int, at: int, state: int, option: int
    ) -> None:
        if at < len(self._domains) and option < len(options := self._options_at(at, state)):
            early = max(self._horizon - at - 1, 0)
            cost = 0 if early else at + 2 * options[option][1]
            heapq.heappush(queue, (early, cost, -node, option))

    def _options_at(self, position: int, state: int) -> list[tuple[int, float]]:
        """Lists tokens to try and their distances from an end, the nearest first."""
        domain, ahead, old = self._domains[position], self._ahead[position + 1], self.witness.tokens
        is_special = position in self.offers or position < self._horizon
        key = position if is_special else (domain, id(ahead)), state
        if key not in self._options:
            automaton = self._walker.automaton
            offered = self.offers.get(position)
            tokens = domain.samples if offered is None else offered
            targets = automaton.targets(state, tokens)
            kept = (targets >= 0) & ahead[targets]
            if position < min(self._horizon, len(old)):  # the old way leads to the given tokens
                hint = np.flatnonzero(kept & (tokens == old[position]))[:1]
            else:
                hint = np.zeros(0, np.int64)
            order = np.flatnonzero(kept)[first_few(targets[kept], _TOKENS_AN_EDGE)]
            distances = automaton.distances[targets] - (targets == automaton.ended)
            order = np.append(hint, order[distances[order].argsort(kind="stable")])
            listed = zip(tokens[order].tolist(), distances[order].tolist(), strict=True)
            self._options[key] = [*listed]
        return self._options[key]


def has_a_witness(automaton: Automaton, guard: Guard) -> bool:
    """Tells whether the search finds a valid answer when it has plenty of room."""
    domains = [Domain(automaton, free=np.ones(len(automaton.classes), bool))]
    domains *= 2 * (automaton.least_length or 0) + 256
    ahead = Lookahead(automaton, automaton.accepting).over(domains)
    return WitnessSearch(Walker(automaton, guard), domains, ahead).resume([])


def _traced(nodes: list[tuple[int, Place, int, int]], rest: Witness) -> Witness:
    """Returns the way from the first node to the last, followed by `rest`."""
    tokens, places, (_, _, parent, token) = [], [], nodes[-1]
    while parent >= 0:
        tokens.append(token)
        _, place, parent, token = nodes[parent]
        places.append(place)
    return Witness(tokens[::-1] + rest.tokens, places[::-1] + rest.places)
