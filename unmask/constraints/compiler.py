"""Turns what a request asks for into an automaton over bytes, and a guard if it needs one."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from unmask.constraints import regexes, thoughts
from unmask.constraints.automata import MOST_STATES, Budget, Dfa, TooLargeError
from unmask.constraints.encoder import MOST_NODES, TextTooLargeError
from unmask.constraints.grammar import Grammar
from unmask.constraints.guard import StackGuard
from unmask.constraints.schemas import Schema
from unmask.errors import SettingsError
from unmask.tools.calls import CLOSING, OPENING

DEPTH = 8  # of recursive and free values
# A depth, and whether to leave more to the guard. The first that fits the limits is taken.
_ATTEMPTS = (DEPTH, False), (DEPTH, True), (3, True), (1, True)


@dataclass(frozen=True)
class Compiled:
    dfa: Dfa
    guard: StackGuard | None
    notices: list[str]
    tested: list[str]  # the keywords that only the guard enforces, with their places
    schema: Schema | None
    tools: dict[str, Schema]

    def accepts(self, text: bytes) -> bool:
        if self.guard is None:
            return self.dfa.accepts(text)
        return self.guard.accepts(self.guard.after(self.guard.start, text) or ())


def compile_answer(name: str, asked: Mapping[str, Any]) -> Compiled:
    """Compiles `regex`, `one_of` or `json_schema`, or `tools`, or one of those and `tools`."""
    writer = None
    try:
        reading = Budget()
        schema = (
            Schema(asked["json_schema"], "json_schema", reading) if "json_schema" in asked else None
        )
        tools = {
            tool: Schema(_closed(own), f"The schema of the tool {tool}", reading)
            for tool, own in asked.get("tools", {}).items()
        }
        for depth, frugal in _ATTEMPTS:
            if writer and not (
                writer.grammar.is_nested if depth < DEPTH else writer.grammar.splitter.has_split
            ):
                continue  # this would change nothing
            writer = _Writer(depth, frugal, schema, tools)
            with suppress(TooLargeError):
                return writer.compiled(name, asked)
    except (TooLargeError, TextTooLargeError):
        pass
    except RecursionError:
        raise SettingsError(f"{name} is nested too deeply.") from None
    except regexes.RegexError as error:
        raise SettingsError(f"{name}: a pattern {error}.") from None
    place = f", and the limit was reached at {writer.place:.200}" if writer and writer.place else ""
    raise SettingsError(
        f"{name} is too large: its automaton may have {MOST_STATES:,} states, of which "
        f"{MOST_NODES:,} for one text{place}. A large minLength or minItems and long counted "
        "repeats cost the most."
    )


def _closed(parameters: dict[str, Any]) -> dict[str, Any]:
    """Closes the schema of a tool that lists no properties, and so takes no arguments."""
    lists_none = parameters.get("properties") == {} and not parameters.get("required")
    return {"additionalProperties": False} | parameters if lists_none else parameters


class _Writer:
    def __init__(
        self, depth: int, frugal: bool, schema: Schema | None, tools: dict[str, Schema]
    ) -> None:
        self._depth, self._schema, self._tools, self._budget = depth, schema, tools, Budget()
        self.grammar, self.place = Grammar(self._budget, depth, frugal), ""
        self._nfa = self.grammar.nfa

    def compiled(self, name: str, asked: Mapping[str, Any]) -> Compiled:
        grammar, start, end = self.grammar, self._nfa.node(), self._nfa.node()
        if self._tools:
            self._calls(start, end, asked["parallel"])
        if asked.get("required"):
            pass
        elif self._schema:
            self._json(self._schema, start, end)
        elif "regex" in asked or "one_of" in asked:
            self._nfa.jump(grammar.encoder.write(self._texts(asked), start), end)
        else:
            untagged = regexes.containing(OPENING, self._budget).complement(self._budget)
            self._nfa.jump(text := grammar.encoder.write(untagged, start), end)
            self._nfa.jump(text, self._first_call)

        start = thoughts.before_content(self._nfa, start, end, asked)
        dfa = self._nfa.determinized(start, end)
        if dfa.is_empty:
            raise SettingsError(f"{name} can match nothing.")
        documents = [*filter(None, [self._schema]), *self._tools.values()]
        notices = [notice for document in documents for notice in document.notices]
        if self._depth != DEPTH:
            notices.append(
                f"{name} is large, so its recursive and free values may nest only to a depth of "
                f"{self._depth}, not {DEPTH}."
            )
        guard = StackGuard(self._nfa, start, end) if grammar.needs_guard else None
        return Compiled(dfa, guard, notices, [*grammar.tested], self._schema, self._tools)

    def _texts(self, asked: Mapping[str, Any]) -> Dfa:
        if "one_of" in asked:
            return Dfa.of_texts(asked["one_of"], self._budget)
        try:
            return regexes.matching(asked["regex"], self._budget)
        except regexes.RegexError as error:
            raise SettingsError(f"regex {error}.") from None

    def _json(self, document: Schema, start: int, end: int) -> None:
        try:
            is_possible = self.grammar.value([document.root], start, end)
        except (TooLargeError, TextTooLargeError):
            self.place = self.grammar.latest + f" ({document.title})" * bool(self._tools)
            raise
        if not is_possible:
            cause = self.grammar.impossible or "its keywords contradict each other"
            raise SettingsError(f"{document.title} allows no value: {cause:.300}.")

    def _calls(self, start: int, end: int, parallel: bool) -> None:
        nfa = self._nfa
        self._first_call, closing = nfa.after(start), nfa.node()
        opened = nfa.chain(self._first_call, f'{OPENING}\n{{"name": '.encode())
        for tool, document in self._tools.items():
            named = nfa.chain(opened, f'{json.dumps(tool)}, "arguments": '.encode())
            self._json(document, named, closing)
        nfa.jump(closed := nfa.chain(closing, f"}}\n{CLOSING}".encode()), end)
        if parallel:
            nfa.jump(nfa.chain(closed, b"\n"), self._first_call)
