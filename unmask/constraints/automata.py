"""Finite automata over integers, which are characters or bytes."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import itemgetter
from typing import Any, Self, TypeVar

MOST_STATES = 50_000
MOST_WORK = 4_000_000
LAST_CHARACTER = 0x10FFFF

State = TypeVar("State", bound=Hashable)
Edge = tuple[int, int, int]  # the first and the last symbol of a range, and the state it leads to


class TooLargeError(Exception):
    pass


class Budget:
    """Counts the states and transitions that are built, so that limits do not depend on time."""

    def __init__(self, work: int = MOST_WORK, within: "Budget | None" = None) -> None:
        self._left, self._within = work, within

    def spend(self, work: int) -> None:
        self._left -= work
        if self._left < 0:
            raise TooLargeError
        if self._within:
            self._within.spend(work)


@dataclass(frozen=True, eq=False)
class Dfa:
    """It starts in state 0, and every state can reach an accepting one, unless it is empty."""

    edges: list[list[Edge]]  # of each state, in order
    accepting: list[bool]

    @classmethod
    def explore(
        cls,
        start: State,
        expand: Callable[[State], Iterable[tuple[int, int, State]]],
        accepts: Callable[[State], bool],
        budget: Budget,
        most: int = MOST_STATES,
    ) -> Self:
        """Builds one from a function that gives a state's edges, in order."""
        states, numbers, edges = [start], {start: 0}, []
        for state in states:
            own: list[Edge] = []
            for low, high, after in expand(state):
                if (target := numbers.setdefault(after, len(states))) == len(states):
                    states.append(after)
                if own and own[-1][1:] == (low - 1, target):
                    low = own.pop()[0]
                own.append((low, high, target))
            edges.append(own)
            budget.spend(10 + 2 * len(own))
            if len(states) > most:
                raise TooLargeError
        return cls(*_without_dead_ends(edges, [*map(accepts, states)]))

    @classmethod
    def of_texts(cls, texts: Iterable[str], budget: Budget) -> "Dfa":
        nfa = Nfa(budget)
        start, end = nfa.node(), nfa.node()
        for text in texts:
            nfa.jump(nfa.chain(start, [*map(ord, text)]), end)
        return nfa.determinized(start, end)

    @classmethod
    def of_lengths(cls, least: int, most: int | None, budget: Budget) -> "Dfa":
        def expand(count: int) -> Iterator[Edge]:
            if most is None or count < most:
                yield 0, LAST_CHARACTER, min(count + 1, least) if most is None else count + 1

        return cls.explore(0, expand, lambda count: count >= least, budget)

    @property
    def is_empty(self) -> bool:
        return not any(self.accepting)

    def accepts(self, symbols: Iterable[int]) -> bool:
        state = 0
        for symbol in symbols:
            edges = self.edges[state]
            at = bisect_left(edges, symbol, key=itemgetter(1))
            if at == len(edges) or symbol < edges[at][0]:
                return False
            state = edges[at][2]
        return self.accepting[state]

    def intersection(self, other: "Dfa", budget: Budget) -> "Dfa":
        def expand(pair: tuple[int, int]) -> Iterator[tuple[int, int, tuple[int, int]]]:
            ours, theirs, i, j = self.edges[pair[0]], other.edges[pair[1]], 0, 0
            budget.spend(len(ours) + len(theirs))
            while i < len(ours) and j < len(theirs):
                (low, high, one), (other_low, other_high, two) = ours[i], theirs[j]
                if max(low, other_low) <= min(high, other_high):
                    yield max(low, other_low), min(high, other_high), (one, two)
                i, j = (i + 1, j) if high < other_high else (i, j + 1)

        def accepts(pair: tuple[int, int]) -> bool:
            return self.accepting[pair[0]] and other.accepting[pair[1]]

        return Dfa.explore((0, 0), expand, accepts, budget)

    def complement(self, budget: Budget) -> "Dfa":
        def expand(state: int) -> Iterator[Edge]:
            gap = 0
            for low, high, target in self.edges[state] if state >= 0 else ():
                if gap < low:
                    yield gap, low - 1, -1
                yield low, high, target
                gap = high + 1
            if gap <= LAST_CHARACTER:
                yield gap, LAST_CHARACTER, -1

        return Dfa.explore(0, expand, lambda state: state < 0 or not self.accepting[state], budget)

    def is_never_longer_than(self, length: int) -> bool:
        """Tells whether no text is longer. False also where the states' order does not show it."""
        longest = [0] * len(self.edges)
        for state, edges in enumerate(self.edges):
            for _, _, target in edges:
                if target <= state:
                    return False
                longest[target] = max(longest[target], longest[state] + 1)
        return max(longest) <= length


ANY_TEXT = Dfa([[(0, LAST_CHARACTER, 0)]], [True])


def _without_dead_ends(
    edges: list[list[Edge]], accepting: list[bool]
) -> tuple[list[list[Edge]], list[bool]]:
    sources = defaultdict(list)
    for state, own in enumerate(edges):
        for _, _, target in own:
            sources[target].append(state)
    alive = reachable(
        [state for state, final in enumerate(accepting) if final], sources.__getitem__
    )
    if len(alive) == len(edges):
        return edges, accepting
    numbers = {state: number for number, state in enumerate(sorted({0, *alive}))}
    kept = [
        [(*edge[:2], numbers[edge[2]]) for edge in edges[s] if edge[2] in alive] for s in numbers
    ]
    return kept, [accepting[state] for state in numbers]


def reachable(starts: Iterable[State], following: Callable[[State], Iterable[State]]) -> set[State]:
    found = {*starts}
    pending = [*found]
    while pending:
        for after in following(pending.pop()):
            if after not in found:
                found.add(after)
                pending.append(after)
    return found


class Nfa:
    """A jump reads nothing. It may carry an action, which only a guard performs."""

    def __init__(self, budget: Budget, most_nodes: int = 2 * MOST_STATES) -> None:
        self.budget, self._most_nodes = budget, most_nodes
        self.edges: list[list[Edge]] = []
        self.jumps: list[list[int]] = []
        self.actions: dict[int, Any] = {}  # performed on arriving at that node

    def node(self, *edges: Edge) -> int:
        self.budget.spend(4 + len(edges))
        if len(self.edges) > self._most_nodes:
            raise TooLargeError
        self.edges.append([*edges])
        self.jumps.append([])
        return len(self.edges) - 1

    def jump(self, source: int, target: int) -> None:
        self.jumps[source].append(target)

    def after(self, source: int, action: Any = None) -> int:
        """Adds a node, one jump after `source`."""
        self.jump(source, node := self.node())
        if action:
            self.actions[node] = action
        return node

    def chain(self, source: int, symbols: Sequence[int]) -> int:
        """Adds a node, these symbols after `source`."""
        for symbol in symbols:
            self.edges[source].append((symbol, symbol, source := self.node()))
        return source if symbols else self.after(source)

    def determinized(
        self, start: int, end: int, most: int = MOST_STATES, absorbing: int | None = None
    ) -> Dfa:
        """Builds the DFA. From `absorbing` all texts are accepted, so no node matters beside it."""
        closures: dict[int, frozenset[int]] = {}

        def closure(node: int) -> frozenset[int]:
            if node not in closures:
                found = reachable([node], self.jumps.__getitem__) if self.jumps[node] else {node}
                self.budget.spend(2 * len(found))
                found = {absorbing, end} if absorbing in found else found
                closures[node] = frozenset(n for n in found if self.edges[n] or n == end)
            return closures[node]

        def joined(nodes: set[int]) -> frozenset[int]:
            parts = [*map(closure, nodes)]
            self.budget.spend(3 + len(parts) + sum(map(len, parts)) // 4)
            found = frozenset[int]().union(*parts)
            return closure(absorbing) if absorbing in found else found

        def expand(nodes: frozenset[int]) -> list[tuple[int, int, frozenset[int]]]:
            edges = sorted(edge for node in nodes for edge in self.edges[node])
            self.budget.spend(len(edges))
            if all(one[1] < two[0] for one, two in pairwise(edges)):
                return [(low, high, closure(target)) for low, high, target in edges]
            return [(low, high, joined(targets)) for low, high, targets in _disjoint(edges)]

        return Dfa.explore(closure(start), expand, lambda nodes: end in nodes, self.budget, most)


def _disjoint(edges: list[Edge]) -> Iterator[tuple[int, int, set[int]]]:
    """Cuts sorted ranges that overlap into ranges that do not."""
    cuts = sorted({low for low, _, _ in edges} | {high + 1 for _, high, _ in edges})
    active, taken = list[Edge](), 0
    for low, stop in pairwise(cuts):
        active = [edge for edge in active if edge[1] >= low]
        while taken < len(edges) and edges[taken][0] == low:
            active.append(edges[taken])
            taken += 1
        if active:
            yield low, stop - 1, {target for _, _, target in active}
