"""The `jsonschema` package, set up so that no schema can make it fetch or hang."""

import itertools
from collections.abc import Iterator
from contextvars import ContextVar
from functools import cache
from typing import Any

import jsonschema
import regex

from unmask.constraints import formats
from unmask.constraints.regexes import in_pythons_syntax

_MOST_REFERENCES = 20_000  # followed for one value; a few shared ones can make billions
_followed: ContextVar[Iterator[int]] = ContextVar("followed")


def is_valid(validator: Any, value: Any, schema: Any, resolver: Any) -> bool:
    """Raises TimeoutError where that would take too long to tell."""
    _followed.set(itertools.count())
    return next(validator.descend(value, schema, resolver=resolver), None) is None


def holds_a_match(pattern: str, text: str) -> bool:
    """Raises TimeoutError where the pattern backtracks without end."""
    return bool(regex.search(in_pythons_syntax(pattern), text, timeout=1))


@cache
def validator_class(draft: Any) -> Any:
    def reference(*arguments: Any) -> Iterator[Exception]:
        if next(_followed.get()) > _MOST_REFERENCES:
            raise TimeoutError
        return draft.VALIDATORS["$ref"](*arguments)

    own = {
        "$ref": reference,
        "dependencies": jsonschema.Draft7Validator.VALIDATORS["dependencies"],  # in every draft
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
    }
    return jsonschema.validators.extend(draft, own)


@cache
def format_checker() -> jsonschema.FormatChecker:
    """A format whose optional package is not installed is checked by our own automaton."""
    checker = jsonschema.FormatChecker(())
    for name in formats.FORMATS:

        def conforms(value: object, name: str = name) -> bool:
            return not isinstance(value, str) or formats.automaton(name).accepts(map(ord, value))

        checker.checks(name)(conforms)
    checker.checkers.update(jsonschema.Draft202012Validator.FORMAT_CHECKER.checkers)
    return checker


def _pattern(validator: Any, pattern: str, value: Any, schema: Any) -> Iterator[Exception]:
    if isinstance(value, str) and not holds_a_match(pattern, value):
        yield jsonschema.ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, own: Any, value: Any, schema: Any) -> Iterator[Exception]:
    for name in value if isinstance(value, dict) else ():
        for pattern, member in own.items():
            if holds_a_match(pattern, name):
                yield from validator.descend(value[name], member, path=name)


def _additional_properties(
    validator: Any, own: Any, value: Any, schema: Any
) -> Iterator[Exception]:
    declared, patterns = schema.get("properties", {}), schema.get("patternProperties", {})
    for name in value if isinstance(value, dict) else ():
        if name not in declared and not any(holds_a_match(one, name) for one in patterns):
            yield from validator.descend(value[name], own, path=name)
