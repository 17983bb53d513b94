"""Guesses the next commits from logits that are a step old, as a tree that grows best first."""

from dataclasses import dataclass

import numpy as np

from decoding.canvas import Canvas
from decoding.choosing.choice import OFFERED
from decoding.choosing.lattice.guidance import NgramScorer, Offers
from decoding.types import Floats, Ints, Seen, StepPlan

Guess = frozenset[tuple[int, int]]  # rows and columns of the offers


@dataclass(frozen=True)
class Odds:
    """The log-odds that a token is committed next are the sum of these times their features.

    They were tuned on ModernBERT-base, with the `tuning` prompts.
    """

    sureness: float = 3.0  # its log-probability
    pair: float = 0.75  # the tables' score of it with each neighbour that the logits did not see
    beside_new: float = 1.0  # it has such a neighbour
    sureness_beside_new: float = -0.5
    missed: float = 0.15  # not a feature: the chance that the next commit is none of these


@dataclass(frozen=True)
class TreeDrafter:
    scorer: NgramScorer
    odds: Odds = Odds()

    def __call__(
        self, seen: Seen, canvas: Canvas, plan: StepPlan, a_step: int, count: int
    ) -> list[dict[int, int]]:
        still_open = canvas.open[seen.positions]
        ids, log_probs = seen.ids[:, :OFFERED], seen.log_probs[:, :OFFERED]
        positions = canvas.open_positions(plan.block)
        if len(positions) != still_open.sum():  # some were reopened, and have no logits
            return []
        offers = Offers.for_block(canvas, plan.block, ids[still_open], log_probs[still_open])
        to_row = 1 - plan.block.start
        fresh = frozenset((row, 0) for row in (seen.positions[~still_open] + to_row).tolist())
        tree = _Tree(
            offers,
            self.scorer(offers.ids)[0],
            canvas.open_positions(plan.window) + to_row,
            self.odds,
        )
        return [
            {row - to_row: int(offers.ids[row, column]) for row, column in guess}
            for guess in tree.grow(fresh, a_step, count)
        ]


@dataclass(frozen=True)
class _Tree:
    offers: Offers
    pairs: Floats  # [m-1, k, k]
    rows: Ints  # those that may be committed
    odds: Odds

    def grow(self, fresh: Guess, a_step: int, count: int) -> list[Guess]:
        """A guess is of use only after one of its parents, so its chance is the sum over those."""
        taken: list[Guess] = []
        chances: dict[Guess, float] = {frozenset(): 1.0}
        while chances and len(taken) <= count:
            guess = max(chances, key=chances.__getitem__)
            chance = chances.pop(guess)
            taken.append(guess)
            if len(guess) + a_step < len(self.rows):  # a full window is not read again
                for child, share in self._children(fresh, guess, a_step, count):
                    if child not in taken:
                        chances[child] = chances.get(child, 0) + chance * share
        return taken[1:]

    def _children(
        self, fresh: Guess, guess: Guess, a_step: int, count: int
    ) -> list[tuple[Guess, float]]:
        """Of several commits a step, all but the last are taken to be the likeliest."""
        scores = self.scores(fresh, guess)
        sure = np.argsort(-scores.max(1), kind="stable")[: a_step - 1]
        guess |= {(row, int(scores[row].argmax())) for row in sure.tolist()}
        scores[sure] = -np.inf
        shares = np.exp(scores - scores.max()).ravel()
        shares *= (1 - self.odds.missed) / shares.sum()
        best = np.argsort(-shares, kind="stable")[:count].tolist()
        return [(guess | {divmod(i, scores.shape[1])}, shares[i]) for i in best if shares[i] > 0]

    def scores(self, fresh: Guess, guess: Guess) -> Floats:
        """[m, k]"""
        odds, log_probs = self.odds, self.offers.log_probs
        paired, beside = np.zeros(log_probs.shape), np.zeros((len(log_probs), 1))
        for row, column in fresh | guess:
            paired[row - 1] += self.pairs[row - 1, :, column]
            paired[row + 1] += self.pairs[row, column]
            beside[[row - 1, row + 1]] = 1
        sureness = odds.sureness + odds.sureness_beside_new * beside
        scores = sureness * log_probs + odds.pair * paired + odds.beside_new * beside
        is_open = np.zeros(len(scores), bool)
        is_open[self.rows] = True
        is_open[[row for row, _ in guess]] = False
        scores[~is_open] = -np.inf
        return scores
