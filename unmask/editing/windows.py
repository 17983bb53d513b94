"""A text cut into words, and into windows that a model can read at once."""

import unicodedata
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import regex  # its \w includes combining marks

from unmask.editing.prose import prose_of
from unmask.models.checkpoint import Checkpoint

_UNIT = regex.compile(r"(\s*)(\w{1,24}(?:['’]\w{1,24})?|[^\w\s])")
# A word of prose, and not a part of a path, an address, a number or a name in code.
_IN_PROSE = regex.compile(
    r"""(?<![^\s("“‘'\[—|«¿¡\p{So}\ufe0f])[^\W\d_]+(?:['’][^\W\d_]+)?"""
    r"""(?=[)"”’'\]—».,;:!?…]*(?:[\s|\p{So}]|$)|—)"""
)
_WINDOW_TOKENS, _MARGIN_TOKENS = 96, 16


class Unit(NamedTuple):
    """A word or a mark."""

    start: int  # in the source
    text: str
    space: str  # before it: " " or ""
    lead: list[int]  # the tokens of a blank line; a single space is part of the word's first token
    ids: list[int]
    is_word: bool

    @property
    def end(self) -> int:
        return self.start + len(self.text)


class Window(NamedTuple):
    units: list[Unit]
    judged: range  # the others are only context, and are judged in another window


def windows(text: str, checkpoint: Checkpoint) -> Iterator[Window]:
    """Cuts the prose of a text into windows that overlap at their margins."""
    units = [*_units(text, checkpoint)]
    size = min(_WINDOW_TOKENS, checkpoint.context // 3)  # probes add masks to it
    margin, start = min(_MARGIN_TOKENS, size // 4), 0
    while start < len(units):
        stop = start + max(1, _how_many(units[start : start + size], size))
        before = _how_many(units[max(0, start - margin) : start][::-1], margin)
        after = _how_many(units[stop : stop + margin], margin)
        yield Window(units[start - before : stop + after], range(before, before + stop - start))
        start = stop


def _units(source: str, checkpoint: Checkpoint) -> Iterator[Unit]:
    encode, (text, offsets) = cache(checkpoint.tokenizer.encode), prose_of(source)
    for found in _UNIT.finditer(text.rstrip()):
        # Wrapped lines and indentation would change how words are tokenized.
        lead = encode("\n\n") if found[1].count("\n") > 1 and found.start() else []
        space = " " if found[1] and found.start() and not lead else ""
        word = _IN_PROSE.match(text, found.start(2), found.end() + 8)
        start = offsets[found.start(2)]
        if ids := encode(space + unicodedata.normalize("NFC", found[2]).replace("’", "'")):
            is_in_one_piece = start >= 0 and source.startswith(found[2], start)
            is_word = bool(word and word[0] == found[2] and is_in_one_piece)
            yield Unit(start, found[2], space, lead, ids, is_word)


def _how_many(units: list[Unit], tokens: int) -> int:
    """Counts how many of the first units fit in this many tokens."""
    for count, unit in enumerate(units):
        if (tokens := tokens - len(unit.lead) - len(unit.ids)) < 0:
            return count
    return len(units)
