"""What one request to a server may ask for. The library and the command line have no such cap."""

from collections.abc import Mapping
from typing import Any

from unmask.engine.engine import Engine
from unmask.engine.requests import Request
from unmask.errors import SettingsError, UnmaskError
from unmask.settings.presets import split_preset
from unmask.text.messages import as_messages

LIMITS = {
    "prompt_characters": 32_000,
    "prompt_messages": 200,
    "prompt_tokens": 3072,
    "length": 1024,
    "steps": 1024,
    "lattice_top_k": 100,
    "queue": 64,
    "concurrent_requests": 4,
    "gpu_seconds": 75,  # ZeroGPU asks for 1.5 times this; an anonymous visitor has 120
    "trace_megabytes": 32,
}


def admit(engine: Engine, prompt: Any, settings: Any, infill: str | None = None) -> Request:
    """Checks everything, the cheapest first, before a GPU is asked for."""
    settings = {} if settings is None else settings
    if not isinstance(settings, Mapping):
        raise SettingsError(f"settings must be an object, not {type(settings).__name__}.")
    _, given = split_preset(settings)
    _within("length", given.get("length", 0))
    _within("steps", given.get("steps", 0))
    messages = [] if prompt is None and infill is not None else as_messages(prompt)
    texts = [message["content"] for message in messages] + [
        infill if isinstance(infill, str) else ""
    ]
    _prompt_within("messages", len(messages))
    _prompt_within("characters", sum(map(len, texts)))

    request = engine.prepare(prompt, settings, infill)
    _prompt_within("tokens", len(request.framing.before))
    _within("length", request.settings.length)
    if request.settings.uses_lattice:
        _within("top_k", request.settings.top_k, limit="lattice_top_k")
    return request


def _within(setting: str, value: int, limit: str | None = None) -> None:
    most = LIMITS[limit or setting]
    if value > most:
        raise SettingsError(f"{setting} may be at most {most:,} on this server, not {value:,}.")


def _prompt_within(unit: str, size: int) -> None:
    most = LIMITS[f"prompt_{unit}"]
    if size > most:
        raise UnmaskError(
            f"The prompt is too long: {size:,} {unit}, where this server takes {most:,}."
        )
