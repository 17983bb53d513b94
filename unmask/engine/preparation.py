"""From what a user gave to a request. Whatever can be refused without a forward is."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from decoding.canvas import Canvas
from unmask.constraints.instructions import with_schema
from unmask.constraints.patterns import pattern_of
from unmask.engine import pin_checks
from unmask.engine.requests import Request
from unmask.engine.rows import RowBuilder
from unmask.errors import SettingsError, UnmaskError
from unmask.settings.abilities import layout_of
from unmask.settings.presets import Given, split_preset
from unmask.settings.resolution import resolve
from unmask.settings.unused_settings import notices_for
from unmask.text.answers import thought_state
from unmask.text.encoded_prompt import EncodedPrompt, for_answer, for_infill
from unmask.text.messages import Raw, TokenIds, as_messages, as_prompt

_ROOM = 8  # tokens that a default length has beyond the last pin, or the shortest valid answer


def prepare(engine: RowBuilder, prompt: Any, settings: Mapping[str, Any], infill: Any) -> Request:
    request = request_for(engine, prompt, settings, infill)
    if not request.encoded.ranges and (request.pattern or request.pins):
        canvas = engine.canvas(request)
        layout = layout_of(request.settings, engine.abilities, canvas.start)
        pinned = np.array([position for position, _ in request.pins])
        pin_checks.check_in_view(pinned, canvas, layout, engine.checkpoint, "lead up to pins")
        check_canvas(engine, request, canvas)
    return request


def request_for(
    engine: RowBuilder,
    prompt: Any,
    settings: Mapping[str, Any],
    infill: Any,
    carried: Mapping[str, Any] | None = None,
    inherited: Mapping[str, Any] | None = None,
) -> Request:
    """Without a look at the canvas. A branch has settings that are `carried` as if they were
    given, and others that are `inherited` as its defaults.
    """
    prompt, settings = as_prompt(prompt), Given.of(settings)
    asked = Given.of({**carried, **settings}) if carried else settings
    _, given = split_preset(asked)
    encoded = _framed(engine, prompt, infill, given)
    pattern = pattern_of(given, thought_state(encoded, engine.checkpoint))
    pins = pin_checks.pinned_tokens(given.get("pins", {}), engine.checkpoint)
    needed = max(pins) + 1 + _ROOM if pins else 0
    if pattern:
        # A continuation's text is exactly its tokens' bytes, which is what the pattern sees.
        encoded = replace(encoded, continues=True, borrowed_ending=engine.fitter.borrowed)
        needed = max(needed, engine.fitter.least_length(pattern) * 3 // 2 + _ROOM)
    holes = None if encoded.template is None else encoded.open(len(encoded.template))
    used = len(encoded.before) + len(encoded.after)
    resolved = resolve(asked, engine.abilities, used, holes, needed, inherited)
    pin_checks.check_room(pins, resolved.length, None if holes is None else ~holes)
    layout = layout_of(resolved, engine.abilities, used)
    encoded = replace(encoded, surplus=layout.surplus(resolved.cap))
    notices = notices_for(settings, resolved, engine.abilities, infill is not None)
    fills_the_context = used + resolved.length == engine.checkpoint.context
    if fills_the_context and holes is None and not given.keys() & {"length", "max_length"}:
        notices.append(f"The model's context leaves room for only {resolved.length} tokens.")
    notices += [*encoded.notices, *(pattern or {}).get("notices", [])]
    return Request(encoded, resolved, notices, pattern, given=[*given], pins=[*pins.items()])


def _framed(
    engine: RowBuilder, prompt: Any, infill: Any, given: Mapping[str, Any]
) -> EncodedPrompt:
    encoded, schema = _as_given(engine, prompt, infill, given), given.get("json_schema")
    is_chat = engine.checkpoint.chats and not isinstance(prompt, Raw | TokenIds | None)
    if schema is None or not is_chat or not given.get("schema_in_prompt"):
        return encoded
    with suppress(UnmaskError):  # it has too many characters even to be tokenized
        shown = _as_given(engine, with_schema(as_messages(prompt), schema), infill, given)
        room = engine.checkpoint.context - len(shown.before)
        if room >= max(engine.checkpoint.context // 4, given.get("length", 0)):
            return replace(shown, notices=encoded.notices)
    notice = "The schema is too long for the context, so it is enforced but not shown."
    return replace(encoded, notices=[*encoded.notices, notice])


def _as_given(
    engine: RowBuilder, prompt: Any, infill: Any, given: Mapping[str, Any]
) -> EncodedPrompt:
    if infill is None:
        return for_answer(prompt, engine.checkpoint, given)
    if given.get("stop"):
        raise SettingsError("stop cannot be used in an infill, whose given text must stay.")
    if given.get("tools"):
        raise SettingsError("tools cannot be used in an infill, whose text is the answer.")
    encoded = for_infill(infill, prompt, engine.checkpoint, given)
    if encoded.ranges and given.get("pins"):
        raise SettingsError("pins need fixed positions, so each hole must have a fixed length.")
    return encoded


def check_canvas(engine: RowBuilder, request: Request, canvas: Canvas) -> None:
    """Refuses pins, bans and constraints that cannot all hold on this canvas."""
    pin_checks.check_not_banned(canvas, engine.phrase_finder(request))
    constraint, settings = engine.constraint(request, canvas), request.settings
    if constraint is None or constraint.possible:
        return
    assert request.pattern
    name, needed = request.pattern["name"], engine.fitter.least_length(request.pattern)
    if request.encoded.template is not None:
        raise SettingsError(f"{name} cannot be met by filling these holes in this text.")
    if settings.cap < needed:
        raise SettingsError(f"{name} needs a length of at least {needed}, not {settings.cap}.")
    if request.pins or request.resumption:
        raise SettingsError(f"{name} cannot be met with the tokens that are pinned or kept.")
    raise SettingsError(
        f"{name} allows no answer of {settings.min_tokens} to {settings.cap} tokens; "
        "change min_tokens or length."
    )
