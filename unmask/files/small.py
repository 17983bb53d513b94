"""Small files that users hand us whole: settings, recipes and traces."""

import io
import json
import sys
import tomllib
import zlib
from pathlib import Path
from typing import Any

from scorers.files import as_text
from unmask.errors import UnmaskError

MOST_CHARACTERS = 64_000_000


def read_text(path: Path | None, name: str, newline: str | None = None) -> str:
    """Reads a file, or else standard input. With `newline=""`, line ends stay as they are."""
    try:
        with path.open("rb") if path else io.BytesIO(sys.stdin.buffer.read()) as raw:
            text = as_text(raw, name, newline).read(MOST_CHARACTERS + 1)
        text.encode()
    except UnicodeError:
        raise UnmaskError(f"{name} is not text in UTF-8, UTF-16 or Windows-1252.") from None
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
