"""Shows a chat model the schema that its answer must follow."""

import json
from collections.abc import Mapping, Sequence
from typing import Any


def with_schema(
    messages: Sequence[Mapping[str, Any]], schema: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """Copies the chat, with the schema before the text of the user's last message."""
    chat, written = [*map(dict, messages)], json.dumps(schema, ensure_ascii=False)
    request = f"Answer with JSON that follows this JSON schema:\n{written}"
    for message in reversed(chat):
        if message["role"] == "user":
            message["content"] = f"{request}\n\n{message['content']}"
            return chat
    return [*chat, {"role": "user", "content": request}]
