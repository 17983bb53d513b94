"""Settings that users have kept in a file."""

from pathlib import Path
from typing import Any

from unmask.errors import UnmaskError
from unmask.files.small import read_json, read_toml
from unmask.settings.presets import split_preset


def read_settings(path: Path) -> dict[str, Any]:
    """JSON or TOML with settings by name, or a saved result, whose settings replay it."""
    content = read_toml(path) if path.suffix.lower() == ".toml" else read_json(path, str(path))
    content = content.get("settings", content) if isinstance(content, dict) else content
    if not isinstance(content, dict):
        raise UnmaskError(f"{path} must hold an object of settings.")
    if content.pop("version", 1) not in (1, 2):
        raise UnmaskError(f"{path} has a settings version that needs a newer unmask.")
    try:
        split_preset(content)
    except UnmaskError as error:
        raise type(error)(f"{path}: {error}") from None
    return content
