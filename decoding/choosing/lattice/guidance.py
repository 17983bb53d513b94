"""Builds a block's lattice from the model's candidates, n-gram scores and penalties."""

from dataclasses import dataclass, field, replace
from typing import Protocol, Self

import numpy as np

from decoding.canvas import Canvas
from decoding.choosing.lattice.chain import Lattice
from decoding.choosing.lattice.kernels import Triples, level
from decoding.choosing.lattice.pair_rules import PairRule, as_they_are, coupled
from decoding.choosing.lattice.phrases import TRIPLE_FACTOR, Cells, PhrasePenalty, repeated_cells
from decoding.choosing.lattice.repetition import REPETITIONS, Repetition, fade
from decoding.types import NONE, Bools, Floats, Ints, Vocabulary

NO_TOKEN = -1


class NgramScorer(Protocol):
    def __call__(self, ids: Ints) -> tuple[Floats, Triples]:
        """ids [m, k] -> weighted pair scores [m-1, k, k] and triple scores [m-2 or 0, k, k, k].

        A row's ids are distinct. Whatever touches `NO_TOKEN` scores 0.
        """


def no_ngrams(ids: Ints) -> tuple[Floats, Triples]:
    m, k = ids.shape
    return np.zeros((m - 1, k, k)), np.zeros((0, k, k, k), np.float32)


@dataclass(frozen=True)
class Offers:
    """The candidates of a block's positions, between those of its two neighbours."""

    ids: Ints  # [block + 2, k]
    log_probs: Floats  # [block + 2, k]
    open: Ints  # the rows that are open positions
    # The whole answer: the tokens that the model has committed, and `NO_TOKEN` elsewhere.
    written: Ints = field(default_factory=lambda: NONE)

    @classmethod
    def for_block(cls, canvas: Canvas, block: slice, top_ids: Ints, top_log_probs: Floats) -> Self:
        left, right = (NO_TOKEN if token is None else token for token in canvas.neighbours(block))
        shape = block.stop - block.start + 2, top_ids.shape[1]
        ids, log_probs = np.full(shape, NO_TOKEN), np.full(shape, -np.inf)
        ids[:, 0], log_probs[:, 0] = np.concatenate([[left], canvas.answer[block], [right]]), 0
        rows = canvas.open_positions(block) - block.start + 1
        ids[rows] = np.where(np.isfinite(top_log_probs), top_ids, NO_TOKEN)
        log_probs[rows] = top_log_probs
        return cls(
            ids, log_probs, rows, np.where(canvas.open | canvas.given, NO_TOKEN, canvas.answer)
        )

    def sure(self, threshold: float, vocabulary: Vocabulary) -> Cells:
        """Finds the open rows whose favourite is at least this probable, and its column in each.

        All endings mean the same, so they count together.
        """
        if threshold >= 1:
            return NONE, NONE
        log_probs, ends = self.log_probs[self.open], vocabulary.is_ending(self.ids[self.open])
        probs, favourites = np.exp(log_probs), log_probs.argmax(1)
        probs = np.where(ends, (probs * ends).sum(1, keepdims=True), probs)
        is_sure = probs[np.arange(len(probs)), favourites] >= threshold
        return self.open[is_sure], favourites[is_sure]


@dataclass(frozen=True)
class Guidance:
    scorer: NgramScorer = no_ngrams
    temperature: float = 0.0  # 0 takes the best path
    repetition: Repetition | None = None
    repetition_strength: float = 1.0
    fade_steps: int | None = None  # None keeps the strength constant
    pair_rule: PairRule = as_they_are
    phrases: PhrasePenalty | None = None
    sure_threshold: float = 1.0  # 1 guides every position

    def lattice(self, offers: Offers, vocabulary: Vocabulary, step: int) -> Lattice:
        sure = offers.sure(self.sure_threshold, vocabulary)
        pairs, triples = self.scorer(offers.ids)
        is_open = np.zeros(len(offers.ids), bool)
        is_open[offers.open] = True
        pairs = self.pair_rule(pairs, offers.log_probs, is_open)
        triples[:1] = triples[-1:] = 0  # triples and `repetition` stay inside the block
        plain = Lattice(offers.log_probs, pairs, triples)
        if self.phrases:
            written = np.where(vocabulary.is_ending(offers.written), NO_TOKEN, offers.written)
            plain = _against_repeats(plain, offers.ids, is_open, written, self.phrases)
        _level(sure, plain.pairs, plain.triples, plain.penalties)
        faded = fade(step, self.fade_steps) if self.fade_steps else 1.0
        strength = self.repetition_strength * faded
        if self.repetition is None or strength == 0:
            return plain

        def marginals() -> Floats:
            return plain.pair_marginals(self.temperature or 1.0)[1:-1]

        penalties = np.zeros(pairs.shape)
        inner = self.repetition(offers.ids[1:-1], offers.log_probs[1:-1], marginals)
        penalties[1:-1] = strength * inner
        endings = vocabulary.is_ending(offers.ids)
        penalties[endings[:-1, :, None] | endings[1:, None, :]] = 0
        _level(sure, penalties)
        if plain.penalties is not None:
            penalties += plain.penalties
        return replace(plain, penalties=penalties)


def _level(sure: Cells, *terms: Floats | Triples | None) -> None:
    for one in terms:
        if one is not None and len(sure[0]):
            level(one, *sure)


def _against_repeats(
    lattice: Lattice, ids: Ints, is_open: Bools, written: Ints, phrases: PhrasePenalty
) -> Lattice:
    (m, k), penalties = ids.shape, np.zeros(lattice.pairs.shape)
    penalties[repeated_cells(ids, is_open, written, 2)] = phrases.strength
    if phrases.order < 3 or not len((cells := repeated_cells(ids, is_open, written, 3))[0]):
        return replace(lattice, penalties=penalties)
    triples = lattice.triples if len(lattice.triples) else np.zeros((m - 2, k, k, k), np.float32)
    cost = TRIPLE_FACTOR * phrases.strength
    triples[cells] -= cost
    return Lattice(lattice.log_probs, lattice.pairs, triples, penalties, (cells, cost))


def compile_kernels() -> None:
    """Runs each kernel once, so that no request and no forked worker waits for the compiler."""
    offers = Offers(np.zeros((4, 1), np.int64), np.zeros((4, 1)), np.array([1, 2]))
    guidance = Guidance(
        repetition=REPETITIONS["risk"],
        pair_rule=coupled,
        phrases=PhrasePenalty(1),
        sure_threshold=0.5,
    )
    guidance.lattice(offers, Vocabulary(mask_id=1), 0).draw_path(0.0, np.random.default_rng(0))
