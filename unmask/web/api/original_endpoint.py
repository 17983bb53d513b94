"""`/generate`: the original Space's endpoint, which yields a status line and HTML."""

import inspect
import json
import threading
import time
from collections.abc import Iterator
from contextlib import closing, nullcontext
from html import escape
from typing import Any

import gradio as gr

from unmask.engine.plain_frames import Plain
from unmask.web.api.endpoints import told_to_the_client
from unmask.web.api.gradio_faults import has_left
from unmask.web.api.original_call import OriginalCall
from unmask.web.limits import admit
from unmask.web.worker import Worker, place_among

_FINISHES = {"ending": "answer finished ({})", "time": "stopped at the time limit"}


def add_endpoint(worker: Worker) -> None:
    engine, fields = worker.engine, OriginalCall.model_fields
    pausing = threading.Semaphore(worker.limits["paused_requests"])
    refusal = "Too many calls with pause_per_step are running; try again, or leave it at 0."

    def generate(*arguments: Any) -> Iterator[tuple[str, str]]:
        """A drop-in for the /generate of the Space Ruurd/llada-8b-instruct.

        As there, revisable_tokens must stay false; use remask with /decode.
        """
        with told_to_the_client():
            call = OriginalCall.of(dict(zip(fields, arguments, strict=False)))
            settings, notes = call.settings(engine.abilities.table_orders)
            request = admit(engine, call.prompt, settings, limits=worker.limits)
            view = _View(
                call,
                notes + call.idle(settings, request.settings, engine.abilities),
                engine.checkpoint.eos_id,
            )
            place = place_among(pausing, refusal) if call.pause_per_step else nullcontext()
            with place, closing(worker.frames([request], has_left())) as frames:
                for _, frame in frames:
                    view.add(frame)
                    yield view.status(frame), view.html(frame)
                    if not frame["result"]:
                        time.sleep(call.pause_per_step)  # here: the GPU worker does not wait

    # Gradio reads the parameters from the signature and the hints.
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    hints = {name: field.annotation for name, field in fields.items()}
    parameters = [
        inspect.Parameter(n, kind, default=fields[n].default, annotation=hints[n]) for n in fields
    ]
    generate.__signature__ = inspect.Signature(parameters, return_annotation=tuple[str, str])  # type: ignore[attr-defined]
    generate.__annotations__ = {**hints, "return": tuple[str, str]}
    # None of these waits in Gradio's queue, which they could fill while they pause.
    gr.api(generate, concurrency_limit=None)


class _View:
    def __init__(self, call: OriginalCall, notes: list[str], eos_id: int | None) -> None:
        self._call, self._notes, self._eos_id = call, notes, eos_id
        self._commits: dict[int, tuple[int, float]] = {}  # position -> forward, confidence
        self._predictions = self._overruled = self._block = 0
        self._block_length = min(call.block_length, call.max_new_tokens)

    def add(self, frame: Plain) -> None:
        confidence = {one["position"]: one["confidence"] for one in frame["predictions"]}
        self._commits |= {
            i: (frame["forwards"], confidence[i]) for i in (*frame["committed"], *frame["edited"])
        }
        if confidence:  # a step may write only beyond the answer's length
            self._block = min(confidence) // self._block_length
        self._predictions += frame["open_positions"]
        self._overruled += frame["overruled"]

    def status(self, frame: Plain) -> str:
        call, result = self._call, frame["result"]
        blocks = -(-call.max_new_tokens // self._block_length)
        mean = sum(confidence for _, confidence in self._commits.values()) / max(
            1, len(self._commits)
        )
        parts = [
            f"Denoising step {frame['forwards']}/{call.num_steps}",
            f"{frame['end']} output tokens",
            f"mean confidence {mean:.3f}",
            *([f"block {self._block + 1}/{blocks}"] if blocks > 1 else []),
            f"retained {len(self._commits)} tokens",
        ]
        if call.adaptive_parallel_decoding:
            parts += [
                f"APD threshold {frame['threshold']:.3f}",
                f"committed {len(frame['committed'])}",
            ]
            parts += [f"forwards {frame['forwards']}"]
            if None not in frame["pieces"][: (self._block + 1) * self._block_length]:
                parts.append("block committed")
        if result and result["finish_reason"] in _FINISHES:
            eos = frame["token_ids"][frame["end"] :][:1] == [self._eos_id]
            parts.append(_FINISHES[result["finish_reason"]].format("EOS" if eos else "EOT"))
            if self._block + 1 < blocks:
                parts.append("remaining blocks skipped")
        metrics = self._metrics(frame) if call.measure_decoding else []
        return "\n\n".join([" · ".join(parts + self._notes), *metrics])

    def _metrics(self, frame: Plain) -> list[str]:
        result, forwards = frame["result"], frame["forwards"]
        if not result:
            return []
        inference = {
            "denoising_forward_passes": forwards,
            "elapsed_ms": 1000 * result["seconds"],
            "adaptive_parallel_decoding": self._call.adaptive_parallel_decoding,
        }
        decoding = {
            "selector_calls": forwards,
            "editable_predictions": self._predictions,
            "changed_predictions": self._overruled,
            "changed_fraction": self._overruled / max(1, self._predictions),
            "selector_ms": 1000 * result["guidance_seconds"],
            "mean_selector_ms": 1000 * result["guidance_seconds"] / forwards,
        }
        lines = [
            f"Inference metrics: {json.dumps(inference)}",
            f"Decoding metrics: {json.dumps(decoding)}",
        ]
        return lines[: 1 + self._call.guided]

    def html(self, frame: Plain) -> str:
        spans = "".join(
            self._span(i, piece, frame) for i, piece in enumerate(frame["pieces"][: frame["end"]])
        )
        done = self._call.num_steps if frame["result"] else frame["forwards"]
        return (
            f'<progress max="{self._call.num_steps}" value="{done}"></progress>'
            f'<div style="white-space:pre-wrap">{spans}</div>'
            f"<textarea readonly>{escape(frame['text'])}</textarea>"
        )

    def _span(self, position: int, piece: str | None, frame: Plain) -> str:
        if piece is None:
            title = f"position {position}, masked at iteration {frame['forwards']}"
            return f'<span style="background:#ccc" title="{title}">MASK</span>'
        forward, confidence = self._commits[position]
        colour = {
            "No coloring": "inherit",
            "Prediction probability": f"hsl({120 * confidence:.0f} 70% 35%)",
            "Prediction iteration": f"hsl(215 80% {65 - 40 * forward / self._call.num_steps:.0f}%)",
        }[self._call.trajectory_color_mode]
        title = f"position {position}, iteration {forward}, probability {confidence:.3f}"
        return f'<span style="color:{colour}" title="{title}">{escape(piece)}</span>'
