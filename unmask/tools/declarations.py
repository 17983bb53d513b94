"""The settings `tools`, `tool_choice` and `parallel_tool_calls`, checked."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from unmask.errors import SettingsError

_NAME = re.compile(r"[A-Za-z0-9_.:-]{1,128}")
_MODES = "auto", "required", "none"
_NO_ARGUMENTS = {"type": "object", "properties": {}, "additionalProperties": False}


@dataclass(frozen=True)
class Toolset:
    """The tools that one answer may call."""

    declarations: list[dict[str, Any]]  # OpenAI's tool objects, as the model is shown them
    schemas: dict[str, dict[str, Any]]  # of each tool's arguments, by the tool's name
    required: bool  # the answer holds at least one call, and no text
    parallel: bool  # it may hold more than one


def toolset_of(settings: Mapping[str, Any]) -> Toolset | None:
    """Checks the tools and the choice among them. Returns None if no call is allowed."""
    declared: dict[str, dict[str, Any]] = {}
    for number, tool in enumerate(settings.get("tools") or [], 1):
        function = _function_in(tool, number)
        if function["name"] in declared:
            raise SettingsError(f"Two tools are named {function['name']}.")
        declared[function["name"]] = function

    choice = settings.get("tool_choice") or "auto"
    mode, names = (choice, [*declared]) if choice in _MODES else _narrowed(choice)
    for name in names:
        if name not in declared:
            raise SettingsError(
                f"tool_choice must be auto, required, none or a tool's name, not {name!r:.60}."
            )
    if mode == "required" and not names:
        raise SettingsError("tool_choice=required needs at least one tool in tools.")
    if mode == "none" or not names:
        return None
    return Toolset(
        [{"type": "function", "function": declared[name]} for name in names],
        {name: _schema_of(declared[name]) for name in names},
        required=mode != "auto",
        # As at OpenAI, a tool that is chosen by name is called exactly once.
        parallel=mode != "named" and settings.get("parallel_tool_calls") is not False,
    )


def _function_in(tool: Any, number: int) -> dict[str, Any]:
    match tool:
        case {"type": "function", "function": {"name": str(name)} as function}:
            pass
        case {"type": str(kind)} if kind != "function":
            raise SettingsError(
                f"Tool {number} has the type {kind!r:.40}, which is not supported; declare it as "
                "a tool of the type function, and run it yourself."
            )
        case _:
            raise SettingsError(
                f'Tool {number} must have the form {{"type": "function", "function": '
                '{"name": ..., "description": ..., "parameters": ...}}.'
            )
    if not _NAME.fullmatch(name):
        raise SettingsError(
            f"The name of tool {number} must be 1 to 128 letters, digits or any of _ . : -, "
            f"not {name!r:.60}."
        )
    function = {key: value for key, value in function.items() if value is not None}
    function.pop("strict", None)  # every call is held to its schema
    if unknown := function.keys() - {"name", "description", "parameters"}:
        raise SettingsError(
            f"The tool {name} has the unknown key {min(unknown)!r:.40}; a function has a name, "
            "a description, and a JSON schema under parameters."
        )
    if not isinstance(function.get("description", ""), str):
        raise SettingsError(f"The description of the tool {name} must be text.")
    schema = function.get("parameters", {})
    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        raise SettingsError(f"The parameters of the tool {name} must be an object's JSON schema.")
    return function


def _schema_of(function: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object"} | (function.get("parameters") or _NO_ARGUMENTS)


def _narrowed(choice: Any) -> tuple[str, list[str]]:
    """Returns the mode and the tools of a choice that names tools."""
    match choice:
        case {"allowed_tools": {"mode": "auto" | "required" as mode, "tools": [*tools]}}:
            return mode, [*dict.fromkeys(map(_name_in, tools))]
    return "named", [_name_in(choice)]


def _name_in(choice: Any) -> str:
    match choice:
        case str(name) | {"type": "function", "function": {"name": str(name)}}:
            return name
    raise SettingsError(
        "tool_choice must be auto, required, none, a tool's name, or "
        '{"type": "function", "function": {"name": ...}}.'
    )
