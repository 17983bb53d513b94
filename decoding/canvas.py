"""The state of one sequence while it is decoded."""

import copy
from collections.abc import Mapping, Sequence

import numpy as np

from decoding.types import Bools, Ints, Proposal, Vocabulary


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
        revisable: bool = False,
        surplus: Sequence[int] = (),
    ) -> None:
        """`holes` are the answer's open positions, by default all of them. `bans` rules out more
        ids at some positions. If it is `revisable`, tokens may be reopened until their window is
        full. `surplus` fills up the last block: it is decoded, and nobody is shown it.
        """
        self.vocabulary, self.start, self.length = vocabulary, len(prompt), len(answer)
        self.ids: Ints = np.array([*prompt, *answer, *surplus, *suffix], np.int64)
        self.answer: Ints = self.ids[self.start : len(self.ids) - len(suffix)]  # a view
        self.open: Bools = self.answer == vocabulary.mask_id  # predicted at the next step
        self.open[: self.length] = True if holes is None else holes
        self.given = ~self.open
        self.confidence = np.ones(len(self.open))  # as recorded when each token was committed
        self.own_probs = np.ones(len(self.open))  # the same, without the ending delay
        self.bans, self.revisable = bans or {}, revisable
        self.rng = np.random.default_rng(seed % 2**64)
        self.stopped = False

    @property
    def done(self) -> bool:
        return self.stopped or not self.open[: self.length].any()

    def open_positions(self, span: slice) -> Ints:
        return np.flatnonzero(self.open[span]) + span.start

    def commitments(self, span: slice) -> Ints:
        return np.flatnonzero(~self.open[span] & ~self.given[span]) + span.start

    def settled(self, window: slice) -> int:
        """How many of the answer's first tokens can no longer change."""
        filled = int(np.append(self.open, True).argmax())
        may_reopen = self.revisable and not self.done and filled < window.stop
        return min(window.start if may_reopen else filled, self.length)

    def with_tokens(self, tokens: Mapping[int, int]) -> "Canvas":
        """A copy to look at, with these tokens at these positions."""
        other = copy.copy(self)
        other.ids, other.open = self.ids.copy(), self.open.copy()
        other.answer = other.ids[self.start : self.start + len(self.answer)]
        other.answer[[*tokens]], other.open[[*tokens]] = [*tokens.values()], False
        return other

    def reopen(self, positions: Ints) -> None:
        self.answer[positions], self.open[positions] = self.vocabulary.mask_id, True

    def commit(self, proposal: Proposal, chosen: Ints) -> None:
        """`chosen` indexes the proposal. A tentative token that stays keeps its record."""
        self.open[proposal.positions[chosen]] = False
        chosen = chosen[proposal.tokens[chosen] != self.answer[proposal.positions[chosen]]]
        positions = proposal.positions[chosen]
        self.answer[positions] = proposal.tokens[chosen]
        self.confidence[positions] = proposal.confidence[chosen]
        self.own_probs[positions] = proposal.candidates.own_probs[chosen, proposal.picks[chosen]]

    def hold_open(self, window: slice, tentative: bool) -> None:
        """Tentative tokens are shown to the model, and yet predicted again."""
        masked = self.answer[window] == self.vocabulary.mask_id
        self.open[window] = ~self.given[window] & (masked | tentative)

    def neighbours(self, span: slice) -> tuple[int | None, int | None]:
        """The tokens just before and just after the span, where there are any."""

        def visible(position: int) -> int | None:
            is_open = 0 <= position < len(self.open) and self.open[position]
            exists = 0 <= self.start + position < len(self.ids)
            return int(self.ids[self.start + position]) if exists and not is_open else None

        return visible(span.start - 1), visible(span.stop)
