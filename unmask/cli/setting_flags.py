"""One flag for each setting."""

import json
from pathlib import Path
from typing import Any

from unmask.cli.flag_groups import Decorator, flag, flag_group
from unmask.cli.options import FILE
from unmask.errors import SettingsError
from unmask.files.small import read_json
from unmask.settings.descriptions import Description, descriptions
from unmask.settings.parts import REGISTRY
from unmask.settings.presets import PRESETS, split_preset
from unmask.settings.saved import read_settings
from unmask.settings.schema import CONSTRAINTS

# What most people need comes first in --help.
_COMMON = "length", "max_length", "steps", "temperature", "seed", "json_schema", "stop", "ban"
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
_PRESET = f"A named set of settings, which other flags can change: {', '.join(PRESETS)}."
_SAVED = "A JSON or TOML file of settings, or a result saved with --json. Flags override it."


def _flag_for(setting: Description) -> Decorator:
    name, typed = setting.name, setting.name.replace("_", "-")
    section = "Common settings" if name in _COMMON else f"{setting.group} settings"
    if setting.kind == "boolean":
        return flag(section, f"--{typed}/--no-{typed}", default=None, help=setting.about)
    repeats = setting.kind in ("array", "object") and name != "json_schema"
    choices = "|".join([*map(str, setting.options), *["YOURS"] * (name in REGISTRY)])
    return flag(
        section,
        *filter(None, [_SINGULAR.get(name), f"--{typed}", name]),
        metavar=_OWN_VALUES.get(name) or choices or _VALUES[setting.kind],
        multiple=repeats,
        help=setting.about + " Can be repeated." * repeats,
    )


def _settings(flags: dict[str, Any]) -> dict[str, Any]:
    """Gathers the settings, and checks them as far as that can be done without a model."""
    settings = read_settings(flags["saved"]) if flags["saved"] else {}
    settings |= {} if flags["preset"] is None else {"preset": flags["preset"]}
    for setting in descriptions():
        if (typed := flags[setting.name]) not in (None, ()):
            read = _gathered if isinstance(typed, tuple) else _parsed
            settings[setting.name] = typed if isinstance(typed, bool) else read(setting, typed)
    _, given = split_preset(settings)
    if formats := {name: given[name] for name in CONSTRAINTS if name in given}:
        from unmask.constraints.patterns import pattern_of

        pattern_of(formats)
    return settings


def _gathered(setting: Description, texts: Any) -> Any:
    """Joins a repeated flag's values. A value of the wrong kind is left for the check to name."""
    values = [_parsed(setting, text) for text in texts]
    if setting.kind == "array":
        return [item for one in values for item in (one if isinstance(one, list) else [one])]
    merged: dict[str, Any] = {}
    for one in values:
        if not isinstance(one, dict):
            return one
        if twice := merged.keys() & one.keys():
            raise SettingsError(f"{setting.name} is given two values for {min(twice)!r:.60}.")
        merged |= one
    return merged


def _parsed(setting: Description, text: Any) -> Any:
    if _OWN_VALUES.get(setting.name) == "JSON|FILE":
        try:
            value = json.loads(text) if text.lstrip()[:1] in "{[" else read_json(Path(text), text)
        except (json.JSONDecodeError, RecursionError) as error:
            raise SettingsError(f"{setting.name} is not valid JSON: {error}.") from None
        if value is None:  # which would leave the setting out
            raise SettingsError(f"{setting.name} must be a JSON object, and {text} holds null.")
        return value
    if setting.name == "pins" and not text.lstrip().startswith("{"):
        position, equals, pinned = text.partition("=")  # its spaces are part of the text
        if not equals:
            raise SettingsError(f"Write a pin as POSITION=TEXT, such as 0=Once, not {text!r:.60}.")
        return {position.strip(): pinned}
    return setting.parse(text)


_FLAGS = {
    "preset": flag("Common settings", "--preset", metavar="NAME", help=_PRESET),
    "saved": flag("Common settings", "--settings", "saved", type=FILE, help=_SAVED),
    **{setting.name: _flag_for(setting) for setting in descriptions()},
}
setting_options = flag_group("settings", _settings, _FLAGS)
