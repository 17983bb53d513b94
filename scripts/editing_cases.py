"""Test cases for editing, cut from human-written prose in a folder of HTML pages."""

import html
import random
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

_PARAGRAPH = re.compile(r'<p>(.*?)</p>|<div class="para">(.*?)</div>', re.DOTALL)
_PROSE = re.compile(r"[A-Z][a-z']*(,? [A-Za-z][a-z']*){7,17}\.")  # 8 to 18 words, and no code
_CONFUSED = [
    *("is are", "was were", "has have", "does do", "a an", "this these", "then than"),
    *("their there", "its it's", "your you're", "to too", "of off"),
]
_SLIPS = {a: b for pair in _CONFUSED for a, b in (pair.split(), pair.split()[::-1])}
_LOOKALIKES = [  # which the product has no list of
    *("from form", "where were", "through though", "lose loose", "on one", "or of", "in is"),
    *("be by", "as at", "whether weather", "affect effect", "use used", "know now", "it if"),
]
_OFTEN_DROPPED = {"the", "a", "an", "to", "of", "is", "are", "be", "in"}
_FUNCTION_WORDS = re.compile(
    r"an?|the|th(is|at|ese|ose|ere|en|an|ey|em|eir)|to|of|in(to)?|on|at|by|for|from|with|as|and|or"
    r"|but|if|so|is|are|was|were|be(en|ing)?|ha(s|ve|d)|do(es)?|will|would|can|it|its|we|you|y?our"
    r"|wh(ich|at|o|en|ere)|[A-Z].*|.*'.*"
)


class Cut(NamedTuple):
    before: str
    words: str
    after: str


class Mistake(NamedTuple):
    text: str
    start: int  # where the mistake is
    original: str


def sentences(folder: Path) -> list[str]:
    """Lists the plain sentences in an order that is random, and the same every time."""
    found = set()
    for page in folder.glob("*.html"):
        for match in _PARAGRAPH.finditer(page.read_text(encoding="utf-8")):
            paragraph = " ".join(html.unescape(re.sub("<[^>]*>", "", match[0])).split())
            found |= {*filter(_PROSE.fullmatch, re.split(r"(?<=[.?!]) (?=[A-Z])", paragraph))}
    return random.Random(0).sample(sorted(found), len(found))


def cut(sentence: str) -> Cut:
    """Cuts one to five words, after the first."""
    rng, words = random.Random(sentence), [*re.finditer(r"[\w']+", sentence)]
    count = rng.randint(1, 5)
    first = rng.randint(1, len(words) - count)
    start, end = words[first].start(), words[first + count - 1].end()
    return Cut(sentence[:start], sentence[start:end], sentence[end:])


def phrase(sentence: str) -> Cut:
    """Cuts one to three words, of which the first and the last are no name and no function word."""
    words = [*re.finditer(r"[\w']+", sentence)]
    full = [i for i, word in enumerate(words) if not _FUNCTION_WORDS.fullmatch(word[0])]
    spans = [(words[a].start(), words[b].end()) for a in full for b in full if 0 <= b - a < 3]
    start, end = random.Random(sentence).choice(
        [s for s in spans if "," not in sentence[slice(*s)]]
    )
    return Cut(sentence[:start], sentence[start:end], sentence[end:])


def half_typed(sentence: str) -> Cut:
    """Cuts the rest of a word of five letters or more, of which at least two are typed."""
    rng = random.Random(sentence)
    word = rng.choice([*re.finditer(r"(?<= )[a-z]{5,}(?=[ ,.])", sentence)])
    start = rng.randrange(word.start() + 2, word.end())
    return Cut(sentence[:start], sentence[start : word.end()], sentence[word.end() :])


def slips(sentences: list[str], count: int) -> list[Mistake]:
    """Puts a common word in place of one that it is confused with, each in a sentence of its own.

    The confusions take turns, so that the most frequent words do not decide the result.
    """
    unused, found = [*sentences], list[Mistake]()
    for right in [*_SLIPS] * count:
        matches = (re.search(rf"(?<= ){right}(?=[ ,.])", sentence) for sentence in unused)
        if len(found) < count and (word := next(filter(None, matches), None)):
            unused.remove(sentence := word.string)
            text = sentence[: word.start()] + _SLIPS[right] + sentence[word.end() :]
            found.append(Mistake(text, word.start(), sentence))
    return found


def with_word_missing(sentence: str) -> Mistake | None:
    words = [word for word in re.finditer(r"[\w']+ ", sentence) if word[0][:-1] in _OFTEN_DROPPED]
    if not words:
        return None
    start, end = random.Random(sentence).choice(words).span()
    return Mistake(sentence[:start] + sentence[end:], start, sentence)


def with_word_doubled(sentence: str) -> Mistake:
    word = random.Random(sentence).choice([*re.finditer(r"[\w']+ ", sentence)])
    return Mistake(sentence[: word.end()] + sentence[word.start() :], word.end(), sentence)


def with_letters_swapped(sentence: str) -> Mistake | None:
    rng, words = random.Random(sentence), [*re.finditer(r"(?<= )[a-z]{5,}(?=[ ,.])", sentence)]
    if not words:
        return None
    word = rng.choice(words)
    at = rng.randrange(word.start() + 1, word.end() - 1)
    text = sentence[:at] + sentence[at + 1] + sentence[at] + sentence[at + 2 :]
    return Mistake(text, word.start(), sentence) if text != sentence else None


def with_lookalike(sentence: str) -> Mistake | None:
    wrong = dict(pair.split() for pair in _LOOKALIKES)
    words = [word for word in re.finditer(r"(?<= )[a-z]+(?= )", sentence) if word[0] in wrong]
    if not words:
        return None
    word = random.Random(sentence).choice(words)
    text = sentence[: word.start()] + wrong[word[0]] + sentence[word.end() :]
    return Mistake(text, word.start(), sentence)


OTHER_MISTAKES: dict[str, Callable[[str], Mistake | None]] = {
    "lookalike": with_lookalike,
    "missing": with_word_missing,
    "doubled": with_word_doubled,
    "misspelt": with_letters_swapped,
}
