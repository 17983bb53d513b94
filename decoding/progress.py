"""A step's effect on its canvas as JSON values, from which a run can be taken up again."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from decoding.canvas import Canvas
from decoding.schedule import Schedule
from decoding.types import StepPlan

Progress = Mapping[str, Any]


def progress_of(canvas: Canvas, changed: Iterable[int], whole: bool) -> dict[str, Any]:
    """A row's first step gives the `whole` canvas, and each later one what it changed."""
    plan, generator = canvas.plan, canvas.rng.bit_generator.state
    pinned = np.setdiff1d(np.flatnonzero(canvas.given[: canvas.length]), canvas.prefilled).tolist()
    everything = canvas.written(slice(0, len(canvas.open))).tolist() + pinned if whole else []
    draws = generator["state"]["state"], generator["has_uint32"], generator["uinteger"]
    positions = sorted({*changed, *everything})
    columns = canvas.answer, canvas.confidence, canvas.own_probs, canvas.commit_steps
    drawn = np.nan_to_num(canvas.draw_probs)
    written = zip(
        positions, *(column[positions].tolist() for column in (*columns, drawn)), strict=True
    )
    return {
        # Position, id, confidence, own probability, step, and the draw's probability or else 0.
        "written": [*map(list, written)],
        "whole": whole,
        "pinned": pinned,
        "tick": [*_window_of(plan), plan.index] if plan.steps else None,  # the plan
        "tentative": bool(canvas.open[canvas.written(plan.window)].any()),
        "memory": dict(canvas.memory),
        # In hexadecimal, since JavaScript would round such numbers.
        "rng": " ".join(f"{number:x}" for number in draws),
    }


def write(canvas: Canvas, written: Iterable[Any]) -> None:
    for position, token, confidence, own, *origin in written:
        if position < len(canvas.open) and not canvas.given[position]:
            canvas.answer[position] = token
            canvas.open[position] = token == canvas.vocabulary.mask_id
            canvas.confidence[position], canvas.own_probs[position] = confidence, own
            step, drawn = origin or (0, 0)  # a trace before version 4 has neither
            canvas.commit_steps[position], canvas.draw_probs[position] = step, drawn or np.nan


def resume_draws(canvas: Canvas, progress: Progress) -> None:
    state, has_half, half = (int(part, 16) for part in progress["rng"].split())
    generator = dict(canvas.rng.bit_generator.state)
    generator["state"] = generator["state"] | {"state": state}
    canvas.rng.bit_generator.state = generator | {"has_uint32": has_half, "uinteger": half}


def resume_window(canvas: Canvas, schedule: Schedule, progress: Progress, revises: bool) -> None:
    """If the window is laid out as it was. If not, the schedule works out how far it has come."""
    if not progress["tick"] or canvas.given.all():
        return
    *window, index = progress["tick"]
    if _window_of(plan := schedule.window_at(window[0], canvas)) == window:
        canvas.plan, canvas.memory = replace(plan, index=index), dict(progress["memory"])
        canvas.hold_open(plan.window, revises and progress["tentative"])


def _window_of(plan: StepPlan) -> list[int]:
    return [plan.window.start, plan.window.stop, plan.holes, plan.steps]
