"""What one request to a server may ask for. The library and the command line have no such cap."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from unmask.engine.costs import bytes_a_token
from unmask.engine.engine import Engine
from unmask.engine.requests import Request
from unmask.errors import SettingsError, UnmaskError
from unmask.models.loading.hardware import on_zerogpu
from unmask.settings.presets import Given
from unmask.text.holes import Holes
from unmask.text.messages import Messages, TokenIds, as_messages

Limits = Mapping[str, Any]

LIMITS = {
    "prompt_characters": 32_000,
    "prompt_messages": 200,
    "prompt_tokens": 3072,
    "length": 1024,
    "steps": 1024,
    "lattice_top_k": 100,
    "drafts": 8,
    "samples": 16,
    "queue": 64,
    "concurrent_requests": 32,
    "paused_requests": 8,
    "run_seconds": 600,
    "batch_tokens": 32_768,
    "body_megabytes": 2,
    "gpu_workers": 4,
    "gpu_seconds": 75,  # ZeroGPU asks for 1.5 times this; an anonymous visitor has 120
    "trace_megabytes": 32,
}
_CHARACTERS_A_TOKEN = 10  # more than ordinary text has, so that tokens are what counts


def check_changes(changes: Limits) -> None:
    for name, value in changes.items():
        if name not in LIMITS:
            raise UnmaskError(
                f"There is no limit {name!r:.40}; the limits are {', '.join(LIMITS)}."
            )
        kinds = (int, float) if name == "run_seconds" else (int,)
        if type(value) not in kinds or not value > 0:
            raise UnmaskError(
                f"The limit {name} must be a whole number above 0, not {value!r:.40}."
            )


def limits_for(engine: Engine, changes: Limits) -> dict[str, Any]:
    """Off ZeroGPU, a prompt may be as long as the model can read."""
    check_changes(changes)
    tokens = LIMITS["prompt_tokens"] if on_zerogpu() else engine.checkpoint.context
    tokens = changes.get("prompt_tokens", tokens)
    fitting = engine.scheduler.memory / max(1, bytes_a_token(engine.model))
    return {
        **LIMITS,
        "prompt_tokens": tokens,
        "prompt_characters": max(LIMITS["prompt_characters"], _CHARACTERS_A_TOKEN * tokens),
        "batch_tokens": int(min(LIMITS["batch_tokens"], fitting)),
        **changes,
    }


def admit(
    engine: Engine, prompt: Any, settings: Any, infill: Any = None, limits: Limits = LIMITS
) -> Request:
    """Checks everything, the cheapest first, before a GPU is asked for."""
    if not isinstance(prompt, TokenIds):
        messages = [] if prompt is None and infill is not None else as_messages(prompt)
        check_prompt(limits, messages, *(infill.given if isinstance(infill, Holes) else [infill]))
    return admit_settings(engine, settings, limits, lambda s: engine.prepare(prompt, s, infill))


def check_prompt(limits: Limits, messages: Messages, *edited: Any) -> None:
    """A text to infill or to edit counts as a part of the prompt."""
    texts = [*edited, *(message["content"] for message in messages)]
    texts += [json.dumps(one["tool_calls"]) for one in messages if "tool_calls" in one]
    _prompt_within(limits, "messages", len(messages))
    _prompt_within(limits, "characters", sum(len(one) for one in texts if isinstance(one, str)))


def admit_settings(
    engine: Engine, settings: Any, limits: Limits, prepare: Callable[[Given], Request]
) -> Request:
    """Checks the settings before and after `prepare` makes a request of them."""
    given, most = as_settings(settings), limits["length"]
    check_given(engine, given, limits)
    notices = []
    if (given.get("max_length") or 0) > most:
        notices = [
            f"The answer may have at most {most:,} tokens on this server, so the maximum of "
            f"{given['max_length']:,} was lowered."
        ]
        given = given.changed(max_length=most)
    request = prepare(given)
    if request.encoded.template is None and request.settings.cap > most:  # by a default
        request = prepare(given.changed(max_length=most))

    encoded, length = request.encoded, request.settings.length
    written = int(encoded.open(length).sum())
    _prompt_within(limits, "tokens", len(encoded.before) + length - written)
    within(limits, "length", written)
    if request.settings.uses_lattice:
        within(limits, "top_k", request.settings.top_k, limit="lattice_top_k")
    return replace(request, notices=request.notices + notices)


def as_settings(settings: Any) -> Given:
    if not isinstance(settings, Mapping | None):
        raise SettingsError(f"settings must be an object, not {type(settings).__name__}.")
    return Given.of({} if settings is None else settings)


def within(limits: Limits, name: str, value: int, limit: str | None = None, spare: int = 0) -> None:
    most = limits[limit or name] + spare
    if value > most:
        raise SettingsError(f"{name} may be at most {most:,} on this server, not {value:,}.")


def check_given(engine: Engine, given: Mapping[str, Any], limits: Limits) -> None:
    for name in ("length", "drafts"):
        within(limits, name, given.get(name, 0))
    within(limits, "beams", given.get("beams", 0), limit="drafts")
    within(limits, "min_tokens", given.get("min_tokens", 0), limit="length")
    spare = 0  # a model's own blocks are filled up, which takes steps too
    if own := engine.abilities.traits.block:
        within(limits, "block_length", spare := given.get("block_length", own), limit="length")
    within(limits, "steps", given.get("steps", 0), spare=2 * spare)
    for name, value in given.items():
        if not _fits_64_bits(value):
            raise SettingsError(f"{name} must fit in 64 bits, and 100 levels, on this server.")
    rendered = [given.get("tools"), given.get("template_arguments")]  # into the prompt
    _prompt_within(limits, "characters", len(json.dumps(rendered, ensure_ascii=False)))


def _fits_64_bits(value: Any, depth: int = 0) -> bool:
    """Else Gradio cannot write the result, and drops the client's other jobs with it."""
    if isinstance(value, dict | list):
        inside = value.values() if isinstance(value, dict) else value
        return depth < 100 and all(_fits_64_bits(one, depth + 1) for one in inside)
    return not isinstance(value, int) or -(2**63) <= value < 2**64


def _prompt_within(limits: Limits, unit: str, size: int) -> None:
    most = limits[f"prompt_{unit}"]
    if size > most:
        raise UnmaskError(
            f"The prompt is too long: {size:,} {unit}, where this server takes {most:,}."
        )
