"""Small files that users hand us whole: settings, recipes and traces."""

import json
import tomllib
import zlib
from pathlib import Path
from typing import Any

from scorers.files import as_text
from unmask.errors import UnmaskError
from unmask.presets import split_preset

MOST_CHARACTERS = 64_000_000


def read_text(path: Path, name: str) -> str:
    try:
        with path.open("rb") as raw:
            text = as_text(raw).read(MOST_CHARACTERS + 1)
        text.encode()
    except UnicodeError:
        raise UnmaskError(f"{name} is not text in UTF-8 or UTF-16.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise UnmaskError(
            f"Cannot read {name}: {getattr(error, 'strerror', 0) or error}."
        ) from None
    if len(text) > MOST_CHARACTERS:
        raise UnmaskError(f"{name} holds more than {MOST_CHARACTERS:,} characters.")
    return text.strip("\ufeff\x1a")


def read_json(path: Path, name: str) -> Any:
    text = read_text(path, name)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UnmaskError(f"{name} is not valid JSON: {error}.") from None


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path, str(path))
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise UnmaskError(f"{path} is not valid TOML: {error}.") from None


def read_settings(path: Path) -> dict[str, Any]:
    """JSON or TOML with settings by name, or a saved result, whose settings replay it."""
    content = read_toml(path) if path.suffix.lower() == ".toml" else read_json(path, str(path))
    content = content.get("settings", content) if isinstance(content, dict) else content
    if not isinstance(content, dict):
        raise UnmaskError(f"{path} must hold an object of settings.")
    if content.pop("version", 1) != 1:
        raise UnmaskError(f"{path} has a settings version that needs a newer unmask.")
    try:
        split_preset(content)
    except UnmaskError as error:
        raise type(error)(f"{path}: {error}") from None
    return content
