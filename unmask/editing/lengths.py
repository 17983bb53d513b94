"""How well a length fits a hole, before anything is written in it.

A masked model gives no probability for a length. But it predicts the two tokens beside a hole
best when the hole is as long as what is missing, and it is surer of a hole of the right length.
"""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from decoding.probe import Scores
from unmask.editing.search import Question
from unmask.models.checkpoint import Checkpoint
from unmask.text.encoded_prompt import EncodedPrompt, misspellings

Lengths = tuple[int, ...]  # one for each hole

# Tokens of given text that a probe reads before the holes, and that all probes of one kind do
# together, so that a wide range costs little more than a narrow one. Half as many are read after.
_TOKENS_BEFORE, _TOKENS_IN_ALL = 128, 1536
# The weights in a score, beside a mean log-probability. Chosen on ModernBERT; see docs/editing.md.
_NEIGHBOURS, _CONFIDENCE = 0.35, 2.0
# An empty hole has no tokens to score. It gets this, and its lead in predicting the neighbours.
_EMPTY, _LEAD = -1.0, 1.0


class Evidence(NamedTuple):
    """What the model says of one hole at one length, with every position of it masked."""

    length: int
    neighbours: float  # the log-probability of the tokens on either side, hidden as well
    inside: Scores | None  # of the hole's positions; None if there are none
    spelling: float = 0.0  # the log-probability of the retyped characters, which `inside` assumes
    lead: float = 0.0  # in `neighbours`, of an empty hole over the best other length

    @property
    def fit(self) -> float:
        """The part of a score that does not depend on what is written."""
        if self.inside:
            own = _CONFIDENCE * np.exp(self.inside.log_probs[:, 0]).mean()
        else:
            own = _EMPTY + _LEAD * self.lead
        return float(_NEIGHBOURS * (self.neighbours + self.spelling) + own)

    @property
    def promise(self) -> float:
        """An estimate of the score that a fill will get."""
        return self.fit + (float(self.inside.log_probs[:, 0].mean()) if self.inside else 0.0)


def by_length(tried: Sequence[Evidence]) -> dict[int, Evidence]:
    """Indexes one hole's evidence. Of a length that was tried twice, the first trial counts."""
    found = {one.length: one for one in reversed(tried)}
    if 0 in found and (others := [one.neighbours for one in found.values() if one.length]):
        found[0] = found[0]._replace(lead=found[0].neighbours - max(others))
    return found


def trials(options: Sequence[Sequence[int]]) -> list[Lengths]:
    """Lists trials that cover every length. All holes change at once, so more add no trials."""
    count = max(map(len, options))
    return [tuple(one[i % len(one)] for one in options) for i in range(count)]


class LengthTrial:
    """The two questions that show how well some lengths fit."""

    def __init__(self, encoded: EncodedPrompt, lengths: Lengths) -> None:
        assert encoded.template is not None
        template, holes = encoded.template, encoded.holes
        ids, self._spans = [*encoded.before], []
        count = max(most - least + 1 for least, most in encoded.ranges)
        reach = min(_TOKENS_BEFORE, _TOKENS_IN_ALL // count)
        taken = max(0, holes[0][0] - reach)
        for (start, stop), length in zip(holes, lengths, strict=True):
            ids += template[taken : start + length]
            self._spans.append(range(len(ids) - length, len(ids)))
            taken = stop
        ids += template[taken : taken + reach // 2]
        inside = {position for span in self._spans for position in span}
        self._given = {*range(len(encoded.before), len(ids))} - inside
        hidden = inside, inside.union(*map(self._neighbours, self._spans))
        self._inside, self._around = (Question(ids + encoded.after, sorted(one)) for one in hidden)

    def keep_the_spelling(self, encoded: EncodedPrompt, checkpoint: Checkpoint) -> None:
        """Limits the tokens at the holes' edges to those that spell the retyped characters."""
        moved = replace(encoded, holes=[[span.start, span.stop] for span in self._spans])
        self._inside = self._inside._replace(bans=dict(misspellings(moved, checkpoint)))

    @property
    def questions(self) -> list[Question]:
        return [question for question in (self._inside, self._around) if question.positions]

    def evidence(self, answers: Iterator[Scores]) -> list[Evidence]:
        """Takes an answer for each of the questions, and returns each hole's evidence."""
        inside, around = (
            next(answers) if q.positions else None for q in (self._inside, self._around)
        )
        own = dict(zip(self._around.positions, around.targets if around else (), strict=True))
        found, first = [], 0
        for span in self._spans:
            rows, first = slice(first, first + len(span)), first + len(span)
            neighbours = float(sum(own[i] for i in self._neighbours(span)))
            if not (inside and span):
                found.append(Evidence(0, neighbours, None))
                continue
            # The user chose the retyped characters, so the model's doubt of them is divided out.
            is_retyped = [position in self._inside.bans for position in span]
            typed = np.where(is_retyped, np.logaddexp.reduce(inside.log_probs[rows], 1), 0)
            log_probs = inside.log_probs[rows] - typed[:, None]
            scores = Scores(inside.targets[rows], inside.ids[rows], log_probs)
            found.append(Evidence(len(span), neighbours, scores, float(typed.sum())))
        return found

    def _neighbours(self, span: range) -> set[int]:
        return {span.start - 1, span.stop} & self._given


def best_first(scores: Sequence[Mapping[int, float]]) -> Iterator[Lengths]:
    """Yields every way to give each hole a length, by the sum of those lengths' scores."""
    ranked = [sorted(one, key=one.__getitem__, reverse=True) for one in scores]
    # Each entry is a rank for each hole. Ranks only rise from the last hole that was changed on,
    # so no entry is reached twice.
    waiting = [(0.0, (0,) * len(ranked), 0)]
    while waiting:
        loss, ranks, changed = heapq.heappop(waiting)
        yield tuple(lengths[rank] for lengths, rank in zip(ranked, ranks, strict=True))
        for hole in range(changed, len(ranked)):
            if len(pair := ranked[hole][ranks[hole] : ranks[hole] + 2]) == 2:
                drop = scores[hole][pair[0]] - scores[hole][pair[1]]
                after = (*ranks[:hole], ranks[hole] + 1, *ranks[hole + 1 :])
                heapq.heappush(waiting, (loss + drop, after, hole))
