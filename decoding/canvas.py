"""All the state of one sequence while it is decoded. It is plain data, so it can be copied."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from decoding.types import BEFORE_THE_FIRST, Bools, Ints, Proposal, Seen, Vocabulary


class Canvas:
    def __init__(
        self,
        vocabulary: Vocabulary,
        prompt: Sequence[int],
        answer: Sequence[int],
        suffix: Sequence[int] = (),
        *,
        seed: int,
        holes: Bools | None = None,
        bans: Mapping[int, Ints] | None = None,
        cap: int | None = None,
        surplus: Sequence[int] = (),
    ) -> None:
        """`holes` are the answer's open positions, by default all of them. `bans` rules out more
        ids at some positions. The answer may grow to `cap` positions. There `surplus` fills up
        the last block: it is decoded, and nobody is shown it.
        """
        self.vocabulary, self.bans = vocabulary, bans or {}
        self.start, self.length, self.cap = len(prompt), 0, cap or len(answer)
        self._surplus = [*surplus]
        self.ids: Ints = np.array([*prompt, *suffix], np.int64)
        # Each of these has a value for each position of the answer.
        self.open: Bools = np.zeros(0, bool)  # predicted at the next step
        self.given: Bools = np.zeros(0, bool)  # never changes
        self.confidence = np.ones(0)  # as recorded when each token was committed
        self.own_probs = np.ones(0)  # the same, without the ending delay
        self.draw_probs = np.ones(0)  # with which it was drawn
        self.commit_steps: Ints = np.zeros(0, np.int64)  # counted from 1; 0 if there was none
        self.predicted: Ints = np.zeros(0, np.int64)  # the latest prediction, or the mask
        self.sizes: list[int] = []  # of the answer with its surplus, at first and after each growth
        self._extend(answer, np.ones(len(answer), bool) if holes is None else holes)
        self.prefilled = np.flatnonzero(self.given)  # text that counts as part of the prompt

        self.rng = np.random.default_rng(seed % 2**64)
        self.steps = 0  # that have been taken
        self.plan = BEFORE_THE_FIRST
        self.seen: Seen | None = None
        self.memory: dict[str, list[int]] = {}  # what our own parts keep while a block lasts
        self.state: dict[str, Any] = {}  # what a user's parts keep for the run
        self.rivals: list[
            tuple[Canvas, Any]
        ] = []  # other commits, each with its step; see beams.py
        self.stopped = False

    @property
    def answer(self) -> Ints:
        """A view of `ids`."""
        return self.ids[self.start : self.start + len(self.open)]

    @property
    def guess(self) -> Ints:
        """The answer with the latest predictions in place of its masks."""
        is_masked = self.answer == self.vocabulary.mask_id
        return np.where(is_masked, self.predicted, self.answer)[: self.length]

    @property
    def is_full(self) -> bool:
        return not self.open[: self.length].any()

    @property
    def may_grow(self) -> bool:
        return self.length < self.cap and not self.vocabulary.is_ending(self.answer).any()

    @property
    def done(self) -> bool:
        return self.stopped or (self.is_full and not self.may_grow)

    def open_positions(self, span: slice) -> Ints:
        return self.open[span].nonzero()[0] + span.start

    def commitments(self, span: slice) -> Ints:
        return (~(self.open[span] | self.given[span])).nonzero()[0] + span.start

    def written(self, span: slice) -> Ints:
        """The commitments and the tentative tokens."""
        visible = self.answer[span] != self.vocabulary.mask_id
        return (visible & ~self.given[span]).nonzero()[0] + span.start

    def neighbours(self, span: slice) -> tuple[int | None, int | None]:
        """The tokens just before and just after the span, where there are any."""

        def visible(position: int) -> int | None:
            is_open = 0 <= position < len(self.open) and self.open[position]
            exists = 0 <= self.start + position < len(self.ids)
            return int(self.ids[self.start + position]) if exists and not is_open else None

        return visible(span.start - 1), visible(span.stop)

    def with_tokens(self, tokens: Mapping[int, int]) -> "Canvas":
        """A copy to look at, with these tokens at these positions."""
        other = copy.copy(self)
        other.ids, other.open = self.ids.copy(), self.open.copy()
        other.answer[[*tokens]], other.open[[*tokens]] = [*tokens.values()], False
        return other

    def reseeded(self, seed: int) -> "Canvas":
        """Returns a copy with other draws. One seed gives different draws at different steps."""
        other = copy.copy(self)
        other.rng = np.random.default_rng([seed % 2**64, self.steps])
        other.rivals = [(rival.reseeded(seed), step) for rival, step in self.rivals]
        return other

    def grow(self, length: int) -> None:
        added = min(length, self.cap) - self.length
        self._extend([self.vocabulary.mask_id] * added, np.ones(added, bool))

    def pin(self, tokens: Mapping[int, int]) -> None:
        """They stay for good. An ending before one would cut it off, so that is banned."""
        positions = [*tokens]
        self.answer[positions] = [*tokens.values()]
        self.open[positions], self.given[positions] = False, True
        self.ban_endings_before(max(positions, default=0))

    def ban_endings_before(self, stop: int) -> None:
        endings = self.vocabulary.endings
        self.bans = {
            **dict.fromkeys(range(stop), endings),
            **{i: np.union1d(ids, endings) if i < stop else ids for i, ids in self.bans.items()},
        }

    def reopen(self, positions: Ints) -> None:
        self.answer[positions], self.open[positions] = self.vocabulary.mask_id, True

    def see(self, proposal: Proposal) -> None:
        """Counts a step, and keeps what it predicted."""
        self.steps, self.seen = self.steps + 1, proposal.seen(self.plan.block)
        self.predicted[proposal.positions] = proposal.tokens
        if ahead := proposal.extras.get("ahead"):
            self.predicted[self.plan.ahead] = ahead.top(1)[0][:, 0]

    def commit(self, proposal: Proposal, chosen: Ints) -> None:
        """`chosen` indexes the proposal. A tentative token that stays keeps its record."""
        if not len(chosen):
            return
        self.open[proposal.positions[chosen]] = False
        chosen = chosen[proposal.tokens[chosen] != self.answer[proposal.positions[chosen]]]
        positions = proposal.positions[chosen]
        self.answer[positions] = proposal.tokens[chosen]
        self.confidence[positions] = proposal.confidence[chosen]
        self.own_probs[positions] = proposal.candidates.own_probs[chosen, proposal.picks[chosen]]
        self.draw_probs[positions] = proposal.draw_probs()[chosen] if proposal.draw_probs else 1
        self.commit_steps[positions] = self.steps

    def hold_open(self, window: slice, tentative: bool) -> None:
        """Tentative tokens are shown to the model, and yet predicted again."""
        masked = self.answer[window] == self.vocabulary.mask_id
        self.open[window] = ~self.given[window] & (masked | tentative)

    def _extend(self, ids: Sequence[int], holes: Bools) -> None:
        self.length += len(ids)
        surplus = np.array(self._surplus * (self.length == self.cap), np.int64)
        holes = np.append(holes, surplus == self.vocabulary.mask_id)
        self.ids = np.insert(self.ids, self.start + len(self.open), [*ids, *surplus])
        self.open, self.given = np.append(self.open, holes), np.append(self.given, ~holes)
        ones = np.ones(len(holes), np.int64)
        self.confidence = np.append(self.confidence, ones)
        self.own_probs = np.append(self.own_probs, ones)
        self.draw_probs = np.append(self.draw_probs, ones)
        self.commit_steps = np.append(self.commit_steps, 0 * ones)
        self.predicted = np.append(self.predicted, self.vocabulary.mask_id * ones)
        self.sizes = [*self.sizes, len(self.open)]
