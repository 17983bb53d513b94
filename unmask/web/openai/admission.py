"""A request body, as requests that the server has admitted."""

import re
from dataclasses import dataclass, replace
from typing import Any

from unmask.engine.requests import Request
from unmask.models.tokenizers.tokenizer import Tokenizer
from unmask.settings.presets import for_sampling, split_preset
from unmask.text.holes import Holes
from unmask.tools.declarations import toolset_of
from unmask.web.openai.bodies import BadParameter, Body, ChatBody, Json, TextBody
from unmask.web.worker import Worker

_SUFFIX_TOKENS = 32  # the most that is written before a suffix, unless `length` is given


@dataclass(frozen=True)
class Call:
    body: Body
    requests: list[Request]  # one for each choice
    # Stop strings that are applied to the text afterwards. While decoding they would cut off a
    # suffix or a tool call.
    late_stops: list[str]


def admit_call(body: Body, worker: Worker) -> Call:
    prompts, most = body.prompts(), worker.limits["samples"]
    if body.samples * len(prompts) > most:
        raise BadParameter("n", f"times the number of prompts may be at most {most} on this server")
    settings = _settings(body)
    _, given = split_preset(settings)
    tokenizer = worker.engine.checkpoint.tokenizer
    if arguments := _reasoning_arguments(body.effort, tokenizer):
        settings["template_arguments"] = arguments | given.get("template_arguments", {})
    notices = _unused(body, tokenizer)

    suffix = body.suffix if isinstance(body, TextBody) else ""
    late_stops = given.get("stop", []) if suffix or toolset_of(given) else []
    if late_stops:
        settings["stop"] = []
    if suffix:
        size = _hole_size(given)
        sizing = "length", "max_length", "min_tokens"
        settings = {name: value for name, value in settings.items() if name not in sizing}
        admitted = [worker.admit(None, settings, Holes([str(p), suffix], [size])) for p in prompts]
    else:
        admitted = [worker.admit(prompt, settings) for prompt in prompts]
    admitted = [replace(one, notices=one.notices + notices) for one in admitted]
    return Call(body, [copy for one in admitted for copy in one.copies(body.samples)], late_stops)


def _settings(body: Body) -> Json:
    """None may be given twice with different values."""
    settings: Json = {}
    for parameter, name, value in body.stated():
        if settings.setdefault(name, value) != value:
            raise BadParameter(parameter, f"disagrees with another {name} in the request")
    return for_sampling(settings) if body.samples > 1 else settings


def _hole_size(given: Json) -> Any:
    cap = given.get("max_length")
    if "length" in given:
        if cap and cap < given["length"]:
            raise BadParameter("max_tokens", f"must be at least the length, {given['length']}")
        return given["length"]
    least, most = given.get("min_tokens", 0), min(cap or _SUFFIX_TOKENS, _SUFFIX_TOKENS)
    if least > most:
        raise BadParameter("min_tokens", f"may be at most {most} here; give length for more")
    return most if least == most else range(least, most + 1)


def _reasoning_arguments(effort: str | None, tokenizer: Tokenizer) -> Json:
    """Templates take either an effort or a switch."""
    known = {"reasoning_effort": effort, "enable_thinking": effort != "none"} if effort else {}
    return {name: value for name, value in known.items() if tokenizer.template_reads(name)}


def _unused(body: Body, tokenizer: Tokenizer) -> list[str]:
    notices = []
    if body.effort not in (None, "none") and not _reasoning_arguments(body.effort, tokenizer):
        notices.append(
            "No effect: reasoning_effort, which this model's chat template does not use."
        )
    messages = body.messages if isinstance(body, ChatBody) else []
    reads_names = re.search(r"message(\.name\b|\[.name.\])", tokenizer.codec.template or "")
    if not reads_names and any(one.name and one.role != "tool" for one in messages):
        notices.append(
            "No effect: a message's name, which this model's chat template does not use."
        )
    return notices
