"""Splits a schema into cases: lists of plain schemas that all hold, with no choice left in them.

What cannot be said that way is left in a case as a test, for the guard.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

from unmask.constraints.automata import Budget
from unmask.constraints.keywords import ABOUT
from unmask.constraints.regexes import holds_a_match
from unmask.constraints.schemas import Node

_MOST_CASES = 48  # that one choice may split a case into, before it becomes a test instead
_ALL_TYPES = frozenset(["null", "boolean", "integer", "number", "string", "array", "object"])
_COMBINING = {"$ref", "allOf", "anyOf", "oneOf", "not", "if", "then", "else"}
_CHOOSING = ["anyOf", "oneOf", "if"]
_DEPENDING = "dependencies", "dependentRequired", "dependentSchemas"


def _types(named: str | list[str]) -> frozenset[str]:
    own = frozenset([named] if isinstance(named, str) else named)
    return own | {"integer"} if "number" in own else own


@dataclass(frozen=True)
class Case:
    nodes: tuple[Node, ...] = ()
    tests: tuple[tuple[Node, bool], ...] = ()  # a schema, and whether it must accept the value
    is_recursive: bool = False

    def having(self, keyword: str) -> list[Node]:
        return [node for node in self.nodes if keyword in node.keywords]

    def values_of(self, keyword: str) -> list[Any]:
        return [node.keywords[keyword] for node in self.having(keyword)]

    def counts(self, of: str) -> tuple[int, int | None]:
        """Returns the bounds from `minItems` and `maxItems`, for "Items"."""
        most = min(self.values_of(f"max{of}"), default=None)
        return int(max(self.values_of(f"min{of}"), default=0)), most if most is None else int(most)

    @cached_property
    def named_types(self) -> frozenset[str]:
        return _ALL_TYPES.intersection(*map(_types, self.values_of("type")))

    @cached_property
    def types(self) -> frozenset[str]:
        found = self.named_types
        given = {name for node in self.nodes if not node.is_derived for name in node.keywords}
        # A schema that names no type is taken to mean the one that its keywords are about.
        meant = [name for name, keywords in ABOUT.items() if keywords & given]
        if given & {"type", "enum", "const"}:
            return found
        return found & _types(meant or ["string"]) if meant or "format" in given else found

    @cached_property
    def required(self) -> list[str]:
        return [*dict.fromkeys(name for names in self.values_of("required") for name in names)]

    @cached_property
    def names(self) -> list[str]:
        """Of the declared properties, in the schema's order."""
        listed = [name for names in self.values_of("properties") for name in names]
        return [*dict.fromkeys(listed + self.required)]

    @cached_property
    def takes_other_names(self) -> bool:
        """Where properties are declared, others are written only if the schema asks for them."""
        others = self.values_of("additionalProperties") + self.values_of("unevaluatedProperties")
        if others:
            return all(one is not False for one in others)
        own = [node.keywords for node in self.nodes if not node.is_derived]
        return not any(one.get("properties") or one.get("patternProperties") for one in own)

    def member(self, name: str) -> list[Node]:
        """Returns the schemas of a property's value."""
        found: list[Node] = []
        for node in self.nodes:
            own = (
                [node.child("properties", name)]
                if name in node.keywords.get("properties", ())
                else []
            )
            for pattern in node.keywords.get("patternProperties", ()):
                if holds_a_match(pattern, name):
                    own.append(node.child("patternProperties", pattern))
            found += own or node.children("additionalProperties")
        return found

    def forbids(self, name: str) -> bool:
        return any(node.schema is False for node in self.member(name))

    @cached_property
    def listed(self) -> list[Any] | None:
        """The valid values, if `const` or `enum` lists them."""
        sources = [(node, "const") for node in self.having("const")]
        sources += [(node, "enum") for node in self.having("enum")]
        if not sources:
            return None
        source, keyword = sources[0]
        values = source.keywords["enum"] if keyword == "enum" else [source.keywords["const"]]
        others = [node for node in self.nodes if node is not source]
        others.append(source.derived({k: v for k, v in source.schema.items() if k != keyword}))
        for node in others:
            values = node.accepted(values)
        return [*filter(self.passes, values)]

    def passes(self, value: Any) -> bool:
        return all(node.accepts(value, unsure=not wanted) == wanted for node, wanted in self.tests)


@dataclass(frozen=True)
class _Pending:
    """A case, and what is still to be worked into it, in this order."""

    case: Case
    nodes: tuple[Node, ...] = ()
    choices: tuple[tuple[Node, str, str], ...] = ()  # a keyword, and a dependency's name
    denials: tuple[Node, ...] = ()
    seen: frozenset[Node] = frozenset()

    def adding(self, *nodes: Node, denying: Sequence[Node] = ()) -> "_Pending":
        return replace(self, nodes=self.nodes + nodes, denials=(*self.denials, *denying))

    def testing(self, node: Node, wanted: bool) -> "_Pending":
        return replace(self, case=replace(self.case, tests=(*self.case.tests, (node, wanted))))


class Splitter:
    def __init__(self, budget: Budget, frugal: bool) -> None:
        """Creates a splitter. A `frugal` one leaves all that it can to tests, for fewer cases."""
        self._budget, self._frugal, self.has_split = budget, frugal, False
        # Remembered, so that a schema that recurs is made of the very same nodes each time.
        self.cases = cache(self._cases)
        self._absent, self._present = cache(_absent), cache(_present)
        self._typed, self._opposites = cache(_typed), cache(_opposites)

    def _cases(self, *nodes: Node) -> list[Case]:
        """Splits into cases, so that a value satisfies all the nodes if it satisfies one case."""
        found, pending = dict[Case, None](), [_Pending(Case(), nodes)]
        while pending:
            one = pending.pop()
            self._budget.spend(40 + 4 * len(one.case.nodes))
            self.has_split |= bool(found)
            is_crowded = self._frugal or len(found) + len(pending) > _MOST_CASES
            if one.nodes:
                pending += self._gathered(one)
            elif self._is_impossible(one.case):
                continue
            elif one.choices:
                pending += reversed([*self._chosen(one, is_crowded)])
            elif one.denials:
                pending += reversed([*self._denied(one, is_crowded)])
            else:
                found[one.case] = None
        return [*found]

    def _gathered(self, one: _Pending) -> Iterator[_Pending]:
        (node, *rest), case = one.nodes, one.case
        if node.schema is False:
            return
        if node in one.seen:
            yield replace(one, nodes=tuple(rest))
            return
        own = node.keywords
        if own.keys() - _COMBINING:
            case = replace(case, nodes=(*case.nodes, node))
        choices = [(node, keyword, "") for keyword in _CHOOSING if keyword in own]
        choices += [
            (node, keyword, name) for keyword in _DEPENDING for name in own.get(keyword, ())
        ]
        self._budget.spend(30 * len(own.get("required", ())))
        yield _Pending(
            replace(case, is_recursive=case.is_recursive or node in node.document.recursive),
            (*node.referred, *node.children("allOf"), *rest),
            (*one.choices, *choices),
            (*one.denials, *node.children("not")),
            one.seen | {node},
        )

    def _is_impossible(self, case: Case) -> bool:
        is_contradictory = case.types == {"object"} and any(map(case.forbids, case.required))
        return not case.types or is_contradictory

    def _chosen(self, one: _Pending, is_crowded: bool) -> Iterator[_Pending]:
        (node, keyword, name), rest = one.choices[0], replace(one, choices=one.choices[1:])
        if keyword in ("anyOf", "oneOf") and not (is_crowded and one.case.having("properties")):
            branches = [*node.children(keyword)]
            # Cases that overlap cost a state for each set of them, so these are kept apart too.
            are_simple = all(branch.keywords.keys() == {"required"} for branch in branches)
            may_clash = keyword == "oneOf" and not _are_distinct_constants(branches)
            for i, branch in enumerate(branches):
                others = branches[:i] if are_simple or may_clash else []
                others += branches[i + 1 :] if may_clash else []
                self._budget.spend(len(others) // 8)
                yield rest.adding(branch, denying=others)
        elif is_crowded:
            yield rest.testing(node, True)
        elif keyword == "if":
            yield rest.adding(*node.children("if", "then"))
            yield rest.adding(*node.children("else"), denying=[node.child("if")])
        else:
            yield rest.adding(self._absent(node, name))
            is_list = isinstance(needed := node.keywords[keyword][name], list)
            present = self._present(node, name, *(needed if is_list else ()))
            yield rest.adding(present, *(() if is_list else [node.child(keyword, name)]))

    def _denied(self, one: _Pending, is_crowded: bool) -> Iterator[_Pending]:
        node, case, rest = one.denials[0], one.case, replace(one, denials=one.denials[1:])
        if case.types != case.named_types:  # what follows relies on them, so they must stay
            yield one.adding(self._typed(node, case.types))
            return
        if self._excludes(case, node):
            yield rest
            return
        needed = [name for part in self._parts(node) for name in part.keywords.get("required", ())]
        unwritten = [name for name in needed if name not in case.names]
        if case.types == {"object"} and unwritten and not case.takes_other_names:
            yield rest.adding(self._absent(node, unwritten[0]))
        elif is_crowded or (opposites := self._opposites(node)) is None:
            yield rest.testing(node, False)
        else:
            yield from map(rest.adding, opposites)

    def _parts(self, node: Node) -> Iterator[Node]:
        """Yields the schema, and those that hold whenever it does."""
        self._budget.spend(10)
        yield node
        for other in (*node.referred, *node.children("allOf")):
            yield from self._parts(other)

    def _excludes(self, case: Case, denied: Node, depth: int = 2) -> bool:
        """Tells whether it is evident that no value of the case can satisfy that schema."""
        if case.listed is not None:
            return not denied.accepted(case.listed, unsure=True)
        other = Case(tuple(self._parts(denied)))
        common = case.named_types & other.named_types
        if not common or any(node.schema is False for node in other.nodes):
            return True
        if common != {"object"} or not depth:
            return False
        return any(map(case.forbids, other.required)) or any(
            all(self._excludes(own, theirs, depth - 1) for own in self.cases(*case.member(name)))
            for name in dict.fromkeys(case.required + other.required)
            if name in case.names
            for theirs in other.member(name)
            if theirs.schema is False or _is_plain(theirs)
        )


def _are_distinct_constants(branches: list[Node]) -> bool:
    """Recognises a common way to give each of many values a title."""
    knows_const = "const" in branches[0].document.validator.VALIDATORS
    lists = [
        one.keywords.get("enum", [one.keywords.get("const") if knows_const else None])
        for one in branches
    ]
    values = [value for own in lists for value in own]
    return all(type(value) in (str, int) for value in values) and len({*values}) == len(values)


def _is_plain(node: Node) -> bool:
    """Recognises a schema such as the tag that tells the branches of a `oneOf` apart."""
    return not node.keywords.keys() & {"properties", "items"}


def _typed(node: Node, types: frozenset[str]) -> Node:
    return node.derived({"type": sorted(types)})


def _absent(node: Node, name: str) -> Node:
    return node.derived({"properties": {name: False}})


def _present(node: Node, *names: str) -> Node:
    return node.derived({"type": "object", "required": [*names]})


def _opposites(node: Node) -> list[Node] | None:
    """Negates a schema, as a choice of schemas. Returns None if we cannot write them."""
    found: list[Any] = []
    for keyword, value in node.keywords.items():
        if keyword == "required":
            found += [{"type": "object", "properties": {name: False}} for name in value]
        elif keyword == "properties":
            for name, member in value.items():
                members = {name: {"not": member}}
                found.append({"type": "object", "required": [name], "properties": members})
        elif keyword == "type" and _types(value) & {"integer", "number"} != {"integer"}:
            found.append({"type": sorted(_ALL_TYPES - _types(value))})
        elif keyword == "anyOf":
            found.append({"allOf": [{"not": branch} for branch in value]})
        elif keyword == "allOf":
            found += [{"not": branch} for branch in value]
        elif keyword == "not":
            found.append({"allOf": [value]})
        elif keyword == "$ref":
            found.append({"not": node.referred[0].schema})
        else:
            return None
    return [*map(node.derived, found)]
