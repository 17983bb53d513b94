"""The page's form, as it was typed, and the settings that it stands for.

The form holds a preset and the edits to it. What a user did not touch is never sent.
"""

import json
import re
import secrets
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel, ValidationError

from unmask.errors import SettingsError, UnmaskError
from unmask.settings.descriptions import Description, descriptions, parse_assignments

Typed = dict[str, str | bool]

UNEXPECTED = "The page sent something unexpected; reload it."
_JSON_LIST = re.compile(r'\s*\[\s*["{\]]')


class Side(BaseModel):
    label: str = ""
    preset: str
    edits: Typed = {}
    more: str = ""  # name=value

    def settings(self) -> dict[str, Any]:
        described = {one.name: one for one in descriptions()}
        values: dict[str, Any] = {}
        for name, value in self.edits.items():
            if not isinstance(value, str) or name not in described:
                values[name] = value
            elif value.strip():
                values[name] = _parsed(described[name], value)
        return {"preset": self.preset} | values | parse_assignments(self.more)


class Format(BaseModel):
    """The output format of a tab."""

    kind: Literal["json_schema", "regex", "one_of"]
    text: str

    def settings(self) -> dict[str, Any]:
        if self.kind == "json_schema":
            schema = _json(self.text, "The schema") if self.text.strip() else {"type": "object"}
            if schema is None:  # as a setting, this would mean free text
                raise SettingsError("The schema is null; write a schema, or choose Free text.")
            return {self.kind: schema}
        if not self.text.strip():
            box = "regular expression" if self.kind == "regex" else "list of answers"
            raise SettingsError(f"The {box} is empty; fill it in, or choose Free text.")
        return {self.kind: self.text if self.kind == "regex" else _list(self.text, "The list")}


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
    seed: str = ""
    format: Format | None = None
    hint: str = ""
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

    def common_settings(self) -> dict[str, Any]:
        """Returns the seed and the output format, which a side's own changes may override."""
        return {"seed": _seed(self.seed)} | (self.format.settings() if self.format else {})


def _seed(text: str) -> int:
    if not text.strip():
        return secrets.randbelow(2**31)
    if not re.fullmatch(r"\s*-?[0-9]{1,40}\s*", text):
        raise SettingsError(f"The seed must be a whole number, not {text!r:.60}.")
    return int(text)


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
