"""The request body of /v1/responses, as a chat."""

from typing import Any, Literal

from pydantic import Field, field_validator

from unmask.text.messages import Messages, with_system
from unmask.web.openai.bodies import BadParameter, Body, Count, Format, Json, Part, Stated, text_of


class Item(Part):
    """Of the input: a message, or a part of an earlier response that is sent back."""

    type: Literal["message", "function_call", "function_call_output", "reasoning"] = "message"
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: str = ""
    output: str | None = None

    _joined = field_validator("content", "output", mode="before")(text_of)


class TextOptions(Part):
    format: Format = Format()
    verbosity: Literal["medium"] = "medium"


class Reasoning(Part):
    effort: str | None = None


class ResponsesBody(Body):
    input: list[Item]
    instructions: str | None = None
    max_output_tokens: Count | None = None
    tools: list[Json] = Field(default_factory=list)
    tool_choice: Any = "auto"
    text: TextOptions = TextOptions()
    reasoning: Reasoning = Reasoning()
    chat_template_kwargs: Json = Field(default_factory=dict)
    # Apart from log-probabilities, these name parts that no answer of ours has.
    include: list[str] = Field(default_factory=list)
    top_logprobs: int = 0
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
            elif item.type == "function_call_output":
                result = {"tool_call_id": item.call_id, "content": item.output}
                messages.append({"role": "tool", **result})
            elif item.type == "function_call":
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "content": ""})
                call = {"id": item.call_id, "name": item.name, "arguments": item.arguments}
                messages[-1].setdefault("tool_calls", []).append(call)
        return [with_system(self.instructions, messages)]

    def stated(self) -> Stated:
        yield from super().stated()
        yield from self.text.format.stated("text.format")
        if self.max_output_tokens:
            yield "max_output_tokens", "max_length", self.max_output_tokens
        if self.chat_template_kwargs:
            yield "chat_template_kwargs", "template_arguments", self.chat_template_kwargs
        if self.tools:
            yield "tools", "tools", [*map(_nested, self.tools)]
        if self.tool_choice != "auto":
            yield "tool_choice", "tool_choice", _nested(self.tool_choice)

    @property
    def alternatives(self) -> None:
        if self.top_logprobs or "message.output_text.logprobs" in self.include:
            raise BadParameter(
                "top_logprobs", "and logprobs are not given on this route; use /v1/chat/completions"
            )

    @property
    def effort(self) -> str | None:
        return self.reasoning.effort


def _nested(flat: Any) -> Any:
    """A tool or a choice of tools, in the form that a chat gives it."""
    match flat:
        case {"type": "function", **function}:
            return {"type": "function", "function": function}
        case {"type": "allowed_tools", "mode": mode, "tools": [*tools]}:
            allowed = {"mode": mode, "tools": [*map(_nested, tools)]}
            return {"type": "allowed_tools", "allowed_tools": allowed}
    return flat
