"""A request that goes on from a step of an earlier run. It needs nothing but that run's trace."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from decoding.canvas import Canvas
from unmask.editing.holes import as_shown
from unmask.engine import pin_checks
from unmask.engine.engine import Engine
from unmask.engine.preparation import check_canvas, request_for
from unmask.engine.requests import Request
from unmask.engine.resumption import Resumption
from unmask.errors import SettingsError, UnmaskError
from unmask.runs import traces
from unmask.runs.recorder import pieces_after
from unmask.settings.abilities import layout_of
from unmask.settings.descriptions import descriptions
from unmask.settings.presets import split_preset
from unmask.settings.schema import MOST_STEPS

Recorded = Mapping[str, Any]

# These say what is asked for, rather than how it is decoded, so they outlast a change of preset.
_TASK_GROUPS = "Output", "Chat", "Logits"
_TASK_SETTINGS = "length", "max_length", "min_tokens", "seed"
_MOST_GROWTHS = 256


def prepare_branch(
    engine: Engine, run: Any, step: Any, pins: Any, reopen: Any, settings: Mapping[str, Any]
) -> Request:
    """Builds the request that goes on after `step` of the run's steps, by default all of them."""
    run = traces.checked_run(run)
    count = _step_count(step, len(run["steps"]))
    kept, (_, changes) = run["steps"][:count], split_preset(settings)
    pieces = pieces_after(run["pieces"], kept)
    request = _with_settings(engine, run, settings, changes, len(pieces))
    pins, reopen = _checked_pins(pins), _checked_positions(reopen)
    is_unchanged = not pins and not reopen and request.settings.model_dump() == run["settings"]
    if is_unchanged and _fill_shown(kept) != _fill_shown(run["steps"]):
        count, kept = 0, []  # another fill won later, and a trace holds only the one in view
    history = {name: run[name] for name in ("pieces", "messages", "prompt_ids", "infill")}
    history |= {"steps": kept, "branch": {"step": count, "pins": pins, "reopen": reopen}}
    request = replace(request, history=history)
    if request.encoded.ranges:
        if not kept and not pins and not reopen:
            return request  # the holes find their lengths again
        request = as_shown(engine, request, *_fill_shown(kept))
    request = _as_it_stood(engine, request, run, kept, pieces)
    request = _with_changes(engine, request, pins, reopen)

    canvas = engine.canvas(request)
    layout = layout_of(request.settings, engine.abilities, canvas.start)
    written = np.flatnonzero(~canvas.open[: canvas.length])
    what = "rewrite a token with later text kept in place; branch from an earlier step instead"
    pin_checks.check_in_view(written, canvas, layout, engine.checkpoint, what)
    check_canvas(engine, request, canvas)
    return request


def _fill_shown(steps: Sequence[Recorded]) -> tuple[list[int], list[Any]]:
    """Returns the lengths that self-sizing holes last had in these steps, and what they retyped."""
    shown = (step["progress"] for step in reversed(steps) if step["progress"])
    return next(((p["hole_lengths"], p["retyped"]) for p in shown if p["hole_lengths"]), ([], []))


def with_masks_inserted(run: Recorded, step: int, at: int, count: int, mask_id: int) -> Recorded:
    """Returns the run after `step` steps, with `count` masks put in before position `at`.

    A branch of it can replace one token by several, and keep the tokens that follow.
    """
    kept = run["steps"][:step]
    pieces = pieces_after(run["pieces"], kept)
    pieces[at:at] = [None] * count

    def moved(position: int) -> int:
        return position + count * (position >= at)

    progress = kept[-1]["progress"] or {"pinned": [], "rng": "1 0 0"}
    progress = progress | {"whole": True, "tick": None, "tentative": False, "memory": {}}
    progress["written"] = [[moved(i), *rest] for i, *rest in _written(kept, mask_id)]
    progress["pinned"] = [*map(moved, progress["pinned"])]
    last = kept[-1] | {"length": len(pieces), "changed": [*enumerate(pieces)], "progress": progress}
    return {**run, "steps": [last]}


def _as_it_stood(
    engine: Engine,
    request: Request,
    run: Recorded,
    kept: Sequence[Recorded],
    pieces: Sequence[str | None],
) -> Request:
    """Returns the request for the parent's canvas, which must read as its trace says."""
    checkpoint, last, result = (
        engine.checkpoint,
        kept[-1]["progress"] if kept else None,
        run["result"],
    )
    lengths = {len(run["pieces"]), len(pieces), *(step["length"] or 0 for step in kept)}
    if len(lengths) > _MOST_GROWTHS and run["infill"] is None:
        raise UnmaskError(f"The run's canvas changed its length over {_MOST_GROWTHS} times.")
    was_cut = request.pattern and result and result["finish_reason"] == "length"
    resumption = Resumption(
        steps=len(kept),
        lengths=sorted(length for length in lengths if length <= len(pieces)),
        written=_written(kept, mask_id := checkpoint.vocabulary.mask_id),
        progress=last,
        keeps_its_window=True,
        keeps_its_draws=request.settings.seed == run["settings"]["seed"],
        cut_answer=result["token_ids"] if was_cut and kept else None,
    )
    ids = {position: token for position, token, *_ in resumption.written if token != mask_id}
    # Earlier branches may have moved the pins.
    pins = (
        [(i, ids[i]) for i in last["pinned"] if i in ids and i < len(pieces)]
        if last
        else request.pins
    )
    request = replace(request, resumption=resumption, pins=pins)
    if {*ids.values()} <= checkpoint.tokenizer.tokens.keys() and len(
        pieces
    ) <= request.settings.cap:
        canvas = engine.canvas(request)
        shown = checkpoint.tokenizer.pieces(canvas.answer[: len(pieces)].tolist(), mask_id)
        unchecked = canvas.vocabulary.is_ending(canvas.answer) | canvas.given
        if all(skip or a == b for a, b, skip in zip(shown, pieces, unchecked, strict=False)):
            return request
    raise UnmaskError(
        f"The run's tokens are not those of {checkpoint.name}; load the model that made it."
    )


def _with_changes(
    engine: Engine, request: Request, pins: Mapping[str, str | int], reopen: list[int]
) -> Request:
    parent, resumption = engine.canvas(request), request.resumption
    assert resumption
    pinned = pin_checks.pinned_tokens(pins, engine.checkpoint)
    given = np.isin(np.arange(parent.length), parent.prefilled)
    pin_checks.check_room(pinned, parent.length, given)
    _check_reopened(reopen, pinned, given)
    reopened = _all_reopened(engine, request, parent, pinned, reopen)
    mask = parent.vocabulary.mask_id
    return replace(
        request,
        pins=[
            (i, token) for i, token in (dict(request.pins) | pinned).items() if i not in reopened
        ],
        resumption=replace(
            resumption,
            written=[*resumption.written, *([i, mask, 1.0, 1.0] for i in reopened)],
            keeps_its_window=not (pinned or reopened),
        ),
    )


def _with_settings(
    engine: Engine, run: Recorded, asked: Mapping[str, Any], changes: Mapping[str, Any], size: int
) -> Request:
    parent = run["settings"]
    task = {d.name for d in descriptions() if d.group in _TASK_GROUPS or d.name in _TASK_SETTINGS}
    carried = {name: parent[name] for name in task}
    inherited = None if asked.get("preset") else dict(parent)
    if run["infill"] is None:
        if not engine.abilities.has_endings and changes.get("max_length"):
            # Such a model never grows by itself, so this can only mean a longer canvas.
            changes = {"length": changes["max_length"], **changes}
        length, cap = changes.get("length", parent["length"]), carried["max_length"]
        carried |= {"length": length, "max_length": cap and max(cap, length)}
        if max(length, changes.get("max_length", carried["max_length"]) or 0) < size:
            raise SettingsError(
                f"The canvas has {size} tokens at that step, so length or max_length must be at "
                "least that."
            )
        if inherited:
            steps = -(-parent["steps"] * length // parent["length"])
            inherited |= {"steps": min(steps, MOST_STEPS), "max_length": None}
    return request_for(
        engine,
        run["prompt_ids"] or run["messages"] or None,
        asked,
        run["infill"],
        carried,
        inherited,
    )


def _written(steps: Sequence[Recorded], mask_id: int) -> list[list[Any]]:
    """Finds each position's last entry: its id, its confidence and the model's own probability."""
    written: dict[int, list[Any]] = {}
    for step in steps:
        if progress := step["progress"]:
            written = {} if progress["whole"] else written
            written |= {entry[0]: [*entry] for entry in progress["written"]}
            continue
        # A trace of version 1 or 2 has the same, rounded, among its predictions.
        written |= {position: [position, mask_id, 1.0, 1.0] for position in step["reopened"]}
        changed = {*step["committed"], *step["edited"]}
        for one in step["predictions"]:
            if one["position"] in changed:
                own = [c[2] for c in one["candidates"] if c[0] == one["token_id"]]
                entry = one["token_id"], one["confidence"], min(own, default=one["confidence"])
                written[one["position"]] = [one["position"], *entry]
    return [*written.values()]


def _all_reopened(
    engine: Engine, request: Request, parent: Canvas, pinned: Mapping[int, int], asked: list[int]
) -> set[int]:
    """Adds to the reopened positions those of early endings and of banned phrases."""
    reopened, changed = {*asked}, parent.with_tokens(pinned)
    endings = np.flatnonzero(parent.vocabulary.is_ending(parent.answer) & ~parent.given)
    reach = max(request.settings.min_tokens - 1, *pinned, *asked, -1)
    if len(endings) and endings[0] <= reach:
        reopened |= {*endings.tolist()}
    if find := engine.phrase_finder(request):
        changed.reopen(np.array([*asked], np.int64))
        reopened |= {i for one in find(changed.answer) for i in one.inside if not parent.given[i]}
    return reopened - pinned.keys()


def _step_count(step: Any, steps: int) -> int:
    count = steps if step is None else _whole(step)
    if count is None or not 0 <= count <= steps:
        raise UnmaskError(
            f"step must be a whole number from 0 to {steps}, the steps that the run took, "
            f"not {step!r:.40}."
        )
    return count


def _checked_pins(pins: Any) -> dict[str, str | int]:
    if not isinstance(pins, Mapping | None):
        raise SettingsError(f"pins must map positions to texts, not {pins!r:.60}.")
    pins = pins or {}
    ids = {position: token for position, pin in pins.items() if (token := _whole(pin)) is not None}
    _, checked = split_preset({"pins": {**pins, **dict.fromkeys(ids, "id")}})
    return checked["pins"] | {str(position): token for position, token in ids.items()}


def _checked_positions(reopen: Any) -> list[int]:
    listed = isinstance(reopen, Iterable) and not isinstance(reopen, str | Mapping)
    positions = [*map(_whole, reopen)] if listed else [] if reopen is None else [None]
    if None in positions:
        raise UnmaskError(f"reopen must be a list of positions, not {reopen!r:.60}.")
    return sorted({position for position in positions if position is not None})


def _check_reopened(positions: list[int], pinned: Mapping[int, int], given: Any) -> None:
    for position in positions:
        if not 0 <= position < len(given):
            raise UnmaskError(
                f"reopen has position {position}, but the answer's positions are 0 to "
                f"{len(given) - 1}."
            )
        if given[position]:
            raise UnmaskError(f"reopen has position {position}, which is the infill's given text.")
        if position in pinned:
            raise UnmaskError(f"Position {position} is both in pins and in reopen; choose one.")


def _whole(value: Any) -> int | None:
    try:
        return None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        return None
