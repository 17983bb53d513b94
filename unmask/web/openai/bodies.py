"""The request bodies of chat and text completions, and what every body has in common.

A key that a body does not name is one of our settings, such as `temperature`, `tools` or `steps`,
and is checked where the settings are defined.
"""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from unmask.errors import SettingsError
from unmask.text.messages import Raw, TokenIds

Json = dict[str, Any]
Stated = Iterator[tuple[str, str, Any]]  # a parameter, the setting that it gives, and the value
Count = Annotated[int, Field(ge=1)]
Alternatives = Annotated[int, Field(ge=0, le=20)]

# What would make the answer wrong if it were ignored: the values that ask for nothing, and advice.
_UNSUPPORTED: dict[str, tuple[tuple[Any, ...], str]] = {
    "audio": ((), "the model writes only text"),
    "background": ((False,), "use stream to follow a long answer"),
    "best_of": ((1,), "use n with logprobs, and choose among the answers"),
    "conversation": ((), "nothing is stored, so send the whole conversation as input"),
    "echo": ((False,), "put the prompt before the answer yourself"),
    "function_call": (("none", "auto"), "use tool_choice"),
    "functions": (([],), "use tools"),
    "min_p": ((0,), "use top_p or top_k"),
    "modalities": ((["text"],), "the model writes only text"),
    "moderation": ((), "check the text yourself"),
    "previous_response_id": ((), "nothing is stored, so send the whole conversation as input"),
    "repetition_penalty": ((1,), "use presence_penalty or frequency_penalty"),
}
_RENAMED = {  # parameters that are settings under other names
    **dict.fromkeys(("max_tokens", "max_completion_tokens", "max_output_tokens"), "max_length"),
    "chat_template_kwargs": "template_arguments",
    "random_seed": "seed",
}
_DEFAULTS: list[Any] = [False, 0, [], "auto", "medium"]  # of the parameters that have no effect
_FAULTS = {"missing": "is missing", "model_type": "must be an object"}  # by pydantic's types
_FAULTS["none_required"] = "is not supported by this server"
_UNSET = ("stop", ""), ("top_k", -1)  # as some clients write it
_LEAST_TOP_P = 1e-9  # keeps the most probable token alone, which is what 0 means


class BadParameter(SettingsError):
    def __init__(self, name: str, fault: str) -> None:
        super().__init__(f"{name} {fault}.")
        self.name = name


class JsonObject(BaseModel):
    """An object in a body. A null counts as left out."""

    model_config = ConfigDict(strict=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        return {k: v for k, v in given.items() if v is not None} if type(given) is dict else given


class StreamOptions(JsonObject):
    include_usage: bool = False


class NamedSchema(JsonObject):
    json_schema: Json | None = Field(default=None, alias="schema")


class ResponseFormat(NamedSchema):
    """An output format. Responses put the schema beside the type, and a chat nests it."""

    type: Literal["text", "json_object", "json_schema"] = "text"
    nested: NamedSchema | None = Field(default=None, alias="json_schema")

    def stated(self, parameter: str) -> Stated:
        schema = (self.nested or self).json_schema
        if self.type == "json_schema" and schema is None:
            raise BadParameter(parameter, "needs a schema with the type json_schema")
        if self.type != "text":
            yield parameter, "json_schema", {"type": "object"} if schema is None else schema


class Body(JsonObject):
    model_config = ConfigDict(extra="allow")
    # Labels and hints that never change an answer, and so need no notice.
    labels: ClassVar = {"model", "user", "client_metadata", "safety_identifier", "service_tier"}
    labels |= {"metadata", "prompt_cache_options", "prompt_cache_retention"}
    # Wishes that we cannot grant, and without which the answer is still right.
    no_effect: ClassVar = {"access_programs", "background_options", "context_management", "image"}
    no_effect |= {"max_tool_calls", "prediction", "storage_routing", "store", "verbosity"}
    no_effect |= {"web_search_options"}
    most_read: ClassVar[int | None] = None  # tokens around the gap before a suffix

    stream: bool = False
    stream_options: StreamOptions | None = None
    settings: Json = {}
    n: Count = 1
    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None
    max_output_tokens: Count | None = None
    response_format: ResponseFormat = ResponseFormat()
    reasoning_effort: str | None = None
    chat_template_kwargs: Json | None = None
    random_seed: int | None = None  # Mistral's name, which coding tools send
    prompt_cache_key: str = ""  # requests with the same key may share a cached prompt

    @classmethod
    def read(cls, content: Any) -> Self:
        if not isinstance(content, dict):
            raise SettingsError("The body must be a JSON object.")
        for name, (neutral, advice) in _UNSUPPORTED.items():
            if content.get(name) not in (None, *neutral):
                raise BadParameter(name, f"is not supported by this server; {advice}")
        try:
            return cls.model_validate({k: v for k, v in content.items() if k not in _UNSUPPORTED})
        except ValidationError as error:
            raise _refusal(error) from None

    def prompts(self) -> list[Any]:
        raise NotImplementedError

    def ignored(self) -> list[str]:
        """Names the parameters that were accepted, and have no effect."""
        wishes = {k: v for k, v in (self.model_extra or {}).items() if k in self.no_effect}
        return asked_for(wishes | {"stream_options": not self.stream and self.stream_options})

    def stated(self) -> Stated:
        """Yields the settings that the body gives."""
        yield from ((name, name, value) for name, value in self.settings.items())
        for name, value in (self.model_extra or {}).items():
            if (name, value) not in _UNSET and name not in self.labels | self.no_effect:
                yield name, name, _LEAST_TOP_P if (name, value) == ("top_p", 0) else value
        for parameter, name in _RENAMED.items():
            if (value := getattr(self, parameter)) not in (None, {}):
                yield parameter, name, value
        yield from self.response_format.stated("response_format")

    @property
    def alternatives(self) -> int | None:
        """The number of alternatives for each token, or None for no log-probabilities."""
        return None


def asked_for(parameters: Json | None, prefix: str = "") -> list[str]:
    """Names the parameters whose values are not the default."""
    return [prefix + k for k, v in (parameters or {}).items() if v not in (None, *_DEFAULTS)]


def _refusal(error: ValidationError) -> BadParameter:
    fault = error.errors()[0]
    place = "".join(f"[{at}]" if type(at) is int else f".{at}" for at in fault["loc"])[1:]
    said = _FAULTS.get(fault["type"]) or fault["msg"].removeprefix("Value error, ")
    if said.startswith("Input should"):
        return BadParameter(place or "The body", said.replace("Input should", "must"))
    return BadParameter(place or "The body", said if said.islower() else f"is not valid: {said}")


def text_of(content: Any) -> Any:
    """Returns a message's content, with its parts joined."""
    if not isinstance(content, list):
        return content
    texts = [one.get("text", one.get("refusal")) if type(one) is dict else None for one in content]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError("may hold only parts of the type text, since the model reads nothing else")
    return "\n".join(map(str, texts))


class Message(JsonObject):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | None = None
    refusal: str | None = None
    name: str | None = None
    tool_calls: list[Json] = []
    tool_call_id: str | None = None
    function_call: None = None
    audio: None = None

    _joined = field_validator("content", mode="before")(text_of)

    def plain(self) -> Json:
        nothing = self.refusal or ("" if self.role == "assistant" else None)
        return self.model_dump() | {"content": nothing if self.content is None else self.content}


class ChatBody(Body):
    messages: list[Message]
    logprobs: bool = False
    top_logprobs: Alternatives = 0

    def prompts(self) -> list[Any]:
        return [[message.plain() for message in self.messages]]

    @property
    def alternatives(self) -> int | None:
        if self.top_logprobs and not self.logprobs:
            raise BadParameter("top_logprobs", "needs logprobs")
        return self.top_logprobs if self.logprobs else None


class TextBody(Body):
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
