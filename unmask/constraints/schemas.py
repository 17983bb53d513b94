"""JSON schemas: bringing one into the part that an automaton enforces, and checking an answer."""

import json
import math
from collections.abc import Iterator
from typing import Any

import jsonschema
import referencing
import regex

from unmask.errors import SettingsError, UnmaskError, first_line

Schema = dict[str, Any]

_MOST_LISTED = 1000  # whole numbers in a range
# What a schema leaves free is kept flat, since an automaton cannot count brackets.
_VALUE = {"type": ["string", "number", "boolean", "null"]}
_MEMBER = {"anyOf": [_VALUE, {"type": "array", "items": _VALUE}]}
_NOTES = {"$schema", "title", "description", "default", "examples"}


def enforceable(schema: Schema) -> Schema:
    """One that accepts no more, and leaves less to the check."""
    try:
        _validator_class(schema).check_schema(schema)
        _refuse_unsafe(schema)
        return _narrowed(schema)
    except jsonschema.SchemaError as error:
        raise SettingsError(
            f"json_schema is not valid at {error.json_path}: {error.message:.200}."
        ) from None
    except RecursionError:
        raise SettingsError("json_schema is nested too deeply.") from None


def _refuse_unsafe(node: Any) -> None:
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        if key in ("$ref", "$dynamicRef") and isinstance(value, str) and not value.startswith("#"):
            raise SettingsError(f"json_schema has the $ref {value!r:.60}; none is ever fetched.")
        if key == "patternProperties":
            raise SettingsError("json_schema has patternProperties, which is not supported.")
        if isinstance(value, dict | list):
            _refuse_unsafe(value)


def _narrowed(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return _VALUE if schema is True else schema
    if schema.keys() <= _NOTES:
        return _VALUE
    if not isinstance(schema.get("required", []), list):
        raise SettingsError("json_schema's required must be a list of names.")
    for keyword in ("oneOf", "anyOf"):
        if keyword in schema and "properties" in schema:  # outlines-core would read only these
            shared = {key: value for key, value in schema.items() if key != keyword}
            schema = {
                "anyOf": [_merged(shared, one, keyword == "oneOf") for one in schema[keyword]]
            }
            schema |= {key: shared[key] for key in ("$defs", "definitions") if key in shared}
    schema = dict(schema)
    if schema.get("required") and schema.get("type", "object") == "object":
        known = schema.get("properties", {})
        schema["properties"] = known | {
            k: {"type": "string"} for k in schema["required"] if k not in known
        }
    if schema.get("type") == "array" and "prefixItems" not in schema:
        schema.setdefault("items", True)
    is_free = schema.get("additionalProperties", True) in (True, {})
    if schema.get("type") == "object" and "properties" not in schema and is_free:
        schema["additionalProperties"] = _MEMBER
    if listed := _listed_range(schema):
        return {"enum": listed}
    for key, value in schema.items():
        if key == "items":
            schema[key] = _narrowed(value)
        elif key in ("anyOf", "oneOf", "allOf", "prefixItems"):
            schema[key] = [*map(_narrowed, value)]
        elif key in ("properties", "$defs", "definitions"):
            schema[key] = {name: _narrowed(one) for name, one in value.items()}
    return schema


def _merged(shared: Schema, branch: Any, exclusive: bool) -> Schema:
    """An exclusive branch gets no optional property, which could satisfy another branch too."""
    branch = branch if isinstance(branch, dict) else {}
    ours, theirs = shared["properties"], branch.get("properties", {})
    required = [*dict.fromkeys([*shared.get("required", []), *branch.get("required", [])])]
    properties = {
        name: {
            k: v
            for side in (ours, theirs)
            if isinstance(side.get(name), dict)
            for k, v in side[name].items()
        }
        for name in ours | theirs
        if name in required or not exclusive
    }
    for one in properties.values():
        if "const" in one:
            one["enum"] = [one["const"]]
    return shared | branch | {"properties": properties, "required": required}


def _listed_range(schema: Schema) -> list[int]:
    if schema.get("type") != "integer" or schema.keys() & {"enum", "const"}:
        return []
    least = max(schema.get("minimum", -math.inf), schema.get("exclusiveMinimum", -math.inf))
    most = min(schema.get("maximum", math.inf), schema.get("exclusiveMaximum", math.inf))
    if not most - least <= _MOST_LISTED:
        return []
    valid = jsonschema.Draft202012Validator(schema).is_valid
    return [*filter(valid, range(math.floor(least), math.ceil(most) + 1))]


def _validator_class(schema: Schema) -> Any:
    # Without $schema: the newest draft, and the older `dependencies` too.
    named = schema if isinstance(schema.get("$schema"), str) else {}
    base = jsonschema.validators.validator_for(named, jsonschema.Draft202012Validator)
    older = jsonschema.Draft7Validator.VALIDATORS["dependencies"]
    return jsonschema.validators.extend(base, {"dependencies": older, "pattern": _pattern})


def _pattern(validator: Any, pattern: str, value: Any, _: Any) -> Iterator[Exception]:
    """With a limit on backtracking."""
    if isinstance(value, str) and not regex.search(pattern, value, timeout=1):
        yield jsonschema.ValidationError(f"{value!r} does not match {pattern!r}")


def check(text: str, schema: Schema) -> None:
    validator = _validator_class(schema)(
        schema, registry=referencing.Registry(), format_checker=jsonschema.FormatChecker()
    )
    try:
        fault = jsonschema.exceptions.best_match(validator.iter_errors(json.loads(text)))
    except Exception as error:  # of JSON, of a reference, or of a pattern's time
        raise UnmaskError(
            f"The answer {text!r:.200} fails json_schema: {first_line(error)}."
        ) from error
    if fault:
        raise UnmaskError(
            f"json_schema's {fault.validator!r} at {fault.json_path} is checked but not enforced, "
            f"and the answer {text!r:.200} breaks it; try another seed, or leave that keyword out."
        )
