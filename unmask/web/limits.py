"""What one request to a server may ask for. The library and the command line have no such cap."""

import math
from collections.abc import Mapping
from typing import Any

from unmask.engine.engine import Engine
from unmask.engine.requests import Request
from unmask.errors import SettingsError, UnmaskError
from unmask.models.loading.hardware import free_bytes, on_zerogpu
from unmask.settings.presets import split_preset
from unmask.text.framing import Holes
from unmask.text.messages import as_messages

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
# For handlers, which mostly wait: every place, and room for the calls that need none.
THREADS = LIMITS["concurrent_requests"] + LIMITS["queue"] + 32


def admit(engine: Engine, prompt: Any, settings: Any, infill: Any = None) -> Request:
    """Checks everything, the cheapest first, before a GPU is asked for."""
    settings = {} if settings is None else settings
    if not isinstance(settings, Mapping):
        raise SettingsError(f"settings must be an object, not {type(settings).__name__}.")
    _, given = split_preset(settings)
    _within("length", given.get("length", 0))
    _within("drafts", given.get("drafts", 0))
    spare = 0  # a model's own blocks are filled up, which takes steps too
    if own := engine.abilities.traits.block:
        _within("block_length", spare := given.get("block_length", own), limit="length")
    _within("steps", given.get("steps", 0), spare=2 * spare)
    for name, value in given.items():
        if not _fits_64_bits(value):
            raise SettingsError(f"{name} must fit in 64 bits, and 100 levels, on this server.")
    messages = [] if prompt is None and infill is not None else as_messages(prompt)
    texts = [message["content"] for message in messages]
    texts += infill.given if isinstance(infill, Holes) else [infill] * isinstance(infill, str)
    _prompt_within("messages", len(messages))
    _prompt_within("characters", sum(map(len, texts)))

    request = engine.prepare(prompt, settings, infill)
    _prompt_within("tokens", len(request.framing.before))
    _within("length", request.settings.length)
    if request.settings.uses_lattice:
        _within("top_k", request.settings.top_k, limit="lattice_top_k")
    return request


def default_batch_tokens(engine: Engine) -> int:
    """As many as have their keys and values in half of the free memory."""
    placement = engine.model.placement
    a_token = math.prod(engine.checkpoint.shape.store) * placement.dtype.itemsize
    if engine.abilities.traits.random_noise:  # three copies of a whole block's logits, in float32
        a_token += 12 * engine.checkpoint.shape.vocab_size
    if not a_token or on_zerogpu():
        return LIMITS["batch_tokens"]
    return int(min(LIMITS["batch_tokens"], free_bytes(placement.device) / 2 / a_token))


def _fits_64_bits(value: Any, depth: int = 0) -> bool:
    """Else Gradio cannot write the result, and drops the client's other jobs with it."""
    if isinstance(value, dict | list):
        inside = value.values() if isinstance(value, dict) else value
        return depth < 100 and all(_fits_64_bits(one, depth + 1) for one in inside)
    return not isinstance(value, int) or -(2**63) <= value < 2**64


def _within(setting: str, value: int, limit: str | None = None, spare: int = 0) -> None:
    most = LIMITS[limit or setting] + spare
    if value > most:
        raise SettingsError(f"{setting} may be at most {most:,} on this server, not {value:,}.")


def _prompt_within(unit: str, size: int) -> None:
    most = LIMITS[f"prompt_{unit}"]
    if size > most:
        raise UnmaskError(
            f"The prompt is too long: {size:,} {unit}, where this server takes {most:,}."
        )
