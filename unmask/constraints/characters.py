"""Sets of characters, as sorted ranges of code points."""

import re
from collections.abc import Iterable
from functools import cache, lru_cache

import numpy as np
import regex

from unmask.constraints.automata import LAST_CHARACTER

Ranges = tuple[tuple[int, int], ...]

_ASCII = {"d": "09", "w": "09AZ__az", "s": "\t\r  "}
_WIDE_SPACES = "\xa0\xa0\u1680\u1680\u2000\u200a\u2028\u2029\u202f\u202f\u205f\u205f\u3000\u3000"


def merged(ranges: Iterable[tuple[int, int]]) -> Ranges:
    found: list[tuple[int, int]] = []
    for low, high in sorted(ranges):
        if found and low <= found[-1][1] + 1:
            found[-1] = found[-1][0], max(high, found[-1][1])
        else:
            found.append((low, high))
    return tuple(found)


def inverted(ranges: Ranges) -> Ranges:
    lows, stops = [0, *(high + 1 for _, high in ranges)], [low for low, _ in ranges]
    gaps = zip(lows, [*stops, LAST_CHARACTER + 1], strict=True)
    return tuple((low, stop - 1) for low, stop in gaps if low < stop)


@cache
def shorthand(letter: str, ascii_only: bool, generous: bool) -> Ranges:
    r"""Expands `\d`, `\w` or `\s`. Engines disagree beyond ASCII, so this gives what all match,
    or with `generous` what any of them does.
    """
    if generous and not ascii_only:
        own = (found.span() for found in re.finditer(rf"\{letter}+", _everything()))
        others = named(r"[\s\ufeff]" if letter == "s" else rf"\{letter}")
        return merged([*others, *((start, stop - 1) for start, stop in own)])
    ends = [*map(ord, _ASCII[letter] + _WIDE_SPACES * (letter == "s" and not ascii_only))]
    return tuple(zip(ends[::2], ends[1::2], strict=True))


@lru_cache(64)
def named(written: str) -> Ranges:
    r"""Expands a class that the `regex` package knows, such as `\p{Greek}`."""
    return tuple((m.start(), m.end() - 1) for m in regex.finditer(f"{written}+", _everything()))


@lru_cache(256)
def in_any_case(ranges: Ranges, ascii_only: bool) -> Ranges:
    listed = "".join(f"\\U{low:08x}-\\U{high:08x}" for low, high in ranges)
    found = re.findall(f"[{listed}]", _cased(), re.I | re.A * ascii_only) if ranges else []
    return merged([*ranges, *((ord(letter), ord(letter)) for letter in found)])


@cache
def _cased() -> str:
    return "".join(regex.findall(r"\p{Cased}", _everything()))


@cache
def _everything() -> str:
    return np.arange(LAST_CHARACTER + 1, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
