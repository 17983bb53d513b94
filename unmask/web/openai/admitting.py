"""The body of a call to OpenAI's routes, as our requests."""

from dataclasses import dataclass
from typing import Any

from unmask.engine.engine import Engine
from unmask.engine.requests import Request
from unmask.errors import SettingsError
from unmask.settings.presets import PRESETS, split_preset
from unmask.settings.resolution import resolve, sampled_as_asked
from unmask.text.framing import Holes
from unmask.text.messages import Raw
from unmask.web.limits import LIMITS, admit

MOST_LOGPROBS = 5  # the candidates that a step reports
_SUFFIX_TOKENS = 16  # OpenAI's default for a completion
# What cannot be honoured, with the values that ask for nothing.
_NEUTRAL: dict[str, tuple[Any, ...]] = {
    "tools": ([],),
    "functions": ([],),
    "tool_choice": ("none", "auto"),
    "function_call": ("none", "auto"),
    "parallel_tool_calls": (True, False),
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "logit_bias": ({},),
    "min_p": (0,),
    "repetition_penalty": (1,),
    "best_of": (1,),
    "echo": (False,),
    "store": (False,),
    "modalities": (["text"],),
    "service_tier": ("auto", "default"),
    "reasoning_effort": ("none",),
    "verbosity": ("medium",),
    **dict.fromkeys(("audio", "prediction", "web_search_options"), ()),
}
_UNSET = ("stop", ""), ("top_k", -1)  # as some clients write it
_LABELS = "model", "user", "metadata", "safety_identifier", "prompt_cache_key"  # change no answer


class BadParameter(SettingsError):
    def __init__(self, name: str, fault: str) -> None:
        super().__init__(f"{name} {fault}.")
        self.name = name


@dataclass(frozen=True)
class Call:
    chat: bool
    requests: list[Request]  # one for each choice
    samples: int  # of each prompt
    stream: bool
    with_usage: bool  # in a stream
    logprobs: int | None  # how many alternatives
    suffix_stops: list[str]  # an infill takes none, so they are applied afterwards


def read_call(body: Any, engine: Engine, chat: bool) -> Call:
    if not isinstance(body, dict):
        raise SettingsError("The body must be a JSON object.")
    body = {
        name: value for name, value in body.items() if value is not None and name not in _LABELS
    }
    for name in body.keys() & _NEUTRAL.keys():
        if body.pop(name) not in _NEUTRAL[name]:
            raise BadParameter(name, "is not supported by this server")
    samples = _taken(body, "n", int, 1, range(1, LIMITS["samples"] + 1))
    stream, options = _taken(body, "stream", bool, False), _taken(body, "stream_options", dict, {})
    if options and not stream:
        raise BadParameter("stream_options", "needs stream")
    logprobs, suffix = _logprobs(body, chat), "" if chat else _taken(body, "suffix", str, "")
    prompts = (
        [_messages(_taken(body, "messages", list, None))]
        if chat
        else _prompts(body.pop("prompt", None))
    )
    if samples * len(prompts) > LIMITS["samples"]:
        raise BadParameter("prompt", f"and n may ask for {LIMITS['samples']} answers together")

    settings, stops = _settings(body, samples, engine), []
    if suffix:
        _, given = split_preset(settings)
        settings = {k: v for k, v in settings.items() if k not in ("stop", "length")}
        stops, size = given.get("stop", []), given.get("length", _SUFFIX_TOKENS)
        admitted = [
            admit(engine, None, settings, Holes([str(one), suffix], [size])) for one in prompts
        ]
    else:
        admitted = [admit(engine, one, settings) for one in prompts]
    requests = [copy for one in admitted for copy in one.copies(samples)]
    return Call(
        chat, requests, samples, stream, bool(options.get("include_usage")), logprobs, stops
    )


def _taken(
    body: dict[str, Any], name: str, kind: type, default: Any, among: range | None = None
) -> Any:
    if name not in body and default is not None:
        return default
    value = body.pop(name, None)
    if type(value) is not kind or (among and value not in among):
        wanted = {bool: "true or false", dict: "an object", list: "a list", str: "text"}.get(kind)
        raise BadParameter(name, f"must be {f'{among[0]} to {among[-1]}' if among else wanted}")
    return value


def _logprobs(body: dict[str, Any], chat: bool) -> int | None:
    counts = range(MOST_LOGPROBS + 1)
    if not chat:
        return _taken(body, "logprobs", int, 0, counts) if "logprobs" in body else None
    wanted, count = (
        _taken(body, "logprobs", bool, False),
        _taken(body, "top_logprobs", int, 0, counts),
    )
    if count and not wanted:
        raise BadParameter("top_logprobs", "needs logprobs")
    return count if wanted else None


def _messages(messages: list[Any]) -> list[Any]:
    def plain(message: Any) -> Any:
        if not isinstance(message, dict):
            return message
        for name in ("tool_calls", "function_call", "audio", "name"):
            if message.get(name):
                raise BadParameter("messages", f"hold {name}, which this server does not support")
        content, role = message.get("content"), message.get("role")
        if isinstance(content, list):
            texts = [part.get("text") if isinstance(part, dict) else None for part in content]
            if not all(isinstance(text, str) for text in texts):
                raise BadParameter("messages", "may hold only parts of the type text")
            content = "\n".join(map(str, texts))
        return {"role": "system" if role == "developer" else role, "content": content}

    return [*map(plain, messages)]


def _prompts(prompt: Any) -> list[Any]:
    prompts = prompt if isinstance(prompt, list) and prompt else [prompt]
    if not all(isinstance(one, str) for one in prompts):
        raise BadParameter("prompt", "must be text or a list of texts")
    return [*map(Raw, prompts)]


def _settings(body: dict[str, Any], samples: int, engine: Engine) -> dict[str, Any]:
    """Whatever is left in the body is a setting of ours. None may be given twice and differ."""
    stated = [(name, name, value) for name, value in _taken(body, "settings", dict, {}).items()]
    shape = _shape(_taken(body, "response_format", dict, {}))
    stated += [("response_format", name, value) for name, value in shape.items()]
    for name in ("max_tokens", "max_completion_tokens"):
        if name in body:
            stated.append(
                (name, "length", _taken(body, name, int, None, range(1, LIMITS["length"] + 1)))
            )
    stated += [(name, name, value) for name, value in body.items() if (name, value) not in _UNSET]
    settings: dict[str, Any] = {}
    for parameter, name, value in stated:
        if name in settings and settings[name] != value:
            raise BadParameter(parameter, f"disagrees with another {name} in the request")
        settings[name] = value
    return _as_openai_means_them(({"temperature": 1} if samples > 1 else {}) | settings, engine)


def _as_openai_means_them(settings: dict[str, Any], engine: Engine) -> dict[str, Any]:
    name, given = split_preset(settings)
    usual = resolve({"preset": name}, engine.abilities)
    more: dict[str, Any] = {}
    # A generous max_tokens must not spread the preset's steps thin.
    fixed = "steps" in PRESETS[name or engine.abilities.default_preset].values
    if fixed and "steps" not in given and given.get("length", 0) > usual.length:
        more["steps"] = min(usual.steps * given["length"] // usual.length, LIMITS["steps"])
    return sampled_as_asked(settings | more, engine.abilities)


def _shape(wanted: dict[str, Any]) -> dict[str, Any]:
    kind, described = wanted.get("type", "text"), wanted.get("json_schema")
    if kind == "json_schema" and isinstance(described, dict) and "schema" in described:
        return {"json_schema": described["schema"]}
    if kind not in ("text", "json_object"):
        raise BadParameter(
            "response_format", "must be text, json_object, or json_schema with a schema"
        )
    return {"json_schema": {"type": "object"}} if kind == "json_object" else {}
