"""One flag for each setting."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import click

from unmask.cli.flag_groups import Decorator, SectionedOption
from unmask.errors import SettingsError
from unmask.files.small import read_json
from unmask.settings.descriptions import Description
from unmask.settings.parts import REGISTRY

# What most people need comes first in --help.
COMMON = "length", "max_length", "steps", "temperature", "seed", "json_schema", "stop", "ban"
_SINGULAR = {"pins": "--pin", "processors": "--processor", "tools": "--tool"}
_VALUES = {"integer": "N", "number": "X", "string": "NAME", "array": "TEXT", "object": "NAME=VALUE"}
_OWN_VALUES = {
    "regex": "TEXT",
    "json_schema": "JSON|FILE",
    "tools": "JSON|FILE",
    "pins": "POSITION=TEXT",
    "logit_bias": "ID=BIAS",
    "processors": "NAME",
}


def flag_for(described: Description) -> Decorator:
    name, flag = described.name, f"--{described.name.replace('_', '-')}"
    section = "Common settings" if name in COMMON else f"{described.group} settings"
    shared: dict[str, Any] = {"cls": SectionedOption, "section": section}
    if described.kind == "boolean":
        return click.option(f"{flag}/--no-{flag[2:]}", default=None, help=described.about, **shared)
    repeats = described.kind in ("array", "object") and name != "json_schema"
    return click.option(
        *filter(None, [_SINGULAR.get(name), flag, name]),
        metavar=_OWN_VALUES.get(name)
        or "|".join([*map(str, described.options), *["YOURS"] * (name in REGISTRY)])
        or _VALUES[described.kind],
        multiple=repeats,
        help=described.about + " Can be repeated." * repeats,
        **shared,
    )


def value_of(described: Description, typed: Any) -> Any:
    """What is not of the setting's kind is left as it is, for the settings' own check to name."""
    if not isinstance(typed, tuple):
        return _parsed(described, typed) if isinstance(typed, str) else typed
    values = [_parsed(described, one) for one in typed]
    if described.kind == "array":
        return [item for one in values for item in (one if isinstance(one, list) else [one])]
    wrong = [one for one in values if not isinstance(one, dict)]
    return wrong[0] if wrong else _merged(described.name, values)


def _parsed(described: Description, text: str) -> Any:
    if _OWN_VALUES.get(described.name) == "JSON|FILE" and text.lstrip()[:1] not in "{[":
        return read_json(Path(text), text)
    if described.name == "tools":
        return _json(text)
    if described.name == "pins" and not text.lstrip().startswith("{"):
        position, equals, pinned = text.partition("=")  # its spaces are part of the text
        if not equals:
            raise SettingsError(f"Write a pin as POSITION=TEXT, such as 0=Once, not {text!r:.60}.")
        return {position.strip(): pinned}
    return described.parse(text)


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"--tool is not valid JSON: {error}.") from None


def _merged(name: str, objects: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for one in objects:
        if twice := merged.keys() & one.keys():
            raise SettingsError(f"{name} is given two values for {min(twice)!r:.60}.")
        merged |= one
    return merged
