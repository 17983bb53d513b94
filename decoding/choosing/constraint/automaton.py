"""An automaton over tokens. Tokens that move it alike form a class, and there are few of those."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from decoding import DecodingError
from decoding.canvas import Canvas
from decoding.choosing.constraint.kernels import Moves, Small, trim, walk
from decoding.types import Bools, Ints, Vocabulary

MOST_CELLS = 8_000_000  # states times classes
_CELLS_AT_ONCE = 4_000_000


class Spellings(NamedTuple):
    """The bytes of each token that is text, end to end."""

    ids: Ints
    data: NDArray[np.uint8]
    starts: Ints  # [ids + 1]

    @classmethod
    def of(cls, spelled: Mapping[int, bytes]) -> Self:
        starts = np.cumsum([0, *map(len, spelled.values())])
        data = np.frombuffer(bytearray().join(spelled.values()), np.uint8)
        return cls(np.array([*spelled], np.int64), data, starts)


@dataclass(frozen=True, eq=False)
class Automaton:
    """It starts in state 0. Its last state is the one after an ending."""

    classes: NDArray[np.uint32]  # [V]
    targets: Small  # [states, classes]; -1 for none
    accepting: Bools

    @classmethod
    def of(
        cls,
        by_byte: Small,
        accepting: Bools,
        spellings: Spellings,
        size: int,
        ending_ids: Sequence[int],
        padded: bool,
    ) -> Self:
        """From an automaton over bytes [states, 256]. With `padded`, only endings follow one."""
        firsts, kinds = _classes(by_byte, spellings)
        if len(firsts) * len(by_byte) > MOST_CELLS:
            raise DecodingError(
                f"The pattern is too large: {len(by_byte):,} states times {len(firsts):,} kinds of "
                f"token, where {MOST_CELLS:,} is the most."
            )
        classes = np.zeros(size, np.uint32)  # 0 is not text, and 1 is an ending
        classes[spellings.ids], classes[[*ending_ids]] = kinds + 2, 1
        ended = len(by_byte)
        targets = np.full((ended + 1, len(firsts) + 2), -1, np.int32)
        targets[:ended, 2:] = _walked(by_byte, spellings, firsts).T
        targets[ended] = -1 if padded else ended
        targets[np.append(accepting, True), 1] = ended
        return cls(classes, targets, np.append(accepting, True))

    @cached_property
    def moves(self) -> Moves:
        states, on = np.nonzero(self.targets >= 0)
        starts = np.searchsorted(states, np.arange(len(self.targets) + 1))
        return Moves(starts, on.copy(), self.targets[states, on].astype(np.int64))

    @cached_property
    def least_length(self) -> int | None:
        """None if these tokens cannot spell any text that it accepts."""
        seen, front = np.zeros(len(self.targets) + 1, bool), np.array([0])
        for length in range(len(self.targets)):
            if self.accepting[front].any():
                return length
            seen[front] = seen[-1] = True
            reached = np.unique(self.targets[front])
            front = reached[~seen[reached]]
        return None

    def after(self, tokens: Ints, state: int = 0) -> int:
        for kind in self.classes[tokens].tolist():
            state = self.targets.item(state, kind) if state >= 0 else -1
        return state

    def allowed(self, canvas: Canvas) -> Bools:
        """[length, classes]: those of which each position may take some token."""
        counted: dict[int, Bools] = {}  # positions share their bans
        allowed = np.zeros((len(canvas.answer), self.targets.shape[1]), bool)
        for position in np.flatnonzero(canvas.open).tolist():
            bans = canvas.bans.get(position)
            if id(bans) not in counted:
                counted[id(bans)] = self._with_a_token(canvas.vocabulary, bans)
            allowed[position] = counted[id(bans)]
        allowed[~canvas.open, self.classes[canvas.answer[~canvas.open]]] = True
        return allowed

    def _with_a_token(self, vocabulary: Vocabulary, bans: Ints | None) -> Bools:
        free = np.ones(len(self.classes) + 1, bool)  # the mask of a causal model is beyond them
        free[[vocabulary.mask_id, *vocabulary.banned_ids]] = False
        free[[] if bans is None else bans] = False
        return np.bincount(self.classes[free[:-1]], minlength=self.targets.shape[1]) > 0

    def live(self, allowed: Bools) -> Bools:
        """[length + 1, states]: those on some valid way through the whole answer."""
        return trim(self.moves, allowed, 0, self.accepting)[0]


def _classes(by_byte: Small, spellings: Spellings) -> tuple[Ints, Ints]:
    """One spelling of each class, and each spelling's class. Alike is told by a 64-bit hash."""
    rng, lengths = np.random.default_rng(0), np.diff(spellings.starts)

    def salts(count: int) -> NDArray[np.uint64]:
        return rng.integers(2**64, size=count, dtype=np.uint64) | np.uint64(1)

    # Most tokens differ only in bytes that the automaton does not tell apart.
    of_bytes = np.unique(by_byte, axis=1, return_inverse=True)[1].ravel()
    offsets = np.arange(len(spellings.data)) - np.repeat(spellings.starts[:-1], lengths)
    salted = salts(256)[of_bytes][spellings.data] * salts(lengths.max())[offsets]
    hashes = np.add.reduceat(salted, spellings.starts[:-1])
    _, distinct, which = np.unique(hashes, return_index=True, return_inverse=True)

    weights = salts(len(by_byte))
    parts = np.array_split(distinct, 1 + len(distinct) * len(by_byte) // _CELLS_AT_ONCE)
    hashes = np.concatenate(
        [_walked(by_byte, spellings, p).astype(np.uint64) @ weights for p in parts]
    )
    _, firsts, kinds = np.unique(hashes, return_index=True, return_inverse=True)
    return distinct[firsts], kinds[which]


def _walked(by_byte: Small, spellings: Spellings, which: Ints) -> Small:
    return walk(by_byte, spellings.data, spellings.starts[which], spellings.starts[which + 1])
