"""A prompt as a list of chat messages."""

from collections.abc import Mapping, Sequence
from typing import Any

from unmask.errors import UnmaskError

Prompt = str | Sequence[Mapping[str, str]]
Messages = list[dict[str, str]]

_ROLES = "system", "user", "assistant"


class Raw(str):
    """A prompt that the model continues as it is, even if it has a chat template."""


def as_messages(prompt: Any) -> Messages:
    messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    if not isinstance(messages, list | tuple):
        kind = type(prompt).__name__
        raise UnmaskError(f"The prompt must be text or a list of chat messages, not {kind}.")
    for number, message in enumerate(messages, 1):
        shaped = isinstance(message, Mapping) and isinstance(message.get("content"), str)
        if not shaped or message.get("role") not in _ROLES:
            raise UnmaskError(
                f"Message {number} of the prompt needs text as its content, and one of "
                f"{', '.join(_ROLES)} as its role."
            )
    turns = [message for message in messages if message["role"] == "user"] or messages
    if not turns or not turns[-1]["content"].strip() or turns[-1]["role"] == "system":
        raise UnmaskError("The prompt is empty.")
    return [{"role": message["role"], "content": message["content"]} for message in messages]


def with_system(system: str | None, messages: Messages) -> Messages:
    blank = system is None or not str(system).strip()
    return messages if blank else [{"role": "system", "content": str(system)}, *messages]
