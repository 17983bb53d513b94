"""The request body of /v1/responses, as a chat."""

from typing import Any, Literal

from pydantic import AliasChoices, AliasPath, Field, field_validator

from unmask.text.messages import Messages, with_system
from unmask.web.openai.bodies import (
    Alternatives,
    Body,
    Json,
    JsonObject,
    ResponseFormat,
    Stated,
    asked_for,
    text_of,
)

_CALLS = "function_call", "custom_tool_call"


class Item(JsonObject):
    """An item of the input: a message, or a part of an earlier response that is sent back."""

    type: Literal[
        "message",
        "function_call",
        "function_call_output",
        "custom_tool_call",
        "custom_tool_call_output",
        "reasoning",
        "web_search_call",
    ] = "message"
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: str = Field("", validation_alias=AliasChoices("arguments", "input"))
    output: str | None = None

    _joined = field_validator("content", "output", mode="before")(text_of)


class TextOptions(JsonObject):
    format: ResponseFormat = ResponseFormat()
    verbosity: str = "medium"


class ResponsesBody(Body):
    input: list[Item] = Field(default_factory=list)
    instructions: str | None = None
    n: Literal[1] = 1
    tools: list[Json] = Field(default_factory=list)
    tool_choice: Any = "auto"
    text: TextOptions = TextOptions()
    reasoning: Json = Field(default_factory=dict)
    reasoning_effort: str | None = Field(None, validation_alias=AliasPath("reasoning", "effort"))
    # Apart from log-probabilities, these name parts that no answer of ours has.
    include: list[str] = Field(default_factory=list)
    top_logprobs: Alternatives = 0
    truncation: Literal["auto", "disabled"] = "disabled"  # a long input is refused either way
    prompt: Any = None

    @field_validator("input", mode="before")
    @classmethod
    def _as_items(cls, given: Any) -> Any:
        return [{"role": "user", "content": given}] if isinstance(given, str) else given

    @field_validator("prompt")
    @classmethod
    def _refused(cls, _: Any) -> None:
        raise ValueError("names a stored prompt, and nothing is stored; use instructions and input")

    def prompts(self) -> list[Any]:
        messages: Messages = []
        for item in self.input:  # earlier reasoning is left out, as chat templates leave it out
            if item.type == "message":
                messages.append({"role": item.role, "content": item.content})
            elif item.type.endswith("_output"):
                result = {"tool_call_id": item.call_id, "content": item.output}
                messages.append({"role": "tool", **result})
            elif item.type in _CALLS:
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "content": ""})
                call = {"id": item.call_id, "name": item.name, "arguments": item.arguments}
                messages[-1].setdefault("tool_calls", []).append(call)
        return [with_system(self.instructions, messages)]

    def ignored(self) -> list[str]:
        text = asked_for({"text.verbosity": self.text.verbosity})
        reasoning = asked_for(self.reasoning | {"effort": None}, "reasoning.")
        return [*super().ignored(), *text, *reasoning]

    def stated(self) -> Stated:
        yield from super().stated()
        yield from self.text.format.stated("text.format")
        if self.tools:
            yield "tools", "tools", [*map(_nested, self.tools)]
        if self.tool_choice != "auto":
            yield "tool_choice", "tool_choice", _nested(self.tool_choice)

    @property
    def alternatives(self) -> int | None:
        is_asked = self.top_logprobs or "message.output_text.logprobs" in self.include
        return self.top_logprobs if is_asked else None


def _nested(flat: Any) -> Any:
    """Puts a tool or a choice of tools in the form that a chat gives it."""
    match flat:
        case {"type": "function", **function}:
            return {"type": "function", "function": function}
        case {"type": "allowed_tools", "mode": mode, "tools": [*tools]}:
            allowed = {"mode": mode, "tools": [*map(_nested, tools)]}
            return {"type": "allowed_tools", "allowed_tools": allowed}
    return flat
