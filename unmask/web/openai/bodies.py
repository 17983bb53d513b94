"""The request bodies of chat and text completions, and what every body has in common.

A key that a body does not name is one of our settings, such as `temperature`, `tools` or `steps`,
and is checked where the settings are defined.
"""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from unmask.errors import SettingsError
from unmask.text.messages import Raw, TokenIds

Json = dict[str, Any]
Stated = Iterator[tuple[str, str, Any]]  # a parameter, the setting that it gives, and the value
Count = Annotated[int, Field(ge=1)]
Alternatives = Annotated[int, Field(ge=0, le=5)]  # a step reports five candidates

# What we cannot honour: the values that ask for nothing, and what to use instead.
_UNSUPPORTED: dict[str, tuple[tuple[Any, ...], str]] = {
    "audio": ((), "the model writes only text"),
    "background": ((False,), "use stream to follow a long answer"),
    "best_of": ((1,), "use n with logprobs, and choose among the answers"),
    "context_management": (([],), "shorten the input yourself"),
    "conversation": ((), "nothing is stored, so send the whole conversation as input"),
    "echo": ((False,), "put the prompt before the answer yourself"),
    "function_call": (("none", "auto"), "use tool_choice"),
    "functions": (([],), "use tools"),
    "max_tool_calls": ((), "use parallel_tool_calls=false for at most one call"),
    "min_p": ((0,), "use top_p or top_k"),
    "modalities": ((["text"],), "the model writes only text"),
    "moderation": ((), "check the text yourself"),
    "prediction": ((), "use pins to fix the text that you already know"),
    "previous_response_id": ((), "nothing is stored, so send the whole conversation as input"),
    "repetition_penalty": ((1,), "use presence_penalty or frequency_penalty"),
    "store": ((False,), "nothing is stored, so keep the reply yourself"),
    "verbosity": (("medium",), "ask for a shorter or longer answer in the prompt"),
    "web_search_options": ((), "declare a search function in tools, and run it yourself"),
}
_UNSET = ("stop", ""), ("top_k", -1)  # as some clients write it
_LEAST_TOP_P = 1e-9  # keeps the most probable token alone, which is what 0 means


class BadParameter(SettingsError):
    def __init__(self, name: str, fault: str) -> None:
        super().__init__(f"{name} {fault}.")
        self.name = name


class Part(BaseModel):
    """An object in a body. A null counts as left out."""

    model_config = ConfigDict(strict=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        return {k: v for k, v in given.items() if v is not None} if type(given) is dict else given


class StreamOptions(Part):
    include_usage: bool = False


class Body(Part):
    model_config = ConfigDict(extra="allow")

    stream: bool = False
    stream_options: StreamOptions | None = None
    settings: Json = {}
    # These change no answer.
    model: Any = None
    user: Any = None
    metadata: Any = None
    safety_identifier: Any = None
    service_tier: Any = None
    prompt_cache_key: Any = None
    prompt_cache_options: Any = None
    prompt_cache_retention: Any = None

    @classmethod
    def read(cls, content: Any) -> Self:
        if not isinstance(content, dict):
            raise SettingsError("The body must be a JSON object.")
        for name, (neutral, advice) in _UNSUPPORTED.items():
            if content.get(name) not in (None, *neutral):
                raise BadParameter(name, f"is not supported by this server; {advice}")
        try:
            body = cls.model_validate({k: v for k, v in content.items() if k not in _UNSUPPORTED})
        except ValidationError as error:
            raise _refusal(error) from None
        if body.stream_options and not body.stream:
            raise BadParameter("stream_options", "needs stream")
        return body

    def prompts(self) -> list[Any]:
        raise NotImplementedError

    def stated(self) -> Stated:
        yield from ((name, name, value) for name, value in self.settings.items())
        for name, value in (self.model_extra or {}).items():
            if (name, value) not in _UNSET:
                yield name, name, _LEAST_TOP_P if (name, value) == ("top_p", 0) else value

    @property
    def samples(self) -> int:
        return 1

    @property
    def alternatives(self) -> int | None:
        """How many to give beside each token's log-probability. None asks for neither."""
        return None

    @property
    def effort(self) -> str | None:
        """How much the model is asked to reason."""
        return None


def _refusal(error: ValidationError) -> BadParameter:
    fault = error.errors()[0]
    place = "".join(f"[{at}]" if type(at) is int else f".{at}" for at in fault["loc"])[1:]
    said = {"missing": "is missing", "model_type": "must be an object"}.get(fault["type"])
    said = said or fault["msg"].removeprefix("Value error, ")
    if said.startswith("Input should"):
        return BadParameter(place or "The body", said.replace("Input should", "must"))
    return BadParameter(place or "The body", said if said.islower() else f"is not valid: {said}")


def text_of(content: Any) -> Any:
    """A message's content, whose parts are joined if it has any."""
    if not isinstance(content, list):
        return content
    texts = [one.get("text", one.get("refusal")) if type(one) is dict else None for one in content]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError("may hold only parts of the type text, since the model reads nothing else")
    return "\n".join(map(str, texts))


class Message(Part):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | None = None
    refusal: str | None = None
    name: str | None = None
    tool_calls: list[Json] = []
    tool_call_id: str | None = None
    function_call: Any = None
    audio: Any = None

    _joined = field_validator("content", mode="before")(text_of)

    @field_validator("function_call", "audio")
    @classmethod
    def _refused(cls, _: Any) -> None:
        raise ValueError("is not supported by this server; use content and tool_calls")

    def plain(self) -> Json:
        nothing = self.refusal or ("" if self.role == "assistant" else None)
        return self.model_dump() | {"content": nothing if self.content is None else self.content}


class NamedSchema(Part):
    json_schema: Json | None = Field(default=None, alias="schema")


class Format(NamedSchema):
    """The Responses API puts the schema beside the type. A chat nests it."""

    type: Literal["text", "json_object", "json_schema"] = "text"
    nested: NamedSchema | None = Field(default=None, alias="json_schema")

    def stated(self, parameter: str) -> Stated:
        schema = (self.nested or self).json_schema
        if self.type == "json_schema" and schema is None:
            raise BadParameter(parameter, "needs a schema with the type json_schema")
        if self.type != "text":
            yield parameter, "json_schema", {"type": "object"} if schema is None else schema


class CompletingBody(Body):
    n: Count = 1
    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None
    response_format: Format = Format()

    def stated(self) -> Stated:
        yield from super().stated()
        yield from self.response_format.stated("response_format")
        for name in ("max_tokens", "max_completion_tokens"):
            if most := getattr(self, name):
                yield name, "max_length", most

    @property
    def samples(self) -> int:
        return self.n


class ChatBody(CompletingBody):
    messages: list[Message]
    logprobs: bool = False
    top_logprobs: Alternatives = 0
    reasoning_effort: str | None = None
    chat_template_kwargs: Json = {}

    def prompts(self) -> list[Any]:
        return [[message.plain() for message in self.messages]]

    def stated(self) -> Stated:
        yield from super().stated()
        if self.chat_template_kwargs:
            yield "chat_template_kwargs", "template_arguments", self.chat_template_kwargs

    @property
    def alternatives(self) -> int | None:
        if self.top_logprobs and not self.logprobs:
            raise BadParameter("top_logprobs", "needs logprobs")
        return self.top_logprobs if self.logprobs else None

    @property
    def effort(self) -> str | None:
        return self.reasoning_effort


class TextBody(CompletingBody):
    prompt: Any
    suffix: str = ""
    logprobs: Alternatives | None = None

    @field_validator("prompt")
    @classmethod
    def _listed(cls, given: Any) -> list[Raw | TokenIds]:
        def is_ids(one: Any) -> bool:
            return type(one) is list and bool(one) and all(type(token) is int for token in one)

        prompts = given if type(given) is list and given and not is_ids(given) else [given]
        if not all(isinstance(one, str) or is_ids(one) for one in prompts):
            raise ValueError("must be text, a list of token ids, or a list of those")
        return [Raw(one) if isinstance(one, str) else TokenIds(one) for one in prompts]

    def prompts(self) -> list[Any]:
        if self.suffix and not all(isinstance(one, str) for one in self.prompt):
            raise BadParameter("suffix", "needs a prompt of text, not of token ids")
        return self.prompt

    @property
    def alternatives(self) -> int | None:
        return self.logprobs


class FimBody(TextBody):
    """Fill in the middle, as Mistral's API and the coding tools that follow it ask for it."""

    random_seed: int | None = None

    def stated(self) -> Stated:
        yield from super().stated()
        if self.random_seed is not None:
            yield "random_seed", "seed", self.random_seed
