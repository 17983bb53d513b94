"""The JSON endpoints. Gradio does not check types, so the worker does."""

# mypy: disable-error-code="type-arg"
# Gradio builds its schema from the hints, which must be a bare list or dict.

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import gradio as gr

from unmask._version import __version__
from unmask.engine.plain_frames import run_header
from unmask.engine.requests import Request
from unmask.errors import UnmaskError
from unmask.runs import traces
from unmask.runs.recorder import Recorder
from unmask.settings.resolution import resolve, usable_presets
from unmask.settings.schema import Settings
from unmask.web.api.gradio_faults import has_left
from unmask.web.worker import Worker


def shared_queue() -> dict[str, Any]:
    return {"concurrency_id": "model", "concurrency_limit": "default"}


@contextmanager
def told_to_the_client() -> Iterator[None]:
    """Turns our errors into Gradio's, whose messages reach the caller."""
    try:
        yield
    except UnmaskError as error:
        raise gr.Error(str(error), print_exception=False) from None


def add_endpoints(worker: Worker) -> None:
    # Gradio wants the yielded type as the return type.
    def decode(prompt: str | list, settings: dict | None = None) -> dict:  # type: ignore[misc]
        """Streams one JSON frame for each step. The last frame also holds the result's fields."""
        with (
            told_to_the_client(),
            closing(worker.frames([worker.admit(prompt, settings)], has_left())) as frames,
        ):
            for _, frame in frames:
                result = frame.pop("result")
                yield {**frame, **(result or {}), "done": bool(result)}

    def answer(prompt: str | list, settings: dict | None = None) -> dict:
        """Returns only the result: text, token_ids, forwards, seconds, finish_reason, settings."""
        return worker.result(worker.admit(prompt, settings), has_left())

    def infill(text: str, settings: dict | None = None, prompt: str | list | None = None) -> dict:
        """Fills each [MASK], [MASK*4], [MASK*0-6] or [MASK*?], and returns the result."""
        request = worker.admit(prompt, settings, "" if text is None else text)
        return worker.result(request, has_left())

    def rewrite(
        text: str,
        start: int,
        end: int,
        n: int = 4,
        settings: dict | None = None,
        prompt: str | None = None,
    ) -> list:
        """Returns up to n results with other words for text[start:end], the best first."""
        request = worker.admit_rewrite(text, start, end, n, settings, prompt)
        return worker.result(request, has_left()).get("versions", [])

    def proofread(text: str, threshold: float | None = None) -> list:
        """Returns the doubtful words, each with start, end, text, replacements and score."""
        request = worker.admit_proofread(text, threshold)
        return worker.result(request, has_left()).get("suggestions", [])

    def trace(
        prompt: str | list | None, settings: dict | None = None, infill: str | None = None
    ) -> dict:
        """Returns a trace of the run: every step, and the result. /branch takes it."""
        request = worker.admit(prompt, settings, infill)
        return recorded(request, run_header(worker.engine, request, prompt, infill, ""))

    def branch(
        trace: dict,
        step: int,
        pins: dict | None = None,
        reopen: list | None = None,
        settings: dict | None = None,
    ) -> dict:
        """Goes on from the first steps of a trace's last run, and returns the new run's trace."""
        run = traces.runs_of(trace, "trace")[-1]
        request = worker.admit_branch(run, step, pins, reopen, settings)
        return recorded(request, run_header(worker.engine, request, None, None, ""))

    def recorded(request: Request, header: dict[str, Any]) -> dict[str, Any]:
        recorder = Recorder(header)
        for _, frame in worker.frames([request], has_left()):
            recorder.add(frame)
        return {**traces.STAMP, "runs": [recorder.run]}

    def describe() -> dict:
        """The model, its tables, the presets, the limits and the settings' JSON schema."""
        return description

    description = _description(worker)
    plain: list[Any] = [answer, infill, rewrite, proofread, trace, branch]
    for endpoint in (decode, *map(told_to_the_client(), plain)):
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
        "version": __version__,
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
        "default_settings": worker.defaults,
        "limits": worker.limits,
        "settings_schema": schema,
    }
