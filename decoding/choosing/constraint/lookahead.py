"""What a canvas leaves possible at each position, up to its cap."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from decoding.canvas import Canvas
from decoding.choosing.constraint.automaton import ENDING, Automaton
from decoding.choosing.constraint.kernels import step_back
from decoding.types import Bools, Ints, Vocabulary

_SAMPLES = 10  # tokens of a class that a search may try: enough for every digit


@dataclass(frozen=True, eq=False)
class Domain:
    """The tokens that a position may take. Positions that are alike share one."""

    automaton: Automaton
    token: int | None = None  # the only one, at a position that is filled
    free: Bools | None = None  # [V], at one that is open

    def takes(self, token: int) -> bool:
        return token == self.token if self.free is None else bool(self.free[token])

    @cached_property
    def classes(self) -> Bools:
        own = self.automaton.classes[self.samples if self.free is None else self.free]
        return np.bincount(own, minlength=self.automaton.width) > 0

    @cached_property
    def groups(self) -> Bools:
        return self.automaton.groups_of(self.classes[None])[0]

    @cached_property
    def samples(self) -> Ints:
        """A few of the shortest tokens of each class."""
        if self.free is None:
            return np.array([self.token])
        classes = self.automaton.classes
        tokens = np.append(
            np.flatnonzero(classes == ENDING), self.automaton.spellings.shortest_first
        )
        tokens = tokens[self.free[tokens]]
        return tokens[first_few(classes[tokens], _SAMPLES)]


def first_few(labels: NDArray[np.integer], most: int) -> Bools:
    """Marks the first `most` occurrences of each label."""
    order = labels.astype(np.min_scalar_type(labels.max(initial=0))).argsort(kind="stable")
    marked, ordered = np.ones(len(labels), bool), labels[order]
    marked[order[most:]] = ordered[most:] != ordered[:-most]
    return marked


class Domains:
    """Reads a canvas as domains, and keeps them for the next time."""

    def __init__(self, automaton: Automaton, vocabulary: Vocabulary) -> None:
        self._automaton = automaton
        free = np.ones(len(automaton.classes) + 1, bool)  # a causal model's mask is beyond the ids
        free[[vocabulary.mask_id, *vocabulary.banned_ids]] = False
        self._plain = Domain(automaton, free=free[:-1])
        self._surplus = Domain(automaton, free=free[:-1] & (automaton.classes == ENDING))
        self._filled: dict[int, Domain] = {}
        self._banned: dict[int, tuple[Ints, Domain]] = {}  # holding the array keeps its id unique

    def of(self, canvas: Canvas) -> list[Domain]:
        domains = [self._plain] * canvas.cap
        for position, bans in canvas.bans.items():
            if position < canvas.cap:
                domains[position] = self._without(bans)
        domains += [self._surplus] * (len(canvas.answer) - canvas.cap)
        filled = np.flatnonzero(~canvas.open)
        for position, token in zip(filled.tolist(), canvas.answer[filled].tolist(), strict=True):
            if token not in self._filled:
                self._filled[token] = Domain(self._automaton, token)
            domains[position] = self._filled[token]
        return domains

    def _without(self, bans: Ints) -> Domain:
        if id(bans) not in self._banned:
            free = np.array(self._plain.free)
            free[bans[bans < len(free)]] = False
            self._banned[id(bans)] = bans, Domain(self._automaton, free=free)
        return self._banned[id(bans)][1]


class Lookahead:
    """For each position, the states from which the remaining domains can lead to a final state."""

    def __init__(self, automaton: Automaton, finals: Bools) -> None:
        self._moves = automaton.edges.moves
        self._domains: list[Domain] = []  # both from the last position backward
        self._states = [finals]

    def over(self, domains: list[Domain]) -> list[Bools]:
        """Returns the states [domains + 1]. Only what is left of a change is computed again."""
        domains, states = domains[::-1], self._states
        if domains != self._domains[: len(domains)]:
            same = [*map(lambda new, old: new is old, domains, self._domains), False].index(False)
            del states[same + 1 :]
            for i in range(same, len(domains)):
                # Along a run of like domains the states soon stop changing, so a far cap is free.
                if i and domains[i] is domains[i - 1] and states[i] is states[i - 1]:
                    states.append(states[i])
                else:
                    found = step_back(self._moves, domains[i].groups, states[i])
                    states.append(states[i] if np.array_equal(found, states[i]) else found)
            self._domains = domains
        return states[len(domains) :: -1]
