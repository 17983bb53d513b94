"""Reads the settings that files, traces and links of any version hold."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from unmask.errors import UnmaskError
from unmask.files.small import read_json, read_toml
from unmask.settings.presets import FORMER_DEFAULT, split_preset
from unmask.settings.schema import Settings

VERSION = 4
# By version: the settings that it added and that a preset turns on, as they were before it.
_ADDED: dict[int, dict[str, Any]] = {
    2: {"join_endings": False},
    3: {"phrase_penalty": 0.0},
    4: {"sure_threshold": 1.0, "growth": "double"},
}
# Every version's results have these, and nobody types them all.
_OF_A_RESULT = {"seed", "steps", "fade_steps", "trigram_clip", "apd_aggressiveness"}


def as_they_ran(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Completes the settings of a stored run with those that were added since."""
    return Settings().model_dump() | _before(1) | dict(settings)


def migrated(settings: Mapping[str, Any], version: int) -> dict[str, Any]:
    """Gives the settings that do today what these did in their version."""
    if version == VERSION:
        return dict(settings)
    return _before(version) | dict(settings) | {"preset": settings.get("preset") or FORMER_DEFAULT}


def read_settings(path: Path) -> dict[str, Any]:
    """Reads JSON or TOML with settings by name, or a saved result, whose settings replay it."""
    content = read_toml(path) if path.suffix.lower() == ".toml" else read_json(path, str(path))
    content = content.get("settings", content) if isinstance(content, dict) else content
    if not isinstance(content, dict):
        raise UnmaskError(f"{path} must hold an object of settings.")
    version = content.pop("version", VERSION)
    if version not in range(1, VERSION + 1):
        raise UnmaskError(f"{path} has a settings version that needs a newer unmask.")
    try:
        split_preset(content)
    except UnmaskError as error:
        raise type(error)(f"{path}: {error}") from None
    if content.keys() >= _OF_A_RESULT:
        return as_they_ran(content)
    return migrated(content, max(version, 2))  # files of version 1 have always joined endings


def _before(version: int) -> dict[str, Any]:
    return {k: v for later, added in _ADDED.items() if later > version for k, v in added.items()}
