"""Tells a chat model about its tools, its earlier calls and their results."""

import json
from itertools import groupby
from typing import Any

from unmask.tools.calls import CLOSING, OPENING, written
from unmask.tools.declarations import Toolset

Message = dict[str, Any]

_INSTRUCTIONS = """\
You can call these tools:
<tools>
{tools}
</tools>

To call a tool, write its name and its arguments as JSON, in exactly this form:
{opening}
{{"name": <the tool's name>, "arguments": <a JSON object>}}
{closing}
{rule}"""
_RULES = {
    True: "Answer with a tool call, and nothing else.",
    False: "Call a tool whenever one can help. Otherwise answer in plain text.",
}


def with_tools(
    messages: list[Message], toolset: Toolset | None, template_knows_calls: bool
) -> tuple[list[Message], list[dict[str, Any]] | None]:
    """Returns the messages for the chat template, and the tools that it is to list by itself."""
    if template_knows_calls:
        return messages, toolset.declarations if toolset else None
    messages = _in_plain_turns(messages, toolset)
    return _with_instructions(messages, toolset) if toolset else messages, None


def _with_instructions(messages: list[Message], toolset: Toolset) -> list[Message]:
    functions = (json.dumps(one["function"], ensure_ascii=False) for one in toolset.declarations)
    text = _INSTRUCTIONS.format(
        tools="\n".join(functions), opening=OPENING, closing=CLOSING, rule=_RULES[toolset.required]
    )
    first, *rest = messages
    if first["role"] == "system":
        return [first | {"content": f"{first['content']}\n\n{text}"}, *rest]
    return [{"role": "system", "content": text}, *messages]


def _in_plain_turns(messages: list[Message], toolset: Toolset | None) -> list[Message]:
    """Rewrites calls as the assistant's text, and consecutive results as one user turn.

    A model that was not trained on tags copies them, so it sees none that it may not write.
    """
    turns: list[Message] = []
    for role, group in groupby(messages, key=lambda message: message["role"]):
        if role == "tool":
            results = (f"The tool returned this result:\n{one['content']}" for one in group)
            turns.append({"role": "user", "content": "\n\n".join([*results, _go_on(toolset)])})
        else:
            turns += (_with_calls_as_text(message, toolset is not None) for message in group)
    return turns


def _go_on(toolset: Toolset | None) -> str:
    if toolset is None:
        return "Use it to answer my question in plain text."
    if toolset.required:
        return "Use it to make the next tool call."
    return "Use it to answer my question in plain text, unless you need another tool."


def _with_calls_as_text(message: Message, may_call: bool) -> Message:
    if "tool_calls" not in message:
        return message
    write = written if may_call else _in_words
    calls = [write(**call["function"]) for call in message["tool_calls"]]
    return {"role": "assistant", "content": "\n".join(filter(None, [message["content"], *calls]))}


def _in_words(name: str, arguments: dict[str, Any]) -> str:
    return f"I asked the tool {name}, with {json.dumps(arguments, ensure_ascii=False)}."
