"""Writes the JSON texts that a schema accepts into an automaton over bytes.

Each method writes the ways from a `start` node to an `end` node, and says whether there is any.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from unmask.constraints import formats, guard
from unmask.constraints.automata import ANY_TEXT, Budget, Dfa, Nfa
from unmask.constraints.cases import Case, Splitter
from unmask.constraints.encoder import MOST_NODES, Encoder, TextTooLargeError
from unmask.constraints.numbers import numbers
from unmask.constraints.schemas import Node

# Up to these sizes the automaton counts by itself; beyond them the guard does.
_COUNTED_CHARACTERS, _COUNTED_NODES = 16, 1000
_CONSTANTS = {"null": (b"null",), "boolean": (b"true", b"false")}


@dataclass(frozen=True)
class _Nesting:
    level: int = 0  # brackets around the value
    repeats: int = 0  # recursive or free values around it
    # Inside the outermost of those, like values at one level are written once and called.
    shared: dict[Any, tuple[int, int, bool]] | None = None


class Grammar:
    def __init__(self, budget: Budget, depth: int, frugal: bool) -> None:
        """Creates a grammar, whose recursive and free values may nest `depth` levels deep."""
        self.nfa = Nfa(budget)
        self.encoder, self.splitter = Encoder(self.nfa), Splitter(budget, frugal)
        self._budget, self._depth, self._frugal = budget, depth, frugal
        self.needs_guard = self.is_nested = False
        self.tested: dict[str, None] = {}  # keywords left to the guard, with their places
        self.impossible = ""  # where a schema was last found to allow nothing
        self.latest = ""  # the place of the schema that is being written

    def value(
        self, nodes: Sequence[Node], start: int, end: int, nesting: _Nesting | None = None
    ) -> bool:
        """Writes the values that satisfy all these schemas."""
        nesting, cases = nesting or _Nesting(), self.splitter.cases(*nodes)
        self.latest = nodes[-1].place if nodes else self.latest
        if not cases:
            self.impossible = f"the keywords at {self.latest} contradict each other"
        if not any(case.is_recursive or not case.nodes for case in cases):
            return self._cases(cases, start, end, nesting)
        self.is_nested, nesting = True, replace(nesting, repeats=nesting.repeats + 1)
        if nesting.shared is None:
            return self._cases(cases, start, end, replace(nesting, shared={}))

        nfa, key = self.nfa, (*cases, nesting.level, nesting.repeats)
        self.needs_guard |= key in nesting.shared
        if key not in nesting.shared:
            first, last = nfa.node(), nfa.node()
            nesting.shared[key] = first, last, self._cases(cases, first, last, nesting)
        first, last, is_possible = nesting.shared[key]
        nfa.jump(nfa.after(start, guard.push(end)), first)
        nfa.jump(nfa.after(last, guard.pop(only=end)), end)
        return is_possible

    def _cases(self, cases: list[Case], start: int, end: int, nesting: _Nesting) -> bool:
        nfa, is_possible = self.nfa, False
        for case in cases:
            if case.listed is not None:
                for value in case.listed:
                    nfa.jump(self._literal(value, start), end)
                is_possible |= self._noted(bool(case.listed), case, "enum", "const")
                continue
            first, last = self._tested(case, start, end)
            for kind in sorted(case.types - ({"integer"} if "number" in case.types else set())):
                is_possible |= self._of_type(kind, case, first, last, nesting)
        return is_possible

    def _of_type(self, kind: str, case: Case, start: int, end: int, nesting: _Nesting) -> bool:
        if kind in _CONSTANTS:
            for text in _CONSTANTS[kind]:
                self.nfa.jump(self.nfa.chain(start, text), end)
            return True
        if kind == "string":
            return self._string(case, ANY_TEXT, start, end)
        if kind in ("integer", "number"):
            return self._number(case, kind == "integer", start, end)
        if nesting.repeats > self._depth + 1:
            self.impossible = f"the value at {self.latest} must always hold another of its kind"
            return False
        inside = replace(nesting, level=nesting.level + 1)
        return (self._array if kind == "array" else self._object)(case, start, end, inside)

    def _noted(self, is_possible: bool, case: Case, *keywords: str) -> bool:
        if not is_possible and (nodes := [n for k in keywords for n in case.having(k)]):
            names = " and ".join(filter(case.having, keywords))
            self.impossible = f"{names} at {nodes[0].place} cannot be met"
        return is_possible

    def _tested(self, case: Case, start: int, end: int, *keywords: str) -> tuple[int, int]:
        """Adds nodes between which a value must pass the case's tests, or those keywords'."""
        tests = [(node, True) for keyword in keywords for node in case.having(keyword)]
        own = Case(tests=tuple(dict.fromkeys(tests))) if keywords else case
        if not own.tests:
            return start, end
        names = [*filter(case.having, keywords)] or ["not, oneOf, if or dependencies"]
        self.tested[f"{' and '.join(names)} at {own.tests[0][0].place}"] = None
        nfa, last, self.needs_guard = self.nfa, self.nfa.node(), True
        nfa.jump(nfa.after(nfa.after(last, guard.require(own.passes)), guard.unmark), end)
        return nfa.after(start, guard.mark), last

    def _spaced(self, node: int, pattern: str) -> int:
        """Writes punctuation in which each space is optional, and returns the node after it."""
        for symbol in pattern.encode():
            after = self.nfa.chain(node, [symbol])
            if symbol == ord(" "):
                self.nfa.jump(node, after)
            node = after
        return node

    def _literal(self, value: Any, node: int) -> int:
        nfa, written = self.nfa, json.dumps(value)
        if isinstance(value, str) and "\\" in written:
            edges = [[(code, code, i + 1)] for i, code in enumerate(map(ord, value))]
            text = Dfa([*edges, []], [False] * len(value) + [True])
            return nfa.chain(self.encoder.write(text, nfa.chain(node, b'"'), in_json=True), b'"')
        if not isinstance(value, dict | list):
            return nfa.chain(node, written.encode())
        node = self._spaced(node, f"{written[0]} ")
        for i, item in enumerate(value):
            node = self._literal(item, self._spaced(node, ", ") if i else node)
            if isinstance(value, dict):
                node = self._literal(value[item], self._spaced(node, ": "))
        return self._spaced(node, f" {written[-1]}")

    def _number(self, case: Case, whole: bool, start: int, end: int) -> bool:
        found, needs_test = numbers([node.keywords for node in case.nodes], whole, self._budget)
        if needs_test:
            start, end = self._tested(case, start, end, "multipleOf")
        for sign, digits in found:
            self.nfa.jump(self.encoder.write(digits, self.nfa.chain(start, sign)), end)
        bounds = "minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum", "multipleOf"
        return self._noted(bool(found), case, *bounds)

    def _string(self, case: Case, texts: Dfa, start: int, end: int) -> bool:
        nfa, budget, (least, most) = self.nfa, self._budget, case.counts("Length")
        named = case.values_of("format")
        for longest in filter(None, map(formats.LONGEST.get, named)):
            most = longest if most is None else min(most, longest)
        if formats.TESTED.intersection(named):
            start, end = self._tested(case, start, end, "format")
        limits = [formats.automaton(name) for name in named if name in formats.FORMATS]
        for node in case.having("pattern"):
            limits.append(node.document.pattern(node, "pattern", node.keywords["pattern"]))
        for limit in limits:
            texts = limit if texts is ANY_TEXT else texts.intersection(limit, budget)

        if most is not None and texts.is_never_longer_than(most):
            most = None
        counted = most if most is not None and most <= max(_COUNTED_CHARACTERS, least) else None
        if least or counted is not None:
            if least > MOST_NODES:
                raise TextTooLargeError
            texts = texts.intersection(Dfa.of_lengths(least, counted, budget), budget)
        opened = nfa.chain(start, b'"')
        if most == counted:
            written = self.encoder.write(texts, opened, in_json=True)
        else:
            assert most is not None
            opened, self.needs_guard = nfa.after(opened, guard.push(0)), True
            written = self.encoder.write(texts, opened, True, guard.count_up_to(most))
            written = nfa.after(written, guard.pop())
        nfa.jump(nfa.chain(written, b'"'), end)
        return self._noted(not texts.is_empty, case, "pattern", "format", "minLength", "maxLength")

    def _array(self, case: Case, start: int, end: int, nesting: _Nesting) -> bool:
        nfa, (least, most) = self.nfa, case.counts("Items")
        wanted = [node for node in case.having("contains") if node.keywords.get("minContains", 1)]
        needed = int(wanted[0].keywords.get("minContains", 1)) if wanted else 0
        untold = ["contains"] * (len(wanted) > 1) + ["maxContains", "unevaluatedItems"]
        start, end = self._tested(case, start, end, *untold)
        unique = [
            n.derived({"uniqueItems": True}) for n in case.nodes if n.keywords.get("uniqueItems")
        ]
        if unique:
            self.tested[f"uniqueItems at {unique[0].place}"], self.needs_guard = None, True
            start, last = nfa.after(start, guard.mark), nfa.node()
            nfa.jump(nfa.after(last, guard.unmark), end)
            end = last
        opened, closing = self._spaced(nfa.after(start, guard.push(0)), "[ "), nfa.node()
        nfa.jump(nfa.after(self._spaced(closing, " ]"), guard.pop()), end)
        if is_possible := not least and not needed:
            nfa.jump(opened, closing)

        # Items from this index on are all alike, and share their nodes.
        alike = max(least - 1, *(len(_item_schemas(node)[0]) for node in case.nodes), 0)
        before, pending = {(0, 0): nfa.after(opened)}, [(0, 0)]  # by index, and items contained
        for index, contained in pending if most != 0 else ():
            nodes, size = [*_items_at(case, index)], len(nfa.edges)
            first = nfa.after(before[index, contained], most and guard.count_up_to(most))
            for count in range(contained, min(contained + 1, needed) + 1):
                own = [*nodes, *wanted[0].children("contains")] if count > contained else nodes
                if not self.value(own, first, last := nfa.node(), nesting):
                    continue
                if unique:
                    last = nfa.after(last, guard.require(unique[0].accepts, b"]"))
                if index + 1 >= least and count == needed:
                    nfa.jump(last, closing)
                    is_possible = True
                if most and not index and (len(nfa.edges) - size) * most <= _COUNTED_NODES:
                    alike = alike if nesting.repeats or self._frugal else most
                if index + 1 != most:
                    self.needs_guard |= most is not None and index >= alike
                    if (following := (min(index + 1, alike), count)) not in before:
                        before[following] = nfa.node()
                        pending.append(following)
                    nfa.jump(self._spaced(last, ", "), before[following])
        return self._noted(is_possible, case, "minItems", "maxItems", "contains")

    def _object(self, case: Case, start: int, end: int, nesting: _Nesting) -> bool:
        nfa, (least, most) = self.nfa, case.counts("Properties")
        untold = ["minProperties"] * (least > max(len(case.required), 1))
        start, end = self._tested(case, start, end, *untold, "unevaluatedProperties")
        counting = None if most is None else guard.count_up_to(most)
        self.needs_guard |= most is not None
        naming = [node.child("propertyNames") for node in case.having("propertyNames")]

        # Where the next property may begin: with none before it, and after one.
        empty, filled = self._spaced(nfa.after(start, guard.push(0)), "{"), nfa.node()
        may_be_empty, may_be_filled = True, False

        def next_name() -> int:
            nfa.jump(self._spaced(filled, " ,"), node := nfa.after(empty))
            return self._spaced(nfa.after(node, counting), " ")

        for name in case.names:
            after, is_required = nfa.node(), name in case.required
            named = self._spaced(self._literal(name, next_name()), " : ")
            is_possible = all(node.accepts(name) for node in naming)
            is_possible = is_possible and self.value(case.member(name), named, after, nesting)
            if is_required and not is_possible:
                return False
            if is_required:
                empty, may_be_empty = nfa.node(), False
            else:
                empty = nfa.after(empty)
                nfa.jump(filled, after)
            filled, may_be_filled = after, may_be_filled or is_possible

        filled = nfa.after(filled)
        for names, nodes in self._other_members(case):
            first, named = next_name(), nfa.node()
            if self._name(naming, names, first, named):
                may_be_filled |= self.value(nodes, self._spaced(named, " : "), filled, nesting)
        closing = nfa.after(filled)
        if not least:
            nfa.jump(empty, closing)
        nfa.jump(nfa.after(self._spaced(closing, " }"), guard.pop()), end)
        is_possible = may_be_filled or (may_be_empty and not least)
        fits = most is None or most >= max(least, len(case.required))
        return self._noted(is_possible and fits, case, "minProperties", "maxProperties")

    def _name(self, naming: list[Node], names: Dfa, start: int, end: int) -> bool:
        is_possible = False
        for case in self.splitter.cases(*naming):
            if case.listed is not None:
                texts = Dfa.of_texts((v for v in case.listed if isinstance(v, str)), self._budget)
                own = names.intersection(texts, self._budget)
                is_possible |= self._string(Case(), own, start, end)
            elif "string" in case.types:
                is_possible |= self._string(case, names, *self._tested(case, start, end))
        return is_possible

    def _other_members(self, case: Case) -> Iterator[tuple[Dfa, list[Node]]]:
        """Yields the undeclared names, in groups whose values have the same schemas."""
        budget = self._budget
        patterns = [(n, p) for n in case.nodes for p in n.keywords.get("patternProperties", ())]
        if not patterns and not case.takes_other_names:
            return
        others = Dfa.of_texts(case.names, budget).complement(budget)
        groups: list[tuple[Dfa, list[tuple[Node, str]]]] = [(others, [])]
        for node, written in patterns:
            inside = node.document.pattern(node, "patternProperties", written)
            outside = node.document.pattern(node, "patternProperties", written, "either")
            sides = [(inside, [(node, written)]), (outside.complement(budget), [])]
            groups = [
                (both, matched + more)
                for names, matched in groups
                for side, more in sides
                if not (both := names.intersection(side, budget)).is_empty
            ]
        for names, matched in groups:
            nodes = [node.child("patternProperties", written) for node, written in matched]
            for node in case.nodes:
                if all(node is not owner for owner, _ in matched):
                    nodes += node.children("additionalProperties")
            if matched or case.takes_other_names:
                yield names, nodes


def _item_schemas(node: Node) -> tuple[list[Node], list[Node]]:
    """Returns a schema for each of the first items, and any for the rest."""
    if isinstance(node.keywords.get("items"), list):  # before draft 2020-12
        return [*node.children("items")], [*node.children("additionalItems")]
    return [*node.children("prefixItems")], [*node.children("items")]


def _items_at(case: Case, index: int) -> Iterator[Node]:
    for node in case.nodes:
        first, rest = _item_schemas(node)
        yield from first[index : index + 1] or rest
