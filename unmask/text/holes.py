"""How holes are written in a text: [MASK], [MASK*4], [MASK*0-6] and [MASK*?]."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from unmask.errors import UnmaskError

ANY_LENGTH = range(1, 13)  # of [MASK*?]
LONGEST_IN_A_RANGE = 64  # every length is tried

_HOLE = re.compile(r"\[MASK(?:\s*\*\s*([^\]\[]{0,60}))?\]")
_RANGE = re.compile(r"(\d+)\s*[-–]\s*(\d+)")
_ESCAPE = re.compile(r"(?<=\[)\\(?=\\*MASK)")
_NEARLY_A_HOLE = re.compile(
    r"""
      (?i: [\[<(] \s* MASK\b [^\]>)\n]{0,8} [\]>)]? | \[ MASK \w{1,4} \] )
    | [{［【] \s* MASK\b [^}\]］】\n]{0,8} [}\]］】]?
    | \[ (?=\w?\w?M) (?=\w{0,4}K) [MASK]{3,5} (?:\*[^\]\n]{0,8})? \]  # the letters, mixed up
    | (?<![\w\\]) MASK (?:\*[^\]\n]{0,8})? \]
    """,
    re.VERBOSE,
)


class Holes(NamedTuple):
    """The texts around some holes. They are used as they are, and never searched for [MASK]."""

    given: list[str]
    sizes: Sequence[int | range]  # in tokens; with a range, the hole finds its own length
    most_read: int | None = None  # tokens before the first hole and after the last, together


def parse(text: str) -> tuple[Holes, list[str]]:
    """Finds the holes. Also returns notices about what looks like a hole and is not one."""
    parts = _HOLE.split(text)
    given, notices = parts[::2], mistyped_holes(parts[::2])
    if len(parts) == 1:
        advice = notices or ["Mark one with [MASK], [MASK*4] or [MASK*?]."]
        raise UnmaskError(f"The text to infill has no hole. {advice[0]}")
    return Holes([_ESCAPE.sub("", one) for one in given], [*map(_size, parts[1::2])]), notices


def mistyped_holes(given: Iterable[str]) -> list[str]:
    found = dict.fromkeys(one for text in given for one in _NEARLY_A_HOLE.findall(text))
    advice = "a hole is written [MASK], [MASK*2] or [MASK*?]"
    return [f"{one!r} is kept as text; {advice}." for one in found][:3]


def holes_in_a_prompt(prompt: str) -> list[str]:
    """Gives a notice if the user seems to expect that the prompt will be filled in."""
    found = _HOLE.search(prompt)
    advice = "to have it filled, give the text as an infill"
    return [f"{found[0]!r} in the prompt is kept as text; {advice}."] if found else []


def _size(written: str | None) -> int | range:
    size, hole = "1" if written is None else written.strip(), f"[MASK*{written}]"
    if size == "?":
        return ANY_LENGTH
    if size.isdecimal() and int(size) > 0:
        return int(size)
    if not (ends := _RANGE.fullmatch(size)):
        raise UnmaskError(
            f"The hole {hole} needs a whole number of tokens (1 or more), a range such as "
            "[MASK*0-6], or a question mark."
        )
    least, most = map(int, ends.groups())
    if least > most:
        raise UnmaskError(f"The range in {hole} is reversed; write [MASK*{most}-{least}].")
    if most > LONGEST_IN_A_RANGE:
        raise UnmaskError(
            f"The range in {hole} is too large: it may end at {LONGEST_IN_A_RANGE} tokens at most."
        )
    return range(least, most + 1)


def find_phrase(text: str, words: str) -> tuple[int, int]:
    """Finds the one place where a text has these words. Whole words count before parts of words."""
    anywhere = [found.span() for found in re.finditer(re.escape(words), text)] if words else []
    whole = [found.span() for found in re.finditer(rf"(?<!\w){re.escape(words)}(?!\w)", text)]
    if not anywhere:
        raise UnmaskError(f"The text does not contain {words!r:.80}.")
    if len(places := whole or anywhere) > 1:
        choices = " or ".join(f"{start} {end}" for start, end in places[:3])
        raise UnmaskError(
            f"The text contains {words!r:.80} {len(places)} times; give the start and end of the "
            f"one to rewrite, such as {choices}."
        )
    return places[0]
