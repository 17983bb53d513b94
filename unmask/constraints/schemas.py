"""A JSON schema, checked, with its references resolved."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import jsonschema
import referencing
import referencing.exceptions
import referencing.jsonschema

from unmask.constraints import formats, regexes
from unmask.constraints.automata import Budget, Dfa, reachable
from unmask.constraints.keywords import review_keywords, standardise
from unmask.constraints.validation import format_checker, is_valid, validator_class
from unmask.errors import SettingsError

_DRAFTS = jsonschema.Draft202012Validator, jsonschema.Draft7Validator, jsonschema.Draft4Validator
_IN_EVERY_DRAFT = {"const", "exclusiveMinimum", "exclusiveMaximum"}
_COMPANIONS = {"then": "if", "else": "if"} | dict.fromkeys(
    ("minContains", "maxContains"), "dependentRequired"
)
REFUSED = "$dynamicRef", "$recursiveRef", "extends", "disallow", "divisibleBy"
# Keywords that hold schemas: for the same value, and for the values inside it.
_BESIDE = "allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependencies", "dependentSchemas"
_INSIDE = (
    *("properties", "patternProperties", "additionalProperties", "unevaluatedProperties"),
    *("propertyNames", "items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
)
_BY_NAME = "properties", "patternProperties", "dependencies", "dependentSchemas"
_UNEVALUATED, _MOST_VISITS = {"unevaluatedProperties", "unevaluatedItems"}, 1000


@dataclass(frozen=True, eq=False)
class Node:
    """One schema in a document."""

    document: "Schema"
    schema: Any
    place: str  # a JSON pointer
    resolver: Any
    is_derived: bool = False  # we wrote it, to say a part of what another one says

    @cached_property
    def keywords(self) -> dict[str, Any]:
        """Those that have a meaning in the document's draft."""
        document, own = self.document, {} if isinstance(self.schema, bool) else self.schema
        if "$ref" in own and document.refs_stand_alone:
            return {"$ref": own["$ref"]}
        return {name: value for name, value in own.items() if name in document.known}

    def child(self, *path: str | int) -> "Node":
        schema, place = self.schema, self.place
        for step in path:
            schema, place = schema[step], f"{place}/{step}"
        return self.document.node(schema, place, self.resolver)

    def children(self, *keywords: str) -> Iterator["Node"]:
        for keyword in filter(self.keywords.__contains__, keywords):
            value = self.keywords[keyword]
            if keyword in _BY_NAME:
                yield from (self.child(keyword, n) for n in value if not isinstance(value[n], list))
            elif isinstance(value, list):
                yield from (self.child(keyword, i) for i in range(len(value)))
            else:
                yield self.child(keyword)

    @cached_property
    def referred(self) -> list["Node"]:
        """What its `$ref` names, if it has one."""
        if "$ref" not in self.keywords:
            return []
        reference = self.keywords["$ref"]
        try:
            found = self.resolver.lookup(reference)
        except (referencing.exceptions.Unresolvable, ValueError, TypeError, AttributeError):
            is_local = str(reference).startswith("#")
            cause = (
                "is not in the schema" if is_local else "is another document: none is ever fetched"
            )
            raise self.refusal("$ref", f"names {reference!r:.80}, which {cause}") from None
        self.document.check_target(found.contents, reference)
        return [self.document.node(found.contents, reference, found.resolver, entered=True)]

    def derived(self, schema: dict[str, Any]) -> "Node":
        return Node(self.document, schema, self.place, self.resolver, is_derived=True)

    def accepts(self, value: Any, unsure: bool = False) -> bool:
        """Validates a value. `unsure` is the answer where the validator cannot give one."""
        try:
            return is_valid(self.document.validator, value, self.schema, self.resolver)
        except (ArithmeticError, ValueError, RecursionError, regexes.RegexError):
            return unsure

    def accepted(self, values: list[Any], unsure: bool = False) -> list[Any]:
        """Keeps the valid values, and counts the work toward the compilation's limits."""
        self.document.budget.spend(len(values) * (20 + len(json.dumps(self.schema)) // 20))
        return [value for value in values if self.accepts(value, unsure)]

    def refusal(self, keyword: str, cause: str) -> SettingsError:
        return SettingsError(f"{self.document.title}: {keyword} at {self.place:.200} {cause}.")


class Schema:
    def __init__(self, schema: Any, title: str, budget: Budget) -> None:
        """Checks `schema`, and takes it over. `title` names it in errors."""
        self.title, self.budget, self.notices = title, budget, list[str]()
        self._nodes: dict[int, Node] = {}
        self._patterns: dict[tuple[str, str], Dfa] = {}
        self._draft = draft = self._draft_of(schema)
        self._specification = referencing.jsonschema.specification_with(
            draft.ID_OF(draft.META_SCHEMA)
        )
        self.refs_stand_alone = "dependentRequired" not in draft.VALIDATORS
        self.known = {*validator_class(draft).VALIDATORS, *_IN_EVERY_DRAFT}
        self.known |= {name for name, other in _COMPANIONS.items() if other in self.known}

        resource = self._specification.create_resource(schema)
        try:
            resolver = referencing.Registry[Any]().resolver_with_root(resource)
            self.root = self.node(schema, "#", resolver, entered=True)
            used = reachable([self.root], self._checked_links)
        except SettingsError:
            raise
        except ValueError as error:
            raise SettingsError(f"{title} has an $id that is not a URI: {error}.") from None
        self.validator = validator_class(draft)(
            schema, registry=referencing.Registry(), format_checker=format_checker()
        )
        self.notices = sorted({*self.notices})
        targets = sorted({t for node in used for t in node.referred}, key=lambda node: node.place)
        self.recursive = {target for target in targets if self._leads_back(target, _INSIDE)}
        for target in filter(self.recursive.__contains__, targets):
            if self._leads_back(target, ()):
                raise target.refusal("$ref", "leads back to itself without describing a value")
        self._check_unevaluated(used)

    def _check_unevaluated(self, used: set[Node]) -> None:
        """Refuses the uses of these keywords in which `jsonschema` could run without end."""

        @cache
        def visits(node: Node) -> int:
            below = sum(map(visits, [*node.referred, *node.children(*_BESIDE)]))
            return 1 + below * (2 if node.keywords.keys() & _UNEVALUATED else 1)

        has_patterns = any("patternProperties" in node.keywords for node in used)
        for node in sorted(used, key=lambda node: node.place):
            for keyword in sorted(node.keywords.keys() & _UNEVALUATED):
                if has_patterns and keyword == "unevaluatedProperties":
                    cause = "is not supported in a schema that has patternProperties"
                    raise node.refusal(keyword, cause)
                if visits(node) > _MOST_VISITS:
                    raise node.refusal(keyword, f"depends on over {_MOST_VISITS:,} other schemas")

    def node(self, schema: Any, place: str, resolver: Any, entered: bool = False) -> Node:
        """Returns a schema's node. With `entered`, the resolver already knows its `$id`."""
        if isinstance(schema, bool):
            return Node(self, schema, place, resolver)
        if id(schema) not in self._nodes:
            standardise(schema)
            if not entered:
                resolver = resolver.in_subresource(self._specification.create_resource(schema))
            self._nodes[id(schema)] = Node(self, schema, place, resolver)
        return self._nodes[id(schema)]

    def pattern(
        self, node: Node, keyword: str, written: str, engines: regexes.Engines = "both"
    ) -> Dfa:
        if (written, engines) not in self._patterns:
            try:
                found = regexes.containing(written, self.budget, engines)
            except regexes.RegexError as error:
                raise node.refusal(keyword, str(error)) from None
            self._patterns[written, engines] = found
        return self._patterns[written, engines]

    def check_target(self, schema: Any, reference: str) -> None:
        """Checks what a reference names, which the check of the whole may have passed over."""
        folder = "#/definitions" if self.refs_stand_alone else "#/$defs"
        if id(schema) not in self._nodes and reference.rpartition("/")[0] != folder:
            self.budget.spend(10 * len(json.dumps(schema)))
            if fault := _fault_in(schema, self._draft):
                raise self._invalid(fault, reference)

    def _draft_of(self, schema: Any) -> Any:
        """Picks the draft that the schema names, or else the newest in which it is valid."""
        named = schema.get("$schema") if isinstance(schema, dict) else None
        try:
            draft = jsonschema.validators.validator_for({"$schema": str(named)}, None)  # type: ignore[arg-type]
        except ValueError:
            raise SettingsError(f"{self.title}: $schema at # is not a URI.") from None
        draft = _DRAFTS[-1] if draft is jsonschema.Draft3Validator else draft
        faults = []
        for candidate in [draft] if draft else _DRAFTS:
            if (fault := _fault_in(schema, candidate)) is None:
                return candidate
            faults.append(fault)
        raise self._invalid(faults[0], "#")

    def _invalid(self, fault: Any, start: str) -> SettingsError:
        place = "/".join([start, *map(str, fault.absolute_path)])
        is_flag = place.endswith("/required") and isinstance(fault.instance, bool)
        cause = "required must be a list of names" if is_flag else fault.message
        return SettingsError(f"{self.title} is not valid at {place:.200}: {cause:.200}.")

    def _checked_links(self, node: Node) -> list[Node]:
        if isinstance(node.schema, bool):
            return []
        node.schema.pop("$schema", None)  # it would make `jsonschema` leave our validator
        for keyword in filter(node.schema.__contains__, REFUSED):
            raise node.refusal(keyword, "is not supported")
        notices, mistake = review_keywords(node.schema, node.keywords, node is self.root)
        if mistake:
            raise node.refusal(*mistake)
        self.notices += [f"{self.title}: {notice}" for notice in notices]
        name = node.keywords.get("format")
        if name is not None and name not in {*formats.FORMATS, *formats.TESTED}:
            self.notices.append(
                f"{self.title}: the format {name!r:.60} is unknown, so it is not enforced."
            )
        if "pattern" in node.keywords:
            self.pattern(node, "pattern", node.keywords["pattern"])
        for written in node.keywords.get("patternProperties", ()):
            self.pattern(node, "patternProperties", written)
        return [*node.referred, *node.children(*_BESIDE, *_INSIDE)]

    def _leads_back(self, start: Node, through: tuple[str, ...]) -> bool:
        def links(node: Node) -> list[Node]:
            self.budget.spend(10)
            return [*node.referred, *node.children(*_BESIDE, *through)]

        return start in reachable(links(start), links)


def _fault_in(schema: Any, draft: Any) -> Any:
    try:
        draft.check_schema(schema, format_checker=None)
    except jsonschema.SchemaError as fault:
        return fault
    return None
