"""Writes an automaton over characters into one over bytes: as UTF-8, or inside a JSON string."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from unmask.constraints.automata import LAST_CHARACTER, Dfa, Edge, Nfa
from unmask.constraints.characters import Ranges

Edges = tuple[Edge, ...]

MOST_NODES = 20_000  # for one text

_ASCII = ((0x01, 0x7F),)  # an answer never holds a NUL
_PLAIN_IN_JSON = (0x20, 0x21), (0x23, 0x5B), (0x5D, 0x7E)
_SPECIAL_IN_JSON = (0x00, 0x1F), (0x22, 0x22), (0x5C, 0x5C), (0x7F, LAST_CHARACTER)
_BEYOND_ASCII = ((0x80, LAST_CHARACTER),)
_ESCAPES = dict(zip(b'"\\/\b\f\n\r\t', b'"\\/bfnrt', strict=True))
# The characters of each length, their first byte's high bits, and how many bytes follow it.
_UTF8 = (
    (((0x80, 0x7FF),), 0xC0, 1),
    (((0x800, 0xD7FF), (0xE000, 0xFFFF)), 0xE0, 2),
    (((0x10000, LAST_CHARACTER),), 0xF0, 3),
)


class TextTooLargeError(Exception):
    """One text alone is too large, so nothing is gained by simplifying what is around it."""


class Encoder:
    def __init__(self, nfa: Nfa) -> None:
        self._nfa = nfa
        self._spelled: dict[tuple[Edges, bool], list[Edge]] = {}

    def write(self, dfa: Dfa, start: int, in_json: bool = False, action: Any = None) -> int:
        """Writes the text, and returns the node after it. `action` precedes each character."""
        nfa = self._nfa
        nodes, end = [nfa.node() for _ in dfa.edges], nfa.node()
        nfa.jump(start, nodes[0])
        plain, others = (_PLAIN_IN_JSON, _SPECIAL_IN_JSON) if in_json else (_ASCII, _BEYOND_ASCII)
        for node, own, is_final in zip(nodes, dfa.edges, dfa.accepting, strict=True):
            if len(nfa.edges) - nodes[0] > MOST_NODES:
                raise TextTooLargeError
            if is_final:
                nfa.jump(node, end)
            nfa.budget.spend(5 + 3 * len(own))
            edges = tuple((low, high, nodes[target]) for low, high, target in own)
            # Only where any character may come can a plain one be escaped too, as in \u0041.
            is_free = in_json and any(low <= 0x20 and high >= 0x7E for low, high, _ in own)
            spelled = self._spelling(edges if is_free else _within(edges, others), in_json)
            source = nfa.after(node, action) if action else node
            nfa.edges[source] += [*_within(edges, plain), *spelled]
        return end

    def _spelling(self, edges: Edges, in_json: bool) -> list[Edge]:
        """Returns the first bytes of characters that take several."""
        if edges and (edges, in_json) not in self._spelled:
            nfa, targets = self._nfa, [*dict.fromkeys(target for _, _, target in edges)]
            numbers = {target: ~number for number, target in enumerate(targets)}
            *inner, first = _template(tuple((a, b, numbers[to]) for a, b, to in edges), in_json)
            nfa.budget.spend(10 * len(edges))
            offset = len(nfa.edges)

            def placed(own: Edges) -> list[Edge]:
                return [(a, b, targets[~to] if to < 0 else to + offset) for a, b, to in own]

            for own in inner:
                nfa.node(*placed(own))
            self._spelled[edges, in_json] = placed(first)
        return self._spelled.get((edges, in_json), [])


@lru_cache(256)
def _template(edges: Edges, in_json: bool) -> list[Edges]:
    """Builds nodes that spell these characters, the last of which is read first. The given
    targets are negative, so that they differ from these nodes' numbers.
    """
    nodes: dict[Edges, int] = {}

    def node(own: Iterable[Edge]) -> int:
        return nodes.setdefault(_joined(own), len(nodes))

    @lru_cache(None)
    def digits(own: Edges, count: int, base: int, symbols: Callable[[int], Sequence[int]]) -> int:
        if not count:
            return own[0][2]
        parts = _split(own, base ** (count - 1))
        return node(
            (symbol, symbol, digits(part, count - 1, base, symbols))
            for digit, part in parts
            for symbol in symbols(digit)
        )

    raw = _within(edges, ((0xA0, LAST_CHARACTER),)) if in_json else edges
    first = [
        (lead | digit, lead | digit, digits(part, count, 64, _continuation))
        for ranges, lead, count in _UTF8
        for digit, part in _split(_within(raw, ranges), 64**count)
    ]
    if in_json:

        def unit(own: Edges) -> Edge:
            return ord("u"), ord("u"), digits(own, 4, 16, _hexadecimal)

        # Beyond 0xFFFF a character is escaped as two surrogates.
        units = [*_within(edges, ((0, 0xD7FF), (0xE000, 0xFFFF)))]
        for block, part in _split(_within(edges, _UTF8[2][0]), 1024):
            second = tuple((0xDC00 + low, 0xDC00 + high, to) for low, high, to in part)
            units.append((0xD7C0 + block, 0xD7C0 + block, node([(92, 92, node([unit(second)]))])))
        short = [(s, s, to) for c, s in _ESCAPES.items() for a, b, to in edges if a <= c <= b]
        if units:
            first.append((92, 92, node([*short, unit(_joined(units))])))
    return [*nodes, _joined(first)]


def _continuation(digit: int) -> Sequence[int]:
    return (0x80 | digit,)


def _hexadecimal(digit: int) -> Sequence[int]:
    return f"{digit:x}{digit:X}".encode()[: 1 + (digit > 9)]


def _within(edges: Edges, ranges: Ranges) -> Edges:
    return tuple(
        (max(low, first), min(high, last), target)
        for first, last in ranges
        for low, high, target in edges
        if low <= last and first <= high
    )


def _split(edges: Edges, size: int) -> Iterator[tuple[int, Edges]]:
    """Groups the edges of the remainders by their quotient."""
    parts = defaultdict(list)
    for low, high, target in edges:
        for digit in range(low // size, high // size + 1):
            base = digit * size
            parts[digit].append((max(low - base, 0), min(high - base, size - 1), target))
    return ((digit, tuple(part)) for digit, part in parts.items())


def _joined(edges: Iterable[Edge]) -> Edges:
    found: list[Edge] = []
    for low, high, target in sorted(edges):
        if found and found[-1][1:] == (low - 1, target):
            low = found.pop()[0]
        found.append((low, high, target))
    return tuple(found)
