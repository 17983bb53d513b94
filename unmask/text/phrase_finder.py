"""Finds the words and phrases of the setting `ban` in a canvas's ids."""

import json
import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import accumulate

import numpy as np
import regex

from decoding.rules.bans import Match, Span
from decoding.types import Ints, Vocabulary
from unmask.models.tokenizers.tokenizer import Tokenizer

_IN_A_WORD = r"[\p{L}\p{N}\p{M}]"
_UNSPACED_SCRIPTS = "CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN"
_GAP = b"\0"  # stands for a mask or an ending, which no phrase goes through
_JSON_CHARACTER = re.compile(
    r'(?s)\\u[dD][89abAB][0-9a-fA-F]{2}\\u[0-9a-fA-F]{4}|\\u[0-9a-fA-F]{4}|\\["\\/bfnrt]|.'
)
_LONGEST_ESCAPE = 12  # bytes
# Apostrophes, quotes and hyphens in their plain forms; no soft hyphen or variation selector.
_PLAIN = str.maketrans("‘’ʼ“”\u2010\u2011", "'''\"\"--", "\xad\ufe0e\ufe0f")


class PhraseFinder:
    def __init__(
        self, phrases: Sequence[str], tokenizer: Tokenizer, vocabulary: Vocabulary
    ) -> None:
        self._tokenizer, self._gaps = tokenizer, {vocabulary.mask_id, *vocabulary.ending_ids}
        patterns = [_pattern(words) for one in phrases if (words := _folded(one).split())]
        self._any = regex.compile("|".join(patterns) or "(?!)")
        self._each = [*map(regex.compile, patterns)]
        self._spelling = cache(self._spelled)
        self.word_edges = cache(self._word_edges)
        self.longest = _LONGEST_ESCAPE * (max(map(len, phrases)) + 4)

    def __call__(self, ids: Ints) -> list[Match]:
        spellings = [*map(self._spelling, ids.tolist())]
        ends = [*accumulate(map(len, spellings))]
        return [
            Match(phrase, range(bisect_right(ends, start), bisect_left(ends, stop) + 1))
            for phrase, start, stop in self.spans(b"".join(spellings))
        ]

    def spans(self, data: bytes) -> Iterator[Span]:
        """Searches the text as it stands, and as a JSON parser would read it."""
        text = _text(data)
        if self._any.search(_folded(text)):
            yield from self._spans_in([*text])
        if "\\" in text:
            characters = _JSON_CHARACTER.findall(text)
            if self._any.search("".join(map(_folded_character, characters))):
                yield from self._spans_in(characters)

    def _spans_in(self, characters: list[str]) -> Iterator[Span]:
        folded = [*map(_folded_character, characters)]
        text, ends = "".join(folded), [*accumulate(map(len, folded))]
        sizes = (len(one.encode(errors="surrogateescape")) for one in characters)
        offsets = [0, *accumulate(sizes)]
        for pattern in self._each:
            for found in pattern.finditer(text, overlapped=True):  # one may be given text
                first, last = bisect_right(ends, found.start()), bisect_left(ends, found.end())
                phrase = "".join(characters[first : last + 1])
                # The escape before a word, such as a line break, is what makes it begin there.
                first -= first > 0 and len(characters[first - 1]) > 1
                yield Span(phrase, offsets[first], offsets[last + 1])

    def _spelled(self, token: int) -> bytes:
        is_text = token in self._tokenizer.tokens and token not in self._gaps
        return self._tokenizer.spelling(token) if is_text else _GAP

    def _word_edges(self, at_its_start: bool) -> Ints:
        side = slice(0, 1) if at_its_start else slice(-1, None)
        tokens = self._tokenizer.tokens
        return np.array([i for i in tokens if not _text(self._spelling(i))[side].isalnum()])


def _text(data: bytes) -> str:
    """Decodes each byte of a broken character as one character, so that offsets can be told."""
    return data.decode(errors="surrogateescape")


def _folded(text: str) -> str:
    """Gives one form to texts that a reader takes for the same."""
    return unicodedata.normalize("NFD", text.translate(_PLAIN).replace("İ", "i").casefold())


@lru_cache(4096)
def _folded_character(written: str) -> str:
    return _folded(json.loads(f'"{written}"') if len(written) > 1 else written)


def _pattern(words: list[str]) -> str:
    before = f"(?<!{_IN_A_WORD})" * _ends_a_word(words[0][0])
    last = regex.sub(r"(?<=.)\p{M}+$", "", words[-1])[-1]
    after = f"(?!{_IN_A_WORD})" if _ends_a_word(last) else "(?![\u3099\u309a])"  # voicing marks
    return before + r"\s+".join(map(regex.escape, words)) + after


def _ends_a_word(character: str) -> bool:
    """Tells whether a letter beside it would make it part of a longer word."""
    name = unicodedata.name(character, "")
    return character.isalnum() and not name.startswith(_UNSPACED_SCRIPTS)
