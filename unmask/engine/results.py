"""Turns a finished row into its result."""

import math
from bisect import bisect_left

import numpy as np

from decoding.loop import Row
from decoding.steps import Step
from decoding.types import Floats
from unmask.constraints.token_automata import check
from unmask.engine.requests import Request
from unmask.models.checkpoint import Checkpoint
from unmask.runs.results import Result
from unmask.settings.schema import is_constrained
from unmask.text.answers import answer_and_reasoning, filled_holes
from unmask.text.stops import first_stop
from unmask.tools.calls import ToolCall, text_and_calls
from unmask.tools.declarations import toolset_of


def result_of(
    request: Request, step: Step, row: Row, checkpoint: Checkpoint, seconds: float, guidance: float
) -> Result:
    """Builds the result of a row from its last step."""
    ids, stops, notices = step.token_ids, request.settings.stop, [*request.notices]
    ending = request.vocabulary(checkpoint).first_ending(ids)
    kept = min(ending + 1, len(ids)) if request.settings.early_stop else len(ids)
    has_ended = ending < len(ids) or request.encoded.template is not None  # an infill is whole
    reason = "time" if not step.done else "ending" if has_ended else "length"
    text, reasoning = answer_and_reasoning(ids, request.encoded, checkpoint)

    def holds_a_stop(count: int) -> bool:
        return first_stop(request.text(ids[:count], checkpoint), stops) is not None

    if step.done and stops and holds_a_stop(step.settled):
        kept = bisect_left(range(step.settled), True, key=holds_a_stop)
        text, ending, reason = request.text(ids[: step.settled], checkpoint), kept - 1, "stop"
    if request.pattern and step.done:
        check(text, request.pattern)
    text, calls = text[: first_stop(text, stops)], list[ToolCall]()
    if toolset := toolset_of(vars(request.settings)):
        text, calls = text_and_calls(text)
    if row.constraint and step.done:
        was_cut = row.constraint.closed_by_length(row.canvas, checkpoint.family.traits.sees_ahead)
        inherited = _is_the_parents_cut_answer(request, ids[:ending], checkpoint)
        reason = "length" if inherited or was_cut else "ending"
        # A model that has tools may answer in free text, which the length merely cuts off.
        is_free = (
            toolset and not calls and not is_constrained(vars(request.settings) | {"tools": []})
        )
        if reason == "length" and not is_free:
            notices.append(_closed_early(request, row.canvas.cap, inherited, bool(reasoning)))
    if not step.done:
        risk = f" and may break {request.pattern['name']}" if request.pattern else ""
        notices.append(f"Time ran out, so the answer is incomplete{risk}.")
    canvas, cached = row.canvas, row.prefill.cached if row.prefill else {}
    is_written = ~canvas.given & (canvas.answer != canvas.vocabulary.mask_id)
    steps = [step or None for step in (canvas.commit_steps * is_written).tolist()]
    reached = max(kept, canvas.plan.block.stop)

    def logs(probs: Floats) -> list[float | None]:
        values = np.where(is_written & ~canvas.open, np.log(probs.clip(1e-300, 1)), np.nan)
        return [None if math.isnan(value) else value for value in values[:kept].tolist()]

    return Result(
        text=text,
        token_ids=ids[:kept],
        forwards=step.forwards,
        seconds=seconds,
        finish_reason=reason,
        settings=request.settings.model_dump(),
        tokens=len(row.canvas.commitments(slice(0, min(ending + 1, len(ids))))),
        guidance_seconds=guidance,
        reasoning=reasoning,
        notices=notices,
        logprobs=logs(canvas.own_probs),
        tokens_read=row.tokens_read - sum(cached.values()),
        tokens_cached=min(cached.get(0, 0), canvas.start),  # a branch may reuse answer too
        holes=filled_holes(ids, request.encoded, checkpoint),
        tool_calls=calls,
        prompt_ids=[*request.encoded.before],
        commit_steps=steps[:kept],
        sampling_logprobs=logs(canvas.draw_probs),
        canvas_ids=canvas.answer[:reached].tolist(),
        canvas_steps=steps[:reached],
    )


def _is_the_parents_cut_answer(request: Request, ids: list[int], checkpoint: Checkpoint) -> bool:
    cut = request.resumption and request.resumption.cut_answer
    return bool(cut and cut[: request.vocabulary(checkpoint).first_ending(cut)] == ids)


def _closed_early(request: Request, cap: int, inherited: bool, has_thought: bool) -> str:
    what = "answer or its thought" if has_thought else "answer"
    more = "length" if request.settings.max_length is None else "max_length"
    advice = f"raise {more}" if request.encoded.template is None else "make its holes longer"
    cause = f"because more would not fit in {cap:,} tokens"
    if inherited:
        cause, advice = "in the run that this one branches from", f"start again and {advice}"
    return (
        f"The {what} was closed early {cause}, so it has the required format but may be "
        f"incomplete; {advice}."
    )
