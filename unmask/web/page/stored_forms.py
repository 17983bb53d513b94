"""A link or a trace as the page's form."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl

from pydantic import ValidationError

from unmask.errors import UnmaskError
from unmask.runs.snippets import LINK_VERSION
from unmask.settings.descriptions import with_effect
from unmask.settings.presets import split_preset
from unmask.settings.saved import migrated
from unmask.settings.schema import CONSTRAINTS
from unmask.text.messages import Messages, as_messages
from unmask.web.page.content import offered_presets
from unmask.web.page.forms import Rewrite, Side, Typed, typed
from unmask.web.worker import Worker

# One side of a link or a run of a trace: a label, settings, and perhaps the form that gave them.
Stored = Mapping[str, Any]


def resolved(worker: Worker, settings: Mapping[str, Any], infill: str | None) -> dict[str, Any]:
    return worker.admit(None if infill else "Hi", settings, infill).settings.model_dump()


def read_link(worker: Worker, query: str) -> dict[str, Any]:
    given = dict(parse_qsl(query.removeprefix("?"), keep_blank_values=True))
    version = given.get("v") or "1"
    if version not in map(str, range(1, LINK_VERSION + 1)):
        raise UnmaskError("The link is from a newer unmask.")
    if int(version) >= 4 and not given.get("end"):
        raise UnmaskError("The link is cut short: its end is missing. Ask for all of it again.")
    try:
        parts = {n: json.loads(given.get(n, "null")) for n in ("settings", "form", "sides")}
        history = json.loads(given.get("history", "[]"))
        only = {"label": "", "settings": parts["settings"] or {}, "form": parts["form"]}
        sides: list[dict[str, Any]] = [
            {"label": str(one["label"]), "settings": {**one["settings"]}, "form": one.get("form")}
            for one in (parts["sides"] or [only])
        ]
    except (ValueError, RecursionError, TypeError, KeyError):
        message = "The link is cut short or damaged: its settings cannot be read."
        raise UnmaskError(message) from None
    for side in sides:
        side["settings"] = _as_released(given.get("v"), side["settings"])
    messages = [{"role": "system", "content": given["system"]}] if given.get("system") else []
    messages += as_messages(history) if history else []
    most = 2 if given.get("infill") is None else 1
    form = form_of(worker, messages, given.get("infill"), sides[:most])
    if len(sides) > most:
        form.setdefault("fault", f"The link holds {len(sides)} runs; the page has room for {most}.")
    return form | {"prompt": given.get("prompt")}


def _as_released(version: str | None, settings: dict[str, Any]) -> dict[str, Any]:
    """With the values that an earlier release ran with, where a default has changed since."""
    if not version and not settings.keys() >= {"steps", "block_length", "seed"}:  # hand-made
        return settings
    return migrated(settings, int(version or 1))


def form_of(
    worker: Worker, messages: Messages, infill: str | None, sides: Sequence[Stored]
) -> dict[str, Any]:
    """Builds the form. Settings that do not suit this server give a `fault`, and no `sides`."""
    if infill is not None:
        sides = sides[:1]
    form: dict[str, Any] = {
        "tab": "compare" if len(sides) > 1 else "generate" if infill is None else "edit",
        "system": "\n\n".join(one["content"] for one in messages if one["role"] == "system"),
        "turns": [one for one in messages if one["role"] != "system"],
        "infill": infill,
    }
    offered = offered_presets(worker.engine, worker.defaults.get("preset"))
    with suppress(ValidationError):  # a rewrite samples, so its settings are not the form's
        stored = _stored_form(sides[0])
        rewrite, side = Rewrite.model_validate(stored.get("rewrite")), Side.model_validate(stored)
        if infill is not None and side.preset in offered:
            side.edits |= _seed_and_format(sides[0]["settings"])
            return form | {"rewrite": rewrite.model_dump(), "sides": [side.model_dump()]}
    try:
        found = [_side_of(worker, one, offered, infill) for one in sides]
    except UnmaskError as error:
        return form | {"fault": f"The settings were not restored. {error}"}
    return form | {"sides": [side.model_dump() for side in found]}


def _stored_form(stored: Stored) -> Mapping[str, Any]:
    return stored["form"] if isinstance(stored.get("form"), dict) else {}


def _seed_and_format(settings: Mapping[str, Any]) -> Typed:
    """Returns the edits that a stored form leaves out, since the settings hold them."""
    given = {k: settings[k] for k in ("seed", *CONSTRAINTS) if settings.get(k) is not None}
    if "json_schema" in given:
        given["json_schema"] = json.dumps(given["json_schema"], indent=1, ensure_ascii=False)
    kind = next((name for name in CONSTRAINTS if name in given), None)
    return typed(given | ({"format": kind} if kind else {}))


def _side_of(worker: Worker, stored: Stored, offered: list[str], infill: str | None) -> Side:
    """Finds the form as it stood, if it still gives these settings, or else the nearest one."""
    _check_tables(worker, stored["settings"])
    settings = stored["settings"] | {"seed": stored["settings"].get("seed") or 0}
    wanted = with_effect(resolved(worker, settings, infill))
    common = {name: settings.get(name) for name in ("seed", *CONSTRAINTS)}
    own = _seed_and_format(stored["settings"])
    with suppress(UnmaskError, ValidationError):
        side = Side.model_validate({**_stored_form(stored), "label": stored["label"]})
        is_same = with_effect(resolved(worker, common | side.settings(), infill)) == wanted
        if is_same and side.preset in offered:
            return side.model_copy(update={"edits": side.edits | own})

    named = split_preset(settings)[0]
    named = named if named in offered else _stored_form(stored).get("preset")
    presets = [named] if named in offered else offered
    options = dict(_edits_to_each(worker, presets, wanted, common, infill))
    preset = min(options, key=lambda name: len(options[name]))
    return Side(label=stored["label"], preset=preset, edits=typed(options[preset]) | own)


def _check_tables(worker: Worker, settings: Mapping[str, Any]) -> None:
    loaded, name = [*worker.engine.tables], settings.get("tables")
    guides = settings.get("choice") != "independent" and settings.get("ngram_weight") != 0
    if guides and name is not None and name not in loaded:
        have = f"only {', '.join(map(repr, loaded))}" if loaded else "none"
        raise UnmaskError(
            f"The run used the n-gram tables {name!r:.60}, and this server has {have}."
        )


def _edits_to_each(
    worker: Worker,
    presets: Sequence[str],
    wanted: dict[str, Any],
    common: dict[str, Any],
    infill: str | None,
) -> Iterator[tuple[str, dict[str, Any]]]:
    for preset in presets:
        edits: dict[str, Any] = {}
        try:
            for names in (["length"], wanted, wanted):  # the others follow the length
                found = resolved(worker, common | {"preset": preset} | edits, infill)
                edits |= {k: wanted[k] for k in names if k in wanted and found[k] != wanted[k]}
                if found.get("max_length") != wanted.get("max_length"):
                    edits["length"] = wanted["length"]  # a given length does not grow
        except UnmaskError:
            edits = {k: v for k, v in wanted.items() if v != common.get(k)}
        yield preset, edits
