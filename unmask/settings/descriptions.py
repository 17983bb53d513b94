"""Settings as flags and controls show them, and as people type them."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from unmask.errors import SettingsError
from unmask.settings.parts import REGISTRY
from unmask.settings.schema import Settings

_ASSIGNMENT = re.compile(
    r"""([^\s,][^\s,=]*)(?:\s*(=)\s*(?:'((?:'"'"'|[^'])*)'|"([^"]*)"|(\S*?)(?=,[\w.-]+\s*=|,?\s|,?$)))?"""
)


@dataclass(frozen=True)
class Description:
    """What a flag or a control needs to know of a setting."""

    name: str
    kind: str  # integer, number, boolean, string, array or object
    about: str
    group: str
    needs: Mapping[str, list[object]]
    options: list[str | int]
    optional: bool
    least: float | None
    most: float | None

    def has_effect(self, values: Mapping[str, Any]) -> bool:
        return all(values.get(name) in allowed for name, allowed in self.needs.items())

    def parse(self, text: str) -> Any:
        """Reads a flag's or a text box's value. What is not of its kind is left as it is."""
        if self.kind == "array":
            opening = "{" if self.name == "tools" else '"'
            listed = _json_or_text(text) if text.lstrip("[ \n").startswith(opening) else None
            return listed if isinstance(listed, list) else [text]
        if self.kind == "object":
            return _object(text, str if self.name == "pins" else _json_or_text)
        if self.name == "regex":
            return text
        words = {"true": True, "false": False} if self.kind == "boolean" else {}
        if self.optional and text.lower() in ("none", "null"):
            return None
        for number in (int, float) if self.kind in ("integer", "number") else ():
            with suppress(ValueError):
                return number(text)
        return words.get(text.lower(), text)


def _object(text: str, parse: Callable[[str], Any]) -> Any:
    """Reads JSON, or `level=0.7 name=x`."""
    if text.lstrip().startswith("{") or "=" not in text:
        return _json_or_text(text)
    return {name: parse(value) for name, value in _assignments(text)}


def _json_or_text(text: str) -> Any:
    try:
        return json.loads({"True": "true", "False": "false"}.get(text, text))
    except (ValueError, RecursionError):
        with suppress(ValueError):
            return float(text)  # .5
        return text


def _assignments(text: str) -> Iterator[tuple[str, str]]:
    """Splits at spaces or commas. A value with a space stands in quotes."""
    for name, equals, single, double, bare in _ASSIGNMENT.findall(text):
        if not equals:
            raise SettingsError(f"Write a setting as name=value, not {name!r:.60}.")
        yield name, single.replace("'\"'\"'", "'") or double or bare  # as shlex.quote writes it


def descriptions() -> list[Description]:
    return _descriptions(tuple(map(tuple, REGISTRY.values())))


@cache
def _descriptions(parts: object) -> list[Description]:
    described = []
    for name, schema in Settings.model_json_schema()["properties"].items():
        value = {**schema, **schema.get("anyOf", [{}])[0]}
        described.append(
            Description(
                name,
                kind=value["type"],
                about=value["description"],
                group=value["x-group"],
                needs=value["x-needs"],
                options=value.get("enum", []),
                optional={"type": "null"} in schema.get("anyOf", []),
                least=value.get("minimum", value.get("exclusiveMinimum")),
                most=value.get("maximum"),
            )
        )
    return described


def with_effect(values: Mapping[str, Any]) -> dict[str, Any]:
    """Keeps those of complete settings that matter in the mode which they choose."""
    return {
        d.name: values[d.name] for d in descriptions() if d.name in values and d.has_effect(values)
    }


def parse_assignments(text: str) -> dict[str, Any]:
    """Reads settings such as `steps=4 choice=sample options.level=0.7`."""
    described = {description.name: description for description in descriptions()}
    values: dict[str, Any] = {}
    for name, value in _assignments(text):
        name = name.replace("-", "_")
        if name.startswith("options."):
            values["options"] = {
                **dict(values.get("options") or {}),
                name[8:]: _json_or_text(value),
            }
        else:
            values[name] = described[name].parse(value) if name in described else value
    return values
