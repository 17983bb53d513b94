"""Finds the doubtful words of one window.

A masked model is about as sure of a wrong word that it can see as of a right one. So each word is
hidden before it is judged, together with others that are far enough away.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import regex

from decoding.probe import Scores
from unmask.editing.search import Question
from unmask.editing.slips import (
    LONGER_FORMS,
    OFTEN_CONFUSED,
    OFTEN_DROPPED,
    is_negation,
    letters_apart,
    plain,
)
from unmask.editing.windows import Unit, Window
from unmask.models.checkpoint import Checkpoint
from unmask.text.encoded_prompt import closing_ids

CANDIDATES = 20  # for each hidden position
_MOST_REPLACEMENTS, _MOST_PIECES = 3, 4
_WORD = regex.compile(r"[^\W\d_]+(?:['’][^\W\d_]+)?")
# A score is the log of how much likelier the model finds a change than what is written, less
# these. They were chosen on ModernBERT, so that 0 is a good threshold; see docs/editing.md.
_REPLACEMENT, _INSERTION, _DELETION = 1.5, 12.0, 2.0
_LETTER = 3.5  # for each letter that a replacement changes, unless the words are often confused
_FEWER_TOKENS, _MORE_TOKENS = 3.5, -7.0  # the probability of one token beats that of several
_OTHER_INSERTION = 5.0  # for a word that writers seldom drop, so that adding it is mostly style
_UNSURE_REPLACEMENT, _UNSURE_INSERTION = 0.3, 1.0  # times the new word's negative log-probability
_RUNNER_UP = 4.0  # replacements that score this much below the best are left out


@dataclass(frozen=True)
class Suggestion:
    """A doubtful place. To apply it, put one of `replacements` in place of `text[start:end]`."""

    start: int
    end: int
    text: str
    replacements: list[str]  # the best first; "" deletes
    score: float  # higher is more doubtful


class _Hide(Enum):
    PIECES = auto()  # a mask for each of the word's tokens
    WHOLE = auto()  # one mask for a word of several tokens, as a misspelt word often is
    BEFORE = auto()  # a mask before the word, which stays
    LONGER = auto()  # a mask for each token of a longer fix, such as "it's" for "its"


class _Reading(NamedTuple):
    """What the model said at one word's masks."""

    own: float  # the log-probability of what is written
    offers: dict[str, float]  # texts for that place, and their log-probabilities


class Doubts:
    def __init__(self, window: Window, checkpoint: Checkpoint) -> None:
        self._units = units = window.units
        self._checkpoint = checkpoint
        self._words = words = [
            i for i in window.judged if units[i].is_word and len(units[i].ids) <= _MOST_PIECES
        ]
        split = [i for i in words if len(units[i].ids) > 1]
        # A rare word is improbable at any mask, so it cannot show that one is missing before it.
        spaced = [i for i in words if units[i].space and len(units[i].ids) == 1]
        longer = [i for i in words if plain(units[i].text) in LONGER_FORMS]
        self._groups = [
            (how, group)
            for how, chosen, count in [
                (_Hide.PIECES, words, 4),
                (_Hide.WHOLE, split, 2),
                (_Hide.BEFORE, spaced, 3),
                (_Hide.LONGER, longer, 1),
            ]
            for group in self._spread(chosen, count)
        ]

    def _spread(self, words: list[int], count: int) -> list[list[int]]:
        """Deals words into groups, in which they are as far apart as possible.

        A slip that is made twice would vouch for itself, so repeats are hidden together.
        """
        repeats, groups = dict[str, list[int]](), [list[int]() for _ in range(count)]
        for i in words:
            previous, word = plain(self._units[i - 1].text), plain(self._units[i].text)
            key = word if word in OFTEN_CONFUSED else f"{previous} {word}"
            repeats.setdefault(key, []).append(i)
        for same in repeats.values():
            gaps = [min([math.inf, *(abs(a - b) for a in one for b in same)]) for one in groups]
            groups[gaps.index(max(gaps))] += same
        return [sorted(group) for group in groups if group]

    @property
    def questions(self) -> list[Question]:
        return [self._question(how, chosen) for how, chosen in self._groups]

    def _question(self, how: _Hide, chosen: list[int]) -> Question:
        ids, positions = [*self._checkpoint.tokenizer.codec.prefix], list[int]()
        for index, unit in enumerate(self._units):
            ids += unit.lead
            if index in chosen:
                hidden = self._hidden(how, unit)
                positions += range(len(ids), len(ids) + len(hidden))
                ids += hidden
            if index not in chosen or how is _Hide.BEFORE:
                ids += unit.ids
        return Question(ids + closing_ids(self._checkpoint), positions)

    def _hidden(self, how: _Hide, unit: Unit) -> list[int]:
        if how is _Hide.LONGER:
            # The model has often seen "on it's own", and hardly ever "on it is own".
            in_full = regex.sub("(?<=[Ii]t)'s", " is", _longer(unit)).replace("'re", " are")
            return self._checkpoint.tokenizer.encode(unit.space + in_full)
        return unit.ids if how is _Hide.PIECES else unit.ids[:1]

    def suggestions(self, answers: Sequence[Scores]) -> Iterator[Suggestion]:
        """Yields the strongest doubt about each word, however weak it is."""
        read: dict[int, dict[_Hide, _Reading]] = {index: {} for index in self._words}
        for (how, chosen), scores in zip(self._groups, answers, strict=True):
            row = 0
            for index in chosen:
                count = len(self._hidden(how, self._units[index]))
                read[index][how], row = self._reading(scores, row, count), row + count
        for index, readings in read.items():
            unit, previous = self._units[index], self._units[index - 1]
            follows_a_word = index and unit.space and previous.is_word
            if follows_a_word and plain(previous.text) == plain(unit.text):
                score = -readings[_Hide.PIECES].own - _DELETION
                yield Suggestion(unit.start, unit.end, unit.text, [""], score)
            elif found := [*filter(None, (_wrong(unit, readings), _missing(unit, readings)))]:
                yield max(found, key=lambda one: one.score)

    def _reading(self, scores: Scores, row: int, count: int) -> _Reading:
        decode, rows = self._checkpoint.tokenizer.decode_continuation, slice(row, row + count)
        ids, log_probs = scores.ids[rows].tolist(), scores.log_probs[rows].tolist()
        # For several masks, only the first token varies.
        rest, cost = [one[0] for one in ids[1:]], sum(one[0] for one in log_probs[1:])
        offered = zip(ids[0][::-1], log_probs[0][::-1], strict=True)
        offers = {decode([i, *rest]): p + cost for i, p in offered if math.isfinite(p)}
        return _Reading(float(scores.targets[rows].sum()), offers)


def _longer(unit: Unit) -> str:
    form = LONGER_FORMS[plain(unit.text)]
    return form.capitalize() if unit.text[0].isupper() or form.startswith("i'") else form


def _wrong(unit: Unit, readings: dict[_Hide, _Reading]) -> Suggestion | None:
    """Scores replacements. A slip changes few letters, and more are a matter of taste."""
    offers = _words_in(readings.get(_Hide.WHOLE), unit).items()
    fixes = [(word, log_prob, _FEWER_TOKENS) for word, log_prob in offers]
    fixes += [(*offer, 0.0) for offer in _words_in(readings[_Hide.PIECES], unit).items()]
    if longer := readings.get(_Hide.LONGER):
        fixes.append((_longer(unit), longer.own, _MORE_TOKENS))
    # Every rare word of several tokens is improbable, so it is doubted only as a misspelling.
    most, values = 1 + len(unit.text) // 6 if len(unit.ids) > 1 else math.inf, dict[str, float]()
    for word, log_prob, cost in fixes:
        if (letters := letters_apart(unit.text, word)) is not None and letters <= most:
            gain = (1 + _UNSURE_REPLACEMENT) * log_prob - readings[_Hide.PIECES].own
            value = gain - cost - _REPLACEMENT - _LETTER * letters
            values[word] = max(value, values.get(word, value))
    return _suggestion(unit, values, lambda word: word)


def _missing(unit: Unit, readings: dict[_Hide, _Reading]) -> Suggestion | None:
    """Scores insertions. If nothing is missing, the model half expects the next word itself."""
    before = readings.get(_Hide.BEFORE)
    values = {
        word: (1 + _UNSURE_INSERTION) * log_prob - before.own - _cost_of_inserting(word)
        for word, log_prob in _words_in(before, unit).items()
        if before and plain(word) != plain(unit.text) and not is_negation(word)
    }
    return _suggestion(unit, values, lambda word: f"{word} {unit.text}")


def _cost_of_inserting(word: str) -> float:
    return _INSERTION + _OTHER_INSERTION * (not OFTEN_DROPPED.fullmatch(word))


def _words_in(reading: _Reading | None, unit: Unit) -> dict[str, float]:
    """Gives the offers that are one whole word, spaced as this one is."""
    offers = reading.offers.items() if reading else ()
    spaced = ((text[len(unit.space) :], p) for text, p in offers if text.startswith(unit.space))
    return {word: log_prob for word, log_prob in spaced if _WORD.fullmatch(word)}


def _suggestion(
    unit: Unit, values: dict[str, float], written: Callable[[str], str]
) -> Suggestion | None:
    best = sorted(values, key=values.__getitem__, reverse=True)[:_MOST_REPLACEMENTS]
    if not best:
        return None
    score = values[best[0]]
    close = [written(word) for word in best if values[word] > score - _RUNNER_UP]
    return Suggestion(unit.start, unit.end, unit.text, close, score)
