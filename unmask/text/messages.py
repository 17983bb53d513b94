"""A prompt as a list of chat messages."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from numbers import Integral
from typing import Any

from unmask.errors import UnmaskError
from unmask.tools.calls import ToolCall

Prompt = str | Sequence[Mapping[str, Any]] | Sequence[int]
# Each has a role and text as its content, and may have a name, tool_calls or a tool_call_id.
Messages = list[dict[str, Any]]

_ROLES = "system", "developer", "user", "assistant", "tool"


class Raw(str):
    """A prompt that the model continues as it is, even if it has a chat template."""


class TokenIds(tuple[int, ...]):
    """A prompt that is already tokenized, and that the model continues as it is."""


def as_prompt(given: Any) -> Any:
    """Marks a list, an array or a tensor of whole numbers as token ids."""
    ids = given.tolist() if hasattr(given, "tolist") else given
    is_listed = isinstance(ids, list | tuple) and len(ids) > 0
    if is_listed and all(isinstance(one, Integral) and not isinstance(one, bool) for one in ids):
        return TokenIds(map(int, ids))
    return given


def as_messages(prompt: Any) -> Messages:
    """Checks a prompt, which is text or messages in OpenAI's form, and returns its messages."""
    given = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    if not isinstance(given, list | tuple):
        kind = type(prompt).__name__
        raise UnmaskError(f"The prompt must be text, chat messages or token ids, not {kind}.")
    if given and all(isinstance(one, str) for one in given):
        raise UnmaskError("The prompt is a list of texts; use generate_batch for several prompts.")
    messages = [_checked(message, number) for number, message in enumerate(given, 1)]
    turns = [message for message in messages if message["role"] == "user"] or messages
    if not turns or not turns[-1]["content"].strip():
        raise UnmaskError("The prompt is empty.")
    if "tool_calls" in messages[-1]:
        raise UnmaskError(
            "The last message holds tool calls; add a message with the role tool for each result."
        )
    return _with_results_in_order(messages)


def with_system(system: str | None, messages: Messages) -> Messages:
    blank = system is None or not str(system).strip()
    return messages if blank else [{"role": "system", "content": str(system)}, *messages]


def _checked(message: Any, number: int) -> dict[str, Any]:
    message = message if isinstance(message, Mapping) else {}
    role, content, calls = (message.get(key) for key in ("role", "content", "tool_calls"))
    content = "" if calls and content is None else content
    if not isinstance(content, str) or role not in _ROLES:
        raise UnmaskError(
            f"Message {number} of the prompt needs text as its content, and one of "
            f"{', '.join(_ROLES)} as its role."
        )
    checked: dict[str, Any] = {
        "role": "system" if role == "developer" else role,
        "content": content,
    }
    for key in ("name", "tool_call_id"):
        if not isinstance(message.get(key), str | None):
            raise UnmaskError(f"The {key} of message {number} must be text.")
        if message.get(key):
            checked[key] = message[key]
    if calls:
        if role != "assistant" or not isinstance(calls, list | tuple):
            raise UnmaskError(
                f"Message {number} has tool_calls, which must be a list in an assistant's message."
            )
        checked["tool_calls"] = [_checked_call(call, number) for call in calls]
    return checked


def _checked_call(call: Any, number: int) -> dict[str, Any]:
    """Returns a call in OpenAI's form, with its arguments as an object, as templates expect."""
    call = vars(call) if isinstance(call, ToolCall) else call
    try:
        function = call.get("function", call)
        name, arguments = function["name"], function["arguments"] or {}
        arguments = _parsed(arguments) if isinstance(arguments, str) else arguments
        arguments = json.loads(json.dumps(arguments))
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
        name = arguments = None
    if not isinstance(name, str) or not isinstance(arguments, dict):
        raise UnmaskError(
            f"Each tool call of message {number} needs a name, and a JSON object as its arguments."
        )
    identity = {"id": call["id"]} if isinstance(call.get("id"), str) else {}
    return identity | {"type": "function", "function": {"name": name, "arguments": arguments}}


def _parsed(arguments: str) -> dict[str, Any]:
    """Parses a call's arguments. An agent sends broken ones back, so that the model can retry."""
    with suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(arguments), dict):
            return parsed
    return {"invalid_json": arguments}


def _with_results_in_order(messages: Messages) -> Messages:
    """Sorts results into the order of their calls, since the model sees no ids."""
    ordered: Messages = []
    for role, group in groupby(messages, key=lambda message: message["role"]):
        run = [*group]
        if role == "tool" and ordered:
            places = {c.get("id"): i for i, c in enumerate(ordered[-1].get("tool_calls", []))}
            run.sort(key=lambda result: places.get(result.get("tool_call_id"), len(places)))
        ordered += run
    return ordered
