"""An automaton over classes of tokens, and the ways through it."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from decoding.choosing.constraint import kernels
from decoding.choosing.constraint.kernels import CHUNK, Moves, Rare, Small
from decoding.choosing.constraint.tokens import Spellings, bundled, by_source, classify, salts
from decoding.types import Bools, Floats, Ints

NOT_TEXT, ENDING = 0, 1  # the first two classes


class Guard(Protocol):
    """Reads a text from the left, and enforces what is too large for an automaton: long counts,
    deeply nested brackets. It accepts no text that its automaton rejects.
    """

    @property
    def start(self) -> Hashable: ...

    def after(self, state: Any, text: bytes) -> Hashable | None: ...

    def accepts(self, state: Any) -> bool: ...


class Edges(NamedTuple):
    """Moves on groups of classes. Every string of a schema has the same few large groups, so
    a pass over edges is much shorter than one over moves.
    """

    moves: Moves
    classes: Small  # with `groups`: each pair of a class and a group that holds it
    groups: Small
    width: int  # the number of groups


@dataclass(frozen=True, eq=False)
class Automaton:
    """It starts in state 0. Its last state is the one after an ending."""

    classes: NDArray[np.uint32]  # [V]
    width: int  # the number of classes
    moves: Moves
    accepting: Bools
    spellings: Spellings
    guard: Guard | None = None

    @classmethod
    def of(
        cls,
        by_byte: Small,
        accepting: Bools,
        spellings: Spellings,
        size: int,
        ending_ids: Sequence[int],
        padded: bool,
        guard: Guard | None = None,
    ) -> Self:
        """Lifts an automaton over bytes [states, 256]. With `padded`, only endings follow one."""
        kinds, starts, sources, targets = classify(by_byte, spellings)
        classes = np.full(size, NOT_TEXT, np.uint32)
        classes[spellings.ids], classes[[*ending_ids]] = kinds + 2, ENDING
        ended, width, accepting = len(by_byte), len(starts) + 1, np.append(accepting, True)

        finals = np.flatnonzero(accepting[:-1]).astype(np.int32)
        text = by_source(
            np.append([0, 0], starts + len(finals)),
            np.append(finals, sources),
            np.append(np.full_like(finals, ended), targets),
            ended,
        )
        after_ending = np.array([ENDING] if padded else range(width), np.int32)
        moves = Moves(
            np.append(text.starts, text.starts[-1] + len(after_ending)),
            np.append(text.on, after_ending),
            np.append(text.to, np.full_like(after_ending, ended)),
        )
        return cls(classes, width, moves, accepting, spellings, guard)

    @property
    def ended(self) -> int:
        return len(self.accepting) - 1

    @cached_property
    def edges(self) -> Edges:
        starts, to, hashes, of_moves = bundled(self.moves, salts(self.width))
        _, firsts, numbers = np.unique(hashes, return_index=True, return_inverse=True)
        is_first, groups = np.zeros(len(to), bool), numbers.astype(np.int32)
        is_first[firsts] = True
        own = is_first[of_moves]
        members = self.moves.on[own], groups[of_moves[own]]
        return Edges(Moves(starts, groups, to), *members, len(firsts))

    @cached_property
    def rare(self) -> Rare:
        common = int(np.bincount(self.classes).argmax())
        ids = np.flatnonzero(self.classes != common)
        return Rare(common, ids, ids.searchsorted(np.arange(0, len(self.classes) + CHUNK, CHUNK)))

    @cached_property
    def distances(self) -> Floats:
        """The fewest tokens from each state to an accepting one; infinite if there is no way."""
        distances, reached = np.where(self.accepting, 0, np.inf), self.accepting
        every_group = np.ones(self.edges.width, bool)
        for length in range(1, len(reached)):
            reached = kernels.step_back(self.edges.moves, every_group, reached)
            if not (new := reached & (distances > length)).any():
                break
            distances[new] = length
        return distances

    @cached_property
    def is_unbounded(self) -> bool:
        """Whether it accepts texts of any length."""
        going, every_group = self.distances < np.inf, np.ones(self.edges.width, bool)
        going[self.ended] = False
        while (going & ~(further := kernels.step_back(self.edges.moves, every_group, going))).any():
            going &= further
        return bool(going[0])

    @property
    def least_length(self) -> int | None:
        """None if these tokens cannot spell any text that it accepts."""
        return int(self.distances[0]) if self.distances[0] < np.inf else None

    def leaving(self, state: int) -> tuple[Small, Small]:
        """Returns the classes that can follow a state, and where each leads."""
        own = slice(self.moves.starts[state], self.moves.starts[state + 1])
        return self.moves.on[own], self.moves.to[own]

    def targets(self, state: int, tokens: Ints) -> Ints:
        """Returns where each of these tokens leads from the state; -1 for nowhere."""
        row, (on, to) = np.full(self.width, -1), self.leaving(state)
        row[on] = to
        return row[self.classes[tokens]]

    def after(self, tokens: Ints, state: int = 0) -> int:
        return int(kernels.walk(self.moves, self.classes[tokens], state)[-1])

    def groups_of(self, allowed: Bools) -> Bools:
        """Marks the groups [m, groups] that hold an allowed class of [m, classes]."""
        return kernels.spread(allowed, self.edges.classes, self.edges.groups, self.edges.width)

    def trim(self, allowed: Bools, entry: int, exits: Bools) -> tuple[Bools, Bools]:
        """Marks the states [m+1, S] and classes [m, C] on a path from `entry` to an exit."""
        live, groups = kernels.trim(self.edges.moves, self.groups_of(allowed), entry, exits)
        members = kernels.spread(groups, self.edges.groups, self.edges.classes, self.width)
        return live, allowed & members

    def values(self, scores: Floats, live: Bools, summed: bool) -> Floats:
        """Scores [m+1, S] the best, or the log-sum, of the ways on from each live state."""
        edges = self.edges
        by_group = kernels.pooled(scores, edges.classes, edges.groups, edges.width, summed)
        return kernels.values_ahead(edges.moves, by_group, live, summed)
