"""The state of one sequence while it is decoded. A batch is a list of canvases."""

from collections.abc import Mapping, Sequence

import numpy as np

from decoding.types import Ints, Proposal, Vocabulary


class Canvas:
    def __init__(
        self,
        vocabulary: Vocabulary,
        prompt: Sequence[int],
        answer: Sequence[int],
        suffix: Sequence[int] = (),
        *,
        seed: int,
        bans: Mapping[int, Ints] | None = None,
    ) -> None:
        """`answer` holds masks and given tokens; `bans` rules out more ids at some positions."""
        self.vocabulary = vocabulary
        self.ids: Ints = np.array([*prompt, *answer, *suffix], np.int64)
        self.start = len(prompt)
        self.answer: Ints = self.ids[self.start : self.start + len(answer)]  # a view
        self.given = self.answer != vocabulary.mask_id
        self.confidence = np.ones(len(answer))  # as recorded when each token was committed
        self.bans = bans or {}
        self.rng = np.random.default_rng(seed % 2**64)
        self.forwards = 0
        self.stopped = False
        self.last_prediction: tuple[slice, list[int]] | None = None

    @property
    def done(self) -> bool:
        return self.stopped or self.vocabulary.mask_id not in self.answer

    def open_positions(self, span: slice) -> Ints:
        return np.flatnonzero(self.answer[span] == self.vocabulary.mask_id) + span.start

    def commitments(self, span: slice) -> Ints:
        filled = self.answer[span] != self.vocabulary.mask_id
        return np.flatnonzero(filled & ~self.given[span]) + span.start

    def commit(self, proposal: Proposal, chosen: Ints) -> None:
        """`chosen` indexes the proposal."""
        positions = proposal.positions[chosen]
        self.answer[positions] = proposal.tokens[chosen]
        self.confidence[positions] = proposal.confidence[chosen]

    def neighbours(self, span: slice) -> tuple[int | None, int | None]:
        """The tokens just before and just after the span, where there are any."""

        def visible(index: int) -> int | None:
            exists = 0 <= index < len(self.ids) and self.ids[index] != self.vocabulary.mask_id
            return int(self.ids[index]) if exists else None

        return visible(self.start + span.start - 1), visible(self.start + span.stop)
