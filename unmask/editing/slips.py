"""Which changes to a word may be the fix of a slip. The lists of words are English."""

import re
import unicodedata
from itertools import combinations

_WITH_APOSTROPHE = """it's he's she's that's what's let's we're you're they're i'm i've don't can't
    doesn't didn't isn't aren't wasn't won't couldn't wouldn't shouldn't hasn't haven't"""
# Fixes that have more tokens than their word, so that the word's own masks cannot offer them.
LONGER_FORMS = {word.replace("'", ""): word for word in _WITH_APOSTROPHE.split()}
LONGER_FORMS |= {"their": "they're", "there": "they're", "your": "you're", "whose": "who's"}
LONGER_FORMS |= {"alot": "a lot"}
_FORMS = """am is are, was were, has have, do does, go goes, of have, a an, this these, that those,
    their there they're, its it's, your you're, then than, to too, of off"""
_CONFUSED = [{*pair} for forms in _FORMS.split(",") for pair in combinations(forms.split(), 2)]
OFTEN_CONFUSED = set[str]().union(*_CONFUSED)
OFTEN_DROPPED = re.compile(r"an?|the|to|of|in|on|at|for|and|it|is|are|was|were|be|been|has|have")
_NEGATION = re.compile(r"no(t|n|ne|r|thing|body|where)?|never|neither|cannot|without|.*n't")
_NEGATING_PREFIX = re.compile(r"un|in|im|il|ir|non|dis|a")


def plain(word: str) -> str:
    """Gives the form of a word in which it is compared."""
    return unicodedata.normalize("NFC", word).lower().replace("’", "'")


def is_negation(word: str) -> bool:
    return bool(_NEGATION.fullmatch(plain(word)))


def letters_apart(written: str, fix: str) -> int | None:
    """Measures how far a fix is from a word: 0 if they are often confused, and None if it would
    add or remove a negation, or replace a name.
    """
    a, b = plain(written), plain(fix)
    if {a, b} in _CONFUSED or LONGER_FORMS.get(a) == b:
        return 0
    short, long = sorted((a, b), key=len)
    is_opposite = len(short) > 3 and _NEGATING_PREFIX.fullmatch(long.removesuffix(short))
    may_be_a_name = not written.islower() and sorted(a) != sorted(b)  # but "Teh" is "The"
    if a == b or is_opposite or may_be_a_name or is_negation(a) != is_negation(b):
        return None
    return 1 if long in (f"{short}es", f"{short[:-1]}ies") else edit_distance(a, b)


def edit_distance(a: str, b: str) -> int:
    """Counts the letters that are added, dropped, changed or swapped with their neighbour."""
    earlier, last = list[int](), [*range(len(b) + 1)]
    for i in range(1, len(a) + 1):
        row = [i]
        for j in range(1, len(b) + 1):
            least = min(last[j] + 1, row[-1] + 1, last[j - 1] + (a[i - 1] != b[j - 1]))
            is_swap = i > 1 and j > 1 and a[i - 2 : i] == b[j - 2 : j][::-1]
            row.append(min(least, earlier[j - 2] + 1) if is_swap else least)
        earlier, last = last, row
    return last[-1]
