"""The page's form, as it was typed, and the settings that it stands for.

The form holds a preset and the edits to it. What a user did not touch is never sent.
"""

import json
import re
from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from unmask.errors import SettingsError, UnmaskError
from unmask.settings.descriptions import Description, descriptions
from unmask.settings.schema import CONSTRAINTS

Typed = dict[str, str | bool]

UNEXPECTED = "The page sent something unexpected; reload it."
_JSON_LIST = re.compile(r'\s*\[\s*["{\]]')


class Side(BaseModel):
    """The settings of a tab, or of one side of a comparison."""

    label: str = ""
    preset: str
    edits: Typed = {}  # "format" names the one of CONSTRAINTS that applies
    hint: str = ""  # what to look for in a comparison

    def settings(self) -> dict[str, Any]:
        described = {one.name: one for one in descriptions()}
        values: dict[str, Any] = {"preset": self.preset}
        for name, value in self.edits.items():
            if name == "format" and value in CONSTRAINTS:
                values[str(value)] = _format(str(value), str(self.edits.get(str(value), "")))
            elif not isinstance(value, str) or name not in described:
                values[name] = value
            elif value.strip() and name not in CONSTRAINTS:
                values[name] = _parsed(described[name], value)
        return values

    def stored(self) -> dict[str, Any]:
        """Returns what a link or a trace needs, beside the settings, to restore the form."""
        exclude: Any = {"label": True, "edits": {"seed", "format", *CONSTRAINTS}}
        return self.model_dump(exclude=exclude, exclude_defaults=True)


class Rewrite(BaseModel):
    """The text and the selection of a rewrite, as its trace keeps them."""

    text: str
    start: int
    end: int


class Asked(BaseModel):
    """A request of the page."""

    do: str = "generate"
    messages: Any = None
    infill: str | None = None
    sides: list[Side] = []
    # For a rewrite or a proofread. The offsets count characters.
    text: str = ""
    start: int = 0
    end: int = 0
    # For a branch: the run, its place among the page's runs, and what is changed.
    run: dict[str, Any] = {}
    parent: int = 0
    step: int | None = None  # by default the last
    pins: dict[int, str | int] = {}
    reopen: list[int] = []
    settings: dict[str, Any] = {}

    @classmethod
    def of(cls, sent: Any) -> Self:
        try:
            asked = cls.model_validate(sent)
        except ValidationError:
            raise UnmaskError(UNEXPECTED) from None
        if asked.do != "branch" and not 1 <= len(asked.sides) <= 2:
            raise UnmaskError(UNEXPECTED)
        return asked


def _format(kind: str, text: str) -> Any:
    if kind == "json_schema":
        schema = _json(text, "The schema") if text.strip() else {"type": "object"}
        if schema is None:  # as a setting, this would mean free text
            raise SettingsError("The schema is null; write a schema, or choose Free text.")
        return schema
    if not text.strip():
        box = "regular expression" if kind == "regex" else "list of answers"
        raise SettingsError(f"The {box} is empty; fill it in, or choose Free text.")
    return text if kind == "regex" else _list(text, "The list")


def _parsed(setting: Description, text: str) -> Any:
    if setting.kind == "array":
        return _list(text, setting.name)
    if setting.kind == "object" and text.lstrip().startswith("{"):
        return _json(text, setting.name)
    return setting.parse(text.strip())


def _list(text: str, what: str) -> Any:
    """Reads JSON, or one item on each line."""
    return _json(text, what) if _JSON_LIST.match(text) else [*filter(None, text.split("\n"))]


def _json(text: str, what: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise SettingsError(f"{what} is not valid JSON at {where}: {error.msg}.") from None
    except (ValueError, RecursionError):
        raise SettingsError(f"{what} is nested too deeply, or holds a huge number.") from None


def typed(settings: Mapping[str, Any]) -> Typed:
    """Writes settings as the controls show them."""
    return {name: _typed(value) for name, value in settings.items()}


def _typed(value: Any) -> str | bool:
    if isinstance(value, bool):
        return value
    if value in (None, [], {}):
        return ""
    if isinstance(value, list) and all(map(_fits_on_a_line, value)):
        return "\n".join(value)
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _fits_on_a_line(item: Any) -> bool:
    return isinstance(item, str) and item.isprintable() and item.lstrip()[:1] not in ("", "[")
