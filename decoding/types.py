"""The values that the parts of the loop hand to each other."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from decoding import DecodingError

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]

NONE: Ints = np.zeros(0, np.int64)


@dataclass(frozen=True)
class Vocabulary:
    mask_id: int
    ending_ids: tuple[int, ...] = ()
    banned_ids: tuple[int, ...] = ()

    def ending_with(self, borrowed: int | None) -> "Vocabulary":
        if borrowed is None:
            return self
        banned = tuple(token for token in self.banned_ids if token != borrowed)
        return Vocabulary(self.mask_id, (*self.ending_ids, borrowed), banned)

    @cached_property
    def endings(self) -> Ints:
        return np.unique(np.array(self.ending_ids, np.int64))

    @cached_property
    def never_chosen(self) -> Ints:
        return np.array([self.mask_id, *self.banned_ids], np.int64)

    def endings_below(self, size: int) -> Ints:
        return self.endings[self.endings < size]

    def is_ending(self, ids: Ints) -> Bools:
        return (ids[..., None] == self.endings).any(-1)

    def first_ending(self, ids: Ints | list[int]) -> int:
        """Its index, or the number of ids when there is none."""
        return int(np.append(self.is_ending(np.asarray(ids)), True).argmax())


@dataclass(frozen=True)
class StepPlan:
    """One step of a window. Positions count from the start of the answer."""

    block: slice
    window: slice
    holes: int  # n: the window's positions that are not given
    steps: int  # S: the window's share of the steps
    index: int  # t: 0 … S−1, and on from there while a full window is edited
    lead: bool = False  # it is for a block's first token, from the causal pass
    opens_block: bool = False  # it is the block's first step
    tail: Ints = field(
        default_factory=lambda: NONE
    )  # the last open positions, if they are read too
    ahead: Ints = field(default_factory=lambda: NONE)  # all after the block, if they are guessed


BEFORE_THE_FIRST = StepPlan(slice(0, 0), slice(0, 0), holes=0, steps=0, index=0)


class Seen(NamedTuple):
    """The candidates of the last step. Its forward did not see what that step committed."""

    block: slice
    positions: Ints
    ids: Ints  # [positions, k]
    log_probs: Floats


@dataclass(frozen=True)
class Candidates:
    """The tokens on offer at each open position, most probable first. All are [open, k]."""

    ids: Ints
    log_probs: Floats  # -inf where a position has fewer than k tokens to offer
    own_probs: Floats  # the model's, without the ending delay
    delays: Floats  # what that took off each logit
    ngram_terms: Floats
    penalties: Floats


class Stopwatch:
    """Sums the time spent inside it, as a context manager."""

    seconds = 0.0

    def __enter__(self) -> None:
        self.seconds -= time.perf_counter()

    def __exit__(self, *_: object) -> None:
        self.seconds += time.perf_counter()


class ExtraDistribution(Protocol):
    """What the parts read of a `Distribution` beside the block's own."""

    def top(self, k: int) -> tuple[Ints, Floats]: ...

    def targets(self) -> Floats: ...

    def ending_probability(self) -> Floats: ...


def _needs_a_lattice() -> Floats:
    raise DecodingError("a path's figures need choice=viterbi or sample")


def _needs_a_causal_base() -> Floats:
    raise DecodingError("a causal probability needs a BYOD adapter on its causal base")


@dataclass(frozen=True)
class Proposal:
    """A token for each open position of a block."""

    positions: Ints  # [open]
    candidates: Candidates
    picks: Ints  # [open], columns of the candidates
    # Computed only by the orders that need them; each gives [open].
    entropies: Callable[[], Floats]
    margins: Callable[[], Floats]
    ending_probability: Callable[[], Floats]
    path_margins: Callable[[], Floats] = _needs_a_lattice
    path_probabilities: Callable[[], Floats] = _needs_a_lattice
    guidance_time: Stopwatch = field(default_factory=Stopwatch)
    # By row, the model's favourite and its probability, where a constraint has ruled that out.
    displaced: Mapping[int, tuple[int, float]] = field(default_factory=dict)
    causal: Callable[[], Floats] = _needs_a_causal_base  # costs a forward
    chances: Floats | None = None  # with which the picks were drawn, if those are the confidence
    drawn_alone: bool = False
    # The probability with which each pick was drawn: 1 if it was not, and NaN if that is unknown.
    draw_probs: Callable[[], Floats] | None = None
    # What the reader saw beside the block, by name.
    extras: Mapping[str, ExtraDistribution] = field(default_factory=dict)

    def seen(self, block: slice) -> Seen:
        return Seen(block, self.positions, self.candidates.ids, self.candidates.log_probs)

    def likeliest(self) -> "Proposal":
        """Without the luck of the draw. A path is kept, as its tokens belong together."""
        if not self.drawn_alone:
            return self
        return replace(self, picks=np.zeros_like(self.picks), chances=None, draw_probs=None)

    @cached_property
    def tokens(self) -> Ints:
        return self.candidates.ids[np.arange(len(self.picks)), self.picks]

    @cached_property
    def confidence(self) -> Floats:
        log_probs = self.candidates.log_probs[np.arange(len(self.picks)), self.picks]
        probs = np.exp(log_probs) if self.chances is None else self.chances
        return probs.astype(np.float32).astype(np.float64)
