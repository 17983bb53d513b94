"""The `jsonschema` package, set up so that no schema can make it fetch or hang."""

from collections.abc import Iterator
from contextvars import ContextVar
from functools import cache
from typing import Any

import jsonschema

from unmask.constraints import formats
from unmask.constraints.regexes import holds_a_match

# Within one validation: (id of a `$ref`'s schema, id of a value) -> the value, and its validity.
_followed: ContextVar[dict[tuple[int, int], tuple[Any, bool]]] = ContextVar("followed")


def is_valid(validator: Any, value: Any, schema: Any, resolver: Any) -> bool:
    _followed.set({})
    return next(validator.descend(value, schema, resolver=resolver), None) is None


@cache
def validator_class(draft: Any) -> Any:
    def reference(validator: Any, target: str, value: Any, schema: Any) -> Iterator[Exception]:
        """Follows it once for a value, since a few shared references can make billions of paths."""
        followed, key = _followed.get(), (id(schema), id(value))
        if key not in followed:
            errors = draft.VALIDATORS["$ref"](validator, target, value, schema)
            followed[key] = value, next(errors, None) is None
        if not followed[key][1]:
            yield jsonschema.ValidationError(f"The value does not satisfy {target}")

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
    """Checks formats with `jsonschema`, or with our automata where it lacks a package."""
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
