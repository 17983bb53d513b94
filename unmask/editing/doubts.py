"""Finds the doubtful words of one window.

A masked model is about as sure of a wrong word that it can see as of a right one. So each word is
hidden before it is judged, together with others that are far enough away.
"""

import math
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import combinations
from typing import NamedTuple

import regex

from decoding.probe import Scores
from unmask.editing.search import Question
from unmask.editing.windows import Unit, Window
from unmask.models.checkpoint import Checkpoint
from unmask.text.framing import closing_ids

CANDIDATES = 20  # for each hidden position
_MOST_REPLACEMENTS, _MOST_PIECES = 3, 4
_WORD = regex.compile(r"[^\W\d_]+(?:['’][^\W\d_]+)?")
# A score is the log of how much likelier the model finds a change than what is written, less
# these. They were chosen on ModernBERT, so that 0 is a good threshold; see docs/editing.md.
_FIRST_LETTER, _FURTHER_LETTER = 1.5, 3.0  # for each letter that a replacement changes
_FEWER_TOKENS = 3.0  # the probability of one token compares badly with that of several
_INSERTION, _DELETION = 10.5, 2.0
_INSERTED_LETTER = 2.0  # for each beyond three: writers drop short words, and longer ones are style
_UNSURE_REPLACEMENT, _UNSURE_INSERTION = 0.3, 1.0  # times the new word's negative log-probability
_RUNNER_UP = 4.0  # replacements that score this much below the best are left out
# In English these differ only in number, as "go" and "goes" do. So they count as one letter apart.
_FORMS = "am is are", "was were", "has have", "this these", "that those"
_PAIRED_FORMS = [{*pair} for forms in _FORMS for pair in combinations(forms.split(), 2)]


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
        spaced = [i for i in words if units[i].space]
        groups = [(_Hide.PIECES, words[first::4]) for first in range(4)]
        groups += [(_Hide.WHOLE, split[first::2]) for first in range(2)]
        groups += [(_Hide.BEFORE, spaced[first::3]) for first in range(3)]
        self._groups = [(how, chosen) for how, chosen in groups if chosen]

    @property
    def questions(self) -> list[Question]:
        return [self._question(how, chosen) for how, chosen in self._groups]

    def _question(self, how: _Hide, chosen: list[int]) -> Question:
        ids, positions = [*self._checkpoint.tokenizer.codec.prefix], list[int]()
        for index, unit in enumerate(self._units):
            ids += unit.lead
            if index in chosen:
                hidden = unit.ids if how is _Hide.PIECES else unit.ids[:1]
                positions += range(len(ids), len(ids) + len(hidden))
                ids += hidden
            if index not in chosen or how is _Hide.BEFORE:
                ids += unit.ids
        return Question(ids + closing_ids(self._checkpoint), positions)

    def suggestions(self, answers: Sequence[Scores]) -> Iterator[Suggestion]:
        """The strongest doubt about each word, however weak it is."""
        read: dict[tuple[_Hide, int], _Reading] = {}
        for (how, chosen), scores in zip(self._groups, answers, strict=True):
            row = 0
            for index in chosen:
                count = len(self._units[index].ids) if how is _Hide.PIECES else 1
                read[how, index], row = self._reading(scores, row, count), row + count
        for index in self._words:
            unit, pieces = self._units[index], read[_Hide.PIECES, index]
            previous = self._units[index - 1] if index and unit.space else None
            if previous and previous.text.lower() == unit.text.lower():
                yield Suggestion(previous.end, unit.end, unit.text, [""], -pieces.own - _DELETION)
                continue
            doubts = (
                _wrong(unit, pieces, read.get((_Hide.WHOLE, index))),
                _missing(unit, read.get((_Hide.BEFORE, index))),
            )
            if found := [*filter(None, doubts)]:
                yield max(found, key=lambda one: one.score)

    def _reading(self, scores: Scores, row: int, count: int) -> _Reading:
        decode, rows = self._checkpoint.tokenizer.decode_continuation, slice(row, row + count)
        ids, log_probs = scores.ids[rows].tolist(), scores.log_probs[rows].tolist()
        # For several masks, only the first token varies.
        rest, cost = [one[0] for one in ids[1:]], sum(one[0] for one in log_probs[1:])
        offered = zip(ids[0][::-1], log_probs[0][::-1], strict=True)
        offers = {decode([i, *rest]): p + cost for i, p in offered if math.isfinite(p)}
        return _Reading(float(scores.targets[rows].sum()), offers)


def _wrong(unit: Unit, pieces: _Reading, whole: _Reading | None) -> Suggestion | None:
    """A slip changes few letters. A replacement that changes many is a matter of taste."""
    written, values = _plain(unit.text), dict[str, float]()
    # Every rare word of several tokens is improbable, so it is doubted only as a misspelling.
    most = 1 + len(written) // 6 if len(unit.ids) > 1 else math.inf
    for reading, cost in ((pieces, 0.0), (whole, _FEWER_TOKENS)):
        for word, log_prob in _words_in(reading, unit).items():
            letters = _distance(written, _plain(word))
            if 0 < letters <= most:
                change = cost + _FIRST_LETTER + _FURTHER_LETTER * (letters - 1)
                value = (1 + _UNSURE_REPLACEMENT) * log_prob - pieces.own - change
                values[word] = max(value, values.get(word, value))
    return _suggestion(unit, values, lambda word: word)


def _distance(a: str, b: str) -> int:
    short, long = sorted((a, b), key=len)
    differ_in_number = long in (f"{short}es", f"{short[:-1]}ies") or {a, b} in _PAIRED_FORMS
    return 1 if differ_in_number else edit_distance(a, b)


def _missing(unit: Unit, before: _Reading | None) -> Suggestion | None:
    """If nothing is missing, the model half expects the next word itself at the mask."""
    values = {
        word: (1 + _UNSURE_INSERTION) * log_prob - before.own - _cost_of_inserting(word)
        for word, log_prob in _words_in(before, unit).items()
        if before and _plain(word) != _plain(unit.text)
    }
    return _suggestion(unit, values, lambda word: f"{word} {unit.text}")


def _cost_of_inserting(word: str) -> float:
    return _INSERTION + _INSERTED_LETTER * max(0, len(word) - 3)


def _words_in(reading: _Reading | None, unit: Unit) -> dict[str, float]:
    """The offers that are one whole word, spaced as this one is."""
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


def _plain(word: str) -> str:
    return unicodedata.normalize("NFC", word).lower().replace("’", "'")


def edit_distance(a: str, b: str) -> int:
    """How many letters are added, dropped, changed or swapped with their neighbour."""
    earlier, last = list[int](), [*range(len(b) + 1)]
    for i in range(1, len(a) + 1):
        row = [i]
        for j in range(1, len(b) + 1):
            least = min(last[j] + 1, row[-1] + 1, last[j - 1] + (a[i - 1] != b[j - 1]))
            is_swap = i > 1 and j > 1 and a[i - 2 : i] == b[j - 2 : j][::-1]
            row.append(min(least, earlier[j - 2] + 1) if is_swap else least)
        earlier, last = last, row
    return last[-1]
