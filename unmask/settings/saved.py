"""Settings that users have kept in a file."""

from pathlib import Path
from typing import Any

from unmask.errors import UnmaskError
from unmask.files.small import read_json, read_toml
from unmask.settings.presets import split_preset
from unmask.settings.versions import AS_VERSION_2

VERSION = 3


def read_settings(path: Path) -> dict[str, Any]:
    """JSON or TOML with settings by name, or a saved result, whose settings replay it."""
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
    return content if version == VERSION else AS_VERSION_2 | content
