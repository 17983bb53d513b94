"""Turns a request body into requests that the server has admitted."""

import re
from dataclasses import dataclass, replace
from typing import Any

from decoding.choosing.choice import LEADING
from unmask.engine.requests import Request
from unmask.models.tokenizers.tokenizer import Tokenizer
from unmask.settings.presets import Given, for_sampling
from unmask.text.holes import Holes
from unmask.tools.declarations import toolset_of
from unmask.web.openai.bodies import BadParameter, Body, ChatBody, Json, asked_for
from unmask.web.worker import Worker

_SUFFIX_TOKENS = 32  # the most that is written before a suffix, unless `length` is given
_TOOL_HINTS = "allowed_callers", "async", "defer_loading", "output_schema"


@dataclass(frozen=True)
class ApiCall:
    """One call of the API."""

    body: Body
    requests: list[Request]  # one for each choice
    # Stop strings that are applied to the text afterwards. While decoding they would cut off a
    # suffix or a tool call.
    late_stops: list[str]


def admit_call(body: Body, worker: Worker) -> ApiCall:
    prompts, most = body.prompts(), worker.limits["samples"]
    if body.n * len(prompts) > most:
        raise BadParameter("n", f"times the number of prompts may be at most {most} on this server")
    settings = _settings(body)
    notices = _drop_unusable_tools(settings)
    tokenizer, own = worker.engine.checkpoint.tokenizer, settings.get("template_arguments") or {}
    if (arguments := _reasoning_arguments(body.reasoning_effort, tokenizer)) and type(own) is dict:
        settings["template_arguments"] = arguments | own
    given = for_sampling(settings) if body.n > 1 else Given.of(settings)
    notices += _unused(body, tokenizer)

    suffix = getattr(body, "suffix", "")
    is_gap = suffix or body.most_read
    late_stops = given.get("stop", []) if is_gap or toolset_of(given) else []
    if late_stops:
        given = given.changed(stop=[])
    if is_gap:
        size, given = _hole_size(given), given.changed("length", "max_length", "min_tokens")
        gaps = (Holes([str(prompt), suffix], [size], body.most_read) for prompt in prompts)
        admitted = [worker.admit(None, given, gap) for gap in gaps]
    else:
        admitted = [worker.admit(prompt, given) for prompt in prompts]
    scope = body.prompt_cache_key and f"key:{body.prompt_cache_key}"
    admitted = [replace(one, notices=one.notices + notices, cache_scope=scope) for one in admitted]
    return ApiCall(body, [copy for one in admitted for copy in one.copies(body.n)], late_stops)


def _settings(body: Body) -> Json:
    """Collects the settings, and refuses one that is given twice with different values."""
    settings: Json = {}
    for parameter, name, value in body.stated():
        if settings.setdefault(name, value) != value:
            raise BadParameter(parameter, f"disagrees with another {name} in the request")
    return settings


def _drop_unusable_tools(settings: Json) -> list[str]:
    """Keeps the tools that the model can call itself, and returns notices about the rest."""
    if not isinstance(tools := settings.get("tools"), list):
        return []
    skipped, hints, kept = [*filter(None, map(_unusable, tools))], [], []
    for tool in tools:
        match tool:
            case _ if _unusable(tool):
                continue
            case {"function": dict(function)}:
                hints += asked_for({name: function.get(name) for name in _TOOL_HINTS})
                own = {name: value for name, value in function.items() if name not in _TOOL_HINTS}
                tool = tool | {"function": own}
        kept.append(tool)
    settings["tools"], choice = kept, settings.get("tool_choice")
    match choice:
        case {"allowed_tools": {"tools": [*listed]} as allowed}:
            kept, choice = [one for one in listed if not _unusable(one)], allowed.get("mode")
            settings["tool_choice"] = {"allowed_tools": allowed | {"tools": kept}}
    names, why = ", ".join(dict.fromkeys(skipped)), "since only plain functions can be called here"
    if _unusable(choice) or (skipped and choice == "required" and not kept):
        raise BadParameter("tool_choice", f"requires a tool that was skipped, {why}")
    notices = [f"These tools were skipped, {why}: {names:.300}."] * bool(skipped)
    return notices + [f"No effect: a tool's {name}." for name in dict.fromkeys(hints)]


def _unusable(tool: Any) -> str | None:
    """Returns the name of a tool that is no function, or that only code may call."""
    match tool:
        case {"function": {"allowed_callers": ["programmatic"], "name": str(name)}}:
            return name
        case {"type": str(kind)} if kind != "function":
            return str(tool.get("name", kind))
    return None


def _hole_size(given: Given) -> Any:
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
    """Returns what the chat template reads of an effort: the effort itself, or a switch."""
    known = {"reasoning_effort": effort, "enable_thinking": effort != "none"} if effort else {}
    return {name: value for name, value in known.items() if tokenizer.template_reads(name)}


def _unused(body: Body, tokenizer: Tokenizer) -> list[str]:
    notices = [f"No effect on this server: {name:.60}." for name in body.ignored()]
    if (body.alternatives or 0) > LEADING:
        notices.append(f"Each token comes with its {LEADING} best alternatives, and no more.")
    effort = body.reasoning_effort
    if effort not in (None, "none") and not _reasoning_arguments(effort, tokenizer):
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
