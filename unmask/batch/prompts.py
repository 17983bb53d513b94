"""The prompts of a job, from a file or from Python."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from scorers import TableError
from scorers.rows import Fields, RowFile, tidy
from unmask.errors import UnmaskError
from unmask.files.stamps import digest
from unmask.settings.descriptions import descriptions, parse_assignments
from unmask.settings.schema import Settings
from unmask.settings.validation import FOREIGN_NAMES, hint_for
from unmask.text.messages import Messages, as_messages, with_system

SHIPPED = {path.stem: path for path in (Path(__file__).parent.parent / "data/prompts").iterdir()}


@dataclass(frozen=True)
class Entry:
    """One prompt, with all that came with it."""

    where: str  # its file and line
    line: int
    key: str  # follows its content, so that others may be added or fixed
    fields: Fields = field(default_factory=dict)
    messages: Messages | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    error: str | None = None


def located(name: str) -> Path:
    """Finds a file, or else a shipped set."""
    return Path(name) if Path(name).is_file() else SHIPPED.get(name, Path(name))


def read_prompts(path: Path, system: str | None = None) -> list[Entry]:
    """Reads a file of prompts. A bad row is kept, with its error."""
    others = "id", "system", "settings", "answer", "preset", *Settings.model_fields
    file = RowFile(path, ["prompt", "messages", "infill"], [*others, *FOREIGN_NAMES])
    entries = _entries(file.rows(), lambda line: f"{path}, line {line}", system)
    if not entries:
        raise UnmaskError(f"{path} holds no prompts.")
    return entries


def given_prompts(prompts: Any) -> list[Entry]:
    """Reads a list in which each item is a prompt, or a mapping like a file's row."""
    if isinstance(prompts, Mapping) or not isinstance(prompts, Iterable):
        raise UnmaskError("prompts must be a list, a file or the name of a shipped set.")
    rows = (dict(one) if isinstance(one, Mapping) else {"prompt": one} for one in prompts)
    entries = _entries(enumerate(rows, 1), lambda line: f"prompts[{line - 1}]", None)
    if not entries:
        raise UnmaskError("There are no prompts.")
    return entries


def _entries(
    rows: Iterable[tuple[int, Fields | TableError]], where: Any, system: str | None
) -> list[Entry]:
    seen, entries = Counter[str](), []
    for line, fields in rows:
        content = digest(fields)
        seen[content] += 1
        place = where(line), line, f"{content}-{seen[content]}"
        if isinstance(fields, TableError):
            entries.append(Entry(*place, error=str(fields)))
            continue
        try:
            entries.append(Entry(*place, fields, _messages(fields, system), _settings(fields)))
        except UnmaskError as error:
            entries.append(Entry(*place, fields, error=f"{place[0]}: {error}"))
    return entries


def _messages(fields: Fields, system: str | None) -> Messages | None:
    prompt, chat = fields.get("prompt"), _from_a_cell(fields.get("messages"), "[")
    # Chat data sets repeat a conversation's question as its prompt.
    if prompt and chat and prompt not in (one["content"] for one in as_messages(chat)):
        raise UnmaskError("There is both a prompt and other messages; keep one.")
    prompt = prompt or chat
    if not prompt and fields.get("infill"):
        if fields.get("system"):
            raise UnmaskError("system needs a prompt or messages to go with.")
        return None
    if not fields.keys() & {"prompt", "messages"}:
        raise UnmaskError("There is no prompt, messages or infill field.")
    return as_messages(with_system(fields.get("system") or system, as_messages(prompt or "")))


def _settings(fields: Fields) -> Mapping[str, Any]:
    """Gathers the row's `settings`, and its fields that are named after a setting."""
    settings = _from_a_cell(fields.get("settings"), "{") or {}
    settings = parse_assignments(settings) if isinstance(settings, str) else settings
    if not isinstance(settings, dict):
        raise UnmaskError("settings must be an object.")
    settings, described = _without_nulls(settings), {one.name: one for one in descriptions()}
    for heading, value in _without_nulls(fields).items():
        name = tidy(str(heading)).replace("-", "_").replace(" ", "_")
        if str(value).strip().lower() in ("", "nan"):  # an empty cell, perhaps from pandas
            continue
        if name in described and isinstance(value, str):
            value = described[name].parse(value)
        if name in (*described, "preset") and settings.setdefault(name, value) != value:
            raise UnmaskError(f"{name} is given both as a field and in settings; keep one.")
        if name in FOREIGN_NAMES:
            raise UnmaskError(f"There is no setting {name!r}{hint_for(name)}")
    return settings


def _without_nulls(settings: dict[str, Any]) -> dict[str, Any]:
    """Drops nulls: a table gives every row every key, so a null is one that was left out."""
    return {
        name: _without_nulls(value) if isinstance(value, dict) and name == "options" else value
        for name, value in settings.items()
        if value is not None
    }


def _from_a_cell(value: Any, opening: str) -> Any:
    """Parses a list or an object that a spreadsheet holds as JSON."""
    if not (isinstance(value, str) and value.lstrip().startswith(opening)):
        return value
    with suppress(ValueError, RecursionError):
        return json.loads(value)
    raise UnmaskError(f"The cell {value!r:.40} begins like JSON and is not valid JSON.")
