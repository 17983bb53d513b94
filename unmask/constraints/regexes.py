"""A regular expression, as an automaton over characters."""

import re
import warnings
from collections import defaultdict
from functools import lru_cache
from re import _parser  # type: ignore[attr-defined]
from typing import Any, Literal

import regex

from unmask.constraints import characters
from unmask.constraints.automata import LAST_CHARACTER, Budget, Dfa, Nfa, TooLargeError, reachable
from unmask.constraints.characters import Ranges
from unmask.errors import first_line

MOST_STATES = 4096
_MOST_WORK = 700_000
_STAND_IN = 0xDB80  # this surrogate and the next ones stand for classes that Python's syntax lacks
_FOREIGN = re.compile(
    r"(?P<named>\\[pP](?:\{[^}]*\}|[A-Z])|\[:\^?[a-z]+:\](?=[^\[\]]*[\[\]]))"
    r"|\\[xu]\{(?P<code>[0-9a-fA-F]{1,6})\}|\\c(?P<control>[A-Za-z])|\\.|\(\?<(?=\w)",
    re.DOTALL,
)
_UNSUPPORTED = {
    "ASSERT": "a look-ahead or look-behind",
    "ASSERT_NOT": "a look-ahead or look-behind",
    "FAILURE": "a look-ahead or look-behind",
    "GROUPREF": "a back-reference",
    "GROUPREF_EXISTS": "a condition",
    "ATOMIC_GROUP": "an atomic group",
    "POSSESSIVE_REPEAT": "a possessive repeat",
}
_LINE_ENDS = (10, 10), (13, 13), (0x2028, 0x2029)

# Where Python and JavaScript disagree about a text: which of them must find a match.
Engines = Literal["both", "either", "python"]
Items = list[tuple[Any, Any]]  # as Python's parser gives them


class RegexError(Exception):
    """Its text goes on from the name of the expression."""


def matching(written: str, budget: Budget) -> Dfa:
    """Compiles the texts that match as a whole."""
    return _automaton(written, budget, searches=False, engines="both")


def containing(written: str, budget: Budget, engines: Engines = "both") -> Dfa:
    """Compiles the texts that hold a match, as JSON Schema means it."""
    return _automaton(written, budget, searches=True, engines=engines)


def holds_a_match(written: str, text: str) -> bool:
    """Searches as Python does, but with an automaton, so it never backtracks."""
    engines_agree = text.isascii() and text.isprintable()
    found = _searcher(written, "both" if engines_agree else "python")
    if isinstance(found, str):
        raise RegexError(found)
    return found.accepts(map(ord, text))


@lru_cache(256)
def _searcher(written: str, engines: Engines) -> Dfa | str:
    try:
        return containing(written, Budget(), engines)
    except RegexError as error:  # cached too, as finding it out takes as long
        return str(error)


def _in_pythons_syntax(written: str, classes: list[str]) -> str:
    r"""Moves each class such as `\p{L}` to `classes`, and puts one character in its place."""

    def replaced(found: re.Match[str]) -> str:
        if name := found["named"]:
            classes.extend({name} - {*classes})
            return chr(_STAND_IN + classes.index(name))
        if found["code"]:
            return f"\\U{int(found['code'], 16):08x}"
        if found["control"]:
            return f"\\x{ord(found['control']) % 32:02x}"
        return {r"\z": r"\Z", "(?<": "(?P<"}.get(found[0], found[0])

    return _FOREIGN.sub(replaced, written)


def _automaton(written: str, budget: Budget, searches: bool, engines: Engines) -> Dfa:
    budget = Budget(_MOST_WORK, within=budget)
    try:
        items, flags, classes = _parsed(written, budget)
        # A schema's look-aheads at the start each say something about the whole text.
        looks, anchors = Items(), Items()
        while searches and engines != "either" and items and _is_about_the_start(*items[0]):
            (anchors if items[0][0].name == "AT" else looks).append(items.pop(0))
        how = classes, budget, searches
        found = _Builder(*how, engines).automaton(items, flags, bool(anchors or looks))
        for kind, (_, inside) in looks:
            is_negative = kind.name == "ASSERT_NOT"
            own = "either" if is_negative and engines == "both" else engines
            other = _Builder(*how, own).automaton([*inside], flags, anchored=True)
            found = found.intersection(other.complement(budget) if is_negative else other, budget)
        return found
    except TooLargeError:
        raise RegexError(
            f"is too large: its automaton may have {MOST_STATES:,} states, and long counted "
            "repeats cost the most"
        ) from None
    except RecursionError:
        raise RegexError("is nested too deeply") from None


def _is_about_the_start(kind: Any, value: Any) -> bool:
    if kind.name == "AT":
        return "BEGINNING" in value.name
    return kind.name in ("ASSERT", "ASSERT_NOT") and value[0] > 0


def _parsed(written: str, budget: Budget) -> tuple[Items, int, dict[int, Ranges]]:
    """Parses an expression. This is the one use of Python's parser, which is private."""
    budget.spend(3 * len(written))
    names: list[str] = []
    if re.search(r"(&&|\w--)\[[^\[\]]*\]\]", written):  # Python would read it as single characters
        raise RegexError("has a set operation in a class, which is not supported")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = _parser.parse(_in_pythons_syntax(written, names))
        budget.spend(40_000 * len(names))  # each is found by a pass over all of Unicode
        classes = [characters.named(f"(?a)[{n}]" if n[0] == "[" else n) for n in names]
    except (re.error, regex.error, OverflowError, ValueError) as error:
        raise RegexError(f"does not parse: {first_line(error)}") from None
    return [*tree], tree.state.flags, dict(enumerate(classes, _STAND_IN))


class _Builder:
    def __init__(
        self, classes: dict[int, Ranges], budget: Budget, searches: bool, engines: Engines
    ) -> None:
        self._classes, self._searches, self._engines = classes, searches, engines
        self._generous = engines != "both"
        self._nfa = Nfa(budget, 6 * MOST_STATES)
        # Jumps that can be taken only before the first character, and only after the last.
        self._at_start, self._at_end = defaultdict[int, list[int]](list), dict[int, int]()

    def automaton(self, items: Items, flags: int, anchored: bool) -> Dfa:
        nfa = self._nfa
        start, end, tail = nfa.node(), nfa.node(), None
        first = nfa.after(start)
        last = self._sequence(items, nfa.after(first), flags)
        if self._searches:
            last = tail = nfa.after(last)
            for loop in (tail,) if anchored else (tail, first):
                nfa.edges[loop].append((0, LAST_CHARACTER, loop))
        nfa.jump(last, end)
        self._resolve_anchors(start, end)
        return nfa.determinized(start, end, MOST_STATES, absorbing=tail)

    def _resolve_anchors(self, start: int, end: int) -> None:
        nfa, at_end = self._nfa, self._at_end

        def before_any_text(node: int) -> list[int]:
            return nfa.jumps[node] + self._at_start.get(node, [])

        def after_all_text(node: int) -> list[int]:
            nfa.budget.spend(2)
            return nfa.jumps[node] + ([at_end[node]] if node in at_end else [])

        opening = reachable([start], before_any_text)
        closing = [node for node in at_end if end in reachable([node], after_all_text)]
        is_inner = len(closing) < len(at_end) or not opening.issuperset(self._at_start)
        if is_inner and not self._searches:
            raise RegexError("has ^ or $ away from its ends, which is not supported")
        nfa.jumps[start] += opening
        for node in closing:
            nfa.jump(node, end)

    def _sequence(self, items: Items, node: int, flags: int) -> int:
        """Writes the items, and returns the node after them. No way leads back to `node`."""
        for kind, value in items:
            node = self._item(kind.name, value, node, flags)
        return node

    def _item(self, kind: str, value: Any, node: int, flags: int) -> int:
        nfa = self._nfa
        if kind in _UNSUPPORTED:
            raise RegexError(f"has {_UNSUPPORTED[kind]}, which is not supported")
        if kind == "SUBPATTERN":
            _, added, removed, inside = value
            return self._sequence(inside, node, (flags | added) & ~removed)
        if kind in ("MAX_REPEAT", "MIN_REPEAT"):
            least, most, inside = value
            return self._repeat(least, most, inside, node, flags)
        end = nfa.node()
        if kind == "BRANCH":
            for branch in value[1]:
                nfa.jump(self._sequence(branch, nfa.after(node), flags), end)
        elif kind == "AT":
            self._anchor(value.name, nfa.after(node), end, flags)
        else:
            ranges = self._characters(kind, value, flags)
            nfa.budget.spend(len(ranges))
            nfa.edges[node] += [(low, high, end) for low, high in ranges]
        return end

    def _repeat(self, least: int, most: int, inside: Items, node: int, flags: int) -> int:
        nfa, is_endless = self._nfa, most == _parser.MAXREPEAT
        end = nfa.node()
        for count in range(max(least, 1) if is_endless else most):
            if count >= least:
                nfa.jump(node, end)
            loop = nfa.after(node)
            node = self._sequence(inside, nfa.after(loop), flags)
        if is_endless:
            nfa.jump(node, loop)
        nfa.jump(node, end)
        return end

    def _anchor(self, name: str, node: int, end: int, flags: int) -> None:
        if "BOUNDARY" in name:
            raise RegexError("has a word boundary, which is not supported")
        if self._engines == "python" and flags & re.MULTILINE:
            raise RegexError("has ^ or $ in multi-line mode, which is supported only for ASCII")
        if self._generous and flags & re.MULTILINE:
            self._nfa.jump(node, end)
        elif "BEGINNING" in name:
            self._at_start[node].append(end)
        else:
            self._at_end[node] = end
            if self._generous:  # Python's $ also matches before a last line break
                self._at_end[self._nfa.chain(node, b"\n")] = end

    def _characters(self, kind: str, value: Any, flags: int) -> Ranges:
        if kind == "ANY":
            ends = _LINE_ENDS if self._searches and not self._generous else _LINE_ENDS[:1]
            return characters.inverted(() if flags & re.DOTALL else ends)
        members = [(k.name, v) for k, v in value] if kind == "IN" else [("LITERAL", value)]
        is_negated = kind == "NOT_LITERAL" or members[0][0] == "NEGATE"
        ascii_only = bool(flags & re.ASCII)
        listed, shorthands = list[tuple[int, int]](), list[tuple[int, int]]()
        for member, one in members:
            if member == "CATEGORY":
                is_opposite, letter = "NOT" in one.name, one.name.split("_")[-1][0].lower()
                generous = self._engines == "python" or self._generous ^ is_negated ^ is_opposite
                own = characters.shorthand(letter, ascii_only, generous)
                shorthands += characters.inverted(own) if is_opposite else own
            elif member != "NEGATE":
                listed += [one] if member == "RANGE" else self._classes.get(one, [(one, one)])
            if len(listed) + len(shorthands) > _MOST_WORK // 10:
                raise TooLargeError
        if flags & re.IGNORECASE:
            self._nfa.budget.spend(100 + sum(min(b - a, 0xFFFF) for a, b in listed) // 2)
            listed = [*characters.in_any_case(characters.merged(listed), ascii_only)]
        self._nfa.budget.spend(len(listed) + len(shorthands))
        ranges = characters.merged(listed + shorthands)
        return characters.inverted(ranges) if is_negated else ranges
