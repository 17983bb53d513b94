"""The JSON endpoints. Gradio does not check types, so `admit` does."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from typing import Any

import gradio as gr

import unmask
from unmask.errors import UnmaskError
from unmask.settings.resolution import resolve, usable_presets
from unmask.settings.schema import Settings
from unmask.web.api.gradio_faults import has_left
from unmask.web.limits import LIMITS, admit
from unmask.web.worker import Worker


def shared_queue() -> dict[str, Any]:
    return {"concurrency_id": "model", "concurrency_limit": LIMITS["concurrent_requests"]}


@contextmanager
def told_to_the_client() -> Iterator[None]:
    try:
        yield
    except UnmaskError as error:
        raise gr.Error(str(error), print_exception=False) from None


def add_endpoints(worker: Worker) -> None:
    engine = worker.engine

    def frames(
        prompt: Any, settings: Any, infill: Any, every: bool
    ) -> Generator[dict[str, Any], None, None]:
        with told_to_the_client():
            request = admit(engine, prompt, settings, infill)
            with closing(worker.frames([request], has_left(), every)) as running:
                yield from (frame for _, frame in running)

    # Gradio reads these hints for its schema, and wants the yielded type as the return type.
    def decode(prompt: str | list, settings: dict | None = None) -> dict:  # type: ignore[type-arg, misc]
        """Streams one JSON frame a forward. The last frame also holds the result's fields."""
        with closing(frames(prompt, settings, None, every=True)) as running:
            for frame in running:
                result = frame.pop("result")
                yield {**frame, **(result or {}), "done": bool(result)}

    def answer(prompt: str | list, settings: dict | None = None) -> dict:  # type: ignore[type-arg]
        """Returns only the result: text, token_ids, forwards, seconds, finish_reason, settings."""
        return result_of(frames(prompt, settings, None, every=False))

    def infill(text: str, settings: dict | None = None, prompt: str | list | None = None) -> dict:  # type: ignore[type-arg]
        """Fills each [MASK] or [MASK*n] in the text, and returns the result."""
        return result_of(frames(prompt, settings, "" if text is None else text, every=False))

    def result_of(running: Iterator[dict[str, Any]]) -> dict[str, Any]:
        return next((frame["result"] for frame in [*running]), {})  # none, if it was cancelled

    def describe() -> dict:  # type: ignore[type-arg]
        """The model, its tables, the presets, the limits and the settings' JSON schema."""
        return description

    description = _description(worker)
    for endpoint in (decode, answer, infill):
        gr.api(endpoint, **shared_queue())
    gr.api(describe, concurrency_limit=None)


def _description(worker: Worker) -> dict[str, Any]:
    engine, checkpoint = worker.engine, worker.engine.checkpoint
    usable = usable_presets(engine.abilities)
    presets = {name: resolve({"preset": name}, engine.abilities).model_dump() for name in usable}
    schema = Settings.model_json_schema()
    for entry in schema["properties"].values():
        entry.pop("default", None)  # they depend on the preset
    schema["properties"]["preset"] = {"enum": usable, "description": "Fills what is left out."}
    return {
        "version": unmask.__version__,
        "model": {
            "name": checkpoint.name,
            "revision": checkpoint.revision,
            "kind": checkpoint.family.kind,
            "chats": checkpoint.chats,
            "context": checkpoint.context,
            "mask_id": checkpoint.vocabulary.mask_id,
            "ending_ids": [*checkpoint.vocabulary.ending_ids],
            "placement": str(engine.model.placement),
            "reason": engine.model.reason,
        },
        "tables": {
            name: {"order": tables.order, "tokens": tables.counts.tokens}
            for name, tables in engine.tables.items()
        },
        "notices": engine.notices,
        "default_preset": engine.abilities.default_preset,
        "presets": {name: {**values, "seed": None} for name, values in presets.items()},
        "limits": worker.limits,
        "settings_schema": schema,
    }
