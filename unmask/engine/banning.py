"""Finds the words and phrases of the setting `ban` in a canvas's ids."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cache
from itertools import accumulate

import numpy as np

from decoding.rules.banning import Match
from decoding.types import Ints, Vocabulary
from unmask.models.tokenizers.tokenizer import Tokenizer

_LETTER_OR_DIGIT = r"[^\W_]"
_UNSPACED_SCRIPTS = "CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN"
_GAP = b"\0"  # stands for a mask or an ending, which no phrase goes through


class PhraseFinder:
    def __init__(
        self, phrases: Sequence[str], tokenizer: Tokenizer, vocabulary: Vocabulary
    ) -> None:
        self._tokenizer, self._gaps = tokenizer, {vocabulary.mask_id, *vocabulary.ending_ids}
        patterns = [*map(_pattern, phrases)]
        self._any = re.compile("|".join(patterns), re.IGNORECASE)
        # Looking ahead finds matches that overlap, of which only one may be given text.
        self._each = [re.compile(f"(?=({pattern}))", re.IGNORECASE) for pattern in patterns]
        self._spelling = cache(self._spelled)
        self.word_edges = cache(self._word_edges)

    def __call__(self, ids: Ints) -> list[Match]:
        spellings = [*map(self._spelling, ids.tolist())]
        text, ends = _text(b"".join(spellings)), [*accumulate(map(len, spellings))]
        if not self._any.search(text):
            return []

        def offset(characters: int) -> int:
            return len(text[:characters].encode(errors="surrogateescape"))

        return [
            Match(
                found[1],
                range(
                    bisect_right(ends, offset(found.start(1))),
                    bisect_left(ends, offset(found.end(1))) + 1,
                ),
            )
            for pattern in self._each
            for found in pattern.finditer(text)
        ]

    def _spelled(self, token: int) -> bytes:
        is_text = token in self._tokenizer.tokens and token not in self._gaps
        return self._tokenizer.spelling(token) if is_text else _GAP

    def _word_edges(self, at_its_start: bool) -> Ints:
        side = slice(0, 1) if at_its_start else slice(-1, None)
        tokens = self._tokenizer.tokens
        return np.array([i for i in tokens if not _text(self._spelling(i))[side].isalnum()])


def _text(data: bytes) -> str:
    """Each byte of a broken character becomes one character, so that offsets can be told."""
    return data.decode(errors="surrogateescape")


def _pattern(phrase: str) -> str:
    words = phrase.split()
    before = f"(?<!{_LETTER_OR_DIGIT})" * _ends_a_word(words[0][0])
    after = f"(?!{_LETTER_OR_DIGIT})" * _ends_a_word(words[-1][-1])
    return before + r"\s+".join(map(re.escape, words)) + after


def _ends_a_word(character: str) -> bool:
    """Whether a letter beside it would make it part of a longer word."""
    name = unicodedata.name(character, "")
    return character.isalnum() and not name.startswith(_UNSPACED_SCRIPTS)
