"""Finds the keywords of a schema that constrain nothing, and tells mistakes from extensions."""

import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from jsonschema import Draft7Validator, Draft202012Validator

from unmask.constraints.formats import FORMATS

_CONSTRAINING = {*Draft202012Validator.VALIDATORS, *Draft7Validator.VALIDATORS, "then", "else"}
_CONSTRAINING |= {"minContains", "maxContains"}
_DEFINING = {"$defs", "definitions"}
_ANNOTATIONS = _DEFINING | {
    *("$id", "id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$vocabulary", "$comment"),
    *("title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"),
    *("contentEncoding", "contentMediaType", "contentSchema"),
    *("nullable", "optional", "discriminator", "example", "externalDocs", "xml"),  # as in OpenAPI
    *("typeof", "instanceof"),  # as in Ajv, for values that JSON lacks
}
_TYPES = "string", "number", "integer", "boolean", "array", "object"
_OF_OTHER_TOOLS = {"min": "minimum", "max": "maximum", "regex": "pattern", "choices": "enum"}
_FORMATS_BY_LETTERS = {name.replace("-", ""): name for name in FORMATS} | {"url": "uri"}
# The keywords that concern only one type of value.
ABOUT = {
    "object": {"properties", "required", "additionalProperties", "patternProperties"},
    "array": {"items", "prefixItems", "minItems", "maxItems", "uniqueItems", "contains"},
    "string": {"pattern", "minLength", "maxLength"},
    "number": {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"},
}


def standardise(schema: dict[str, Any]) -> None:
    """Respells, in place, what can have only one meaning."""
    if isinstance(name := schema.get("format"), str):
        schema["format"] = _FORMATS_BY_LETTERS.get(re.sub(r"[-_ ]", "", name.lower()), name)
    for short in ("min", "max") if schema.get("type") in ("integer", "number") else ():
        if type(schema.get(short)) in (int, float) and f"{short}imum" not in schema:
            schema[f"{short}imum"] = schema.pop(short)


def review_keywords(
    schema: Mapping[str, Any], enforced: Mapping[str, Any], is_root: bool
) -> tuple[list[str], tuple[str, str] | None]:
    """Gives notices and, if the schema has a mistake, the keyword and what is wrong with it."""
    notices = [*_about_other_types(enforced)]
    for name, value in schema.items():
        # {"title": "string"} alone is meant as a property, just as {"city": "string"} is.
        is_annotation = name in _ANNOTATIONS and not (is_root and not enforced and value in _TYPES)
        if name in enforced or is_annotation or name.startswith(("x-", "_")):
            continue
        meant = name if _is_a_property(value) else _OF_OTHER_TOOLS.get(name, name)
        if name in _CONSTRAINING:
            cause = "has no meaning " + "beside $ref " * ("$ref" in enforced)
            cause, is_mistake = f"{cause}in the schema's draft", not enforced
        elif close := get_close_matches(meant, sorted(_CONSTRAINING - {*schema}), 1, 0.8):
            cause, is_mistake = f"is not a keyword; the nearest one is {close[0]}", True
        elif _is_a_property(value) and _lists_no_properties(enforced):
            example = f'{{"properties": {{"{name:.60}": {{"type": "string"}}}}}}'
            cause, is_mistake = f"is not a keyword; declare a property as in {example}", True
        else:
            close = get_close_matches(name, sorted(_CONSTRAINING | _ANNOTATIONS), 1)
            nearest = f" (the nearest one is {close[0]})" if close else ""
            cause, is_mistake = f"is not a keyword{nearest} and constrains nothing", not enforced
        if is_mistake:
            return [], (name[:60], cause)
        notices.append(f"{name:.60} {cause}.")
    if is_root and not enforced and (unused := sorted(_DEFINING & schema.keys())):
        return [], (unused[0], "constrains nothing unless a $ref names one of its schemas")
    return notices, None


def _about_other_types(enforced: Mapping[str, Any]) -> Iterator[str]:
    stated = enforced.get("type", _TYPES)
    allowed = {stated} if isinstance(stated, str) else {*stated}
    for kind in ABOUT.keys() - allowed - ({"number"} if "integer" in allowed else set()):
        for name in ABOUT[kind] & enforced.keys():
            yield f"{name} constrains nothing where the type is not {kind}."


def _is_a_property(value: Any) -> bool:
    return (value.get("type") if isinstance(value, dict) else value) in _TYPES


def _lists_no_properties(enforced: Mapping[str, Any]) -> bool:
    return enforced.get("type", "object") == "object" and not enforced.keys() - {"type", "required"}
