"""The page's form as settings, and a link or a trace as the page's form.

The form holds a preset and the edits to it, as typed. What a user did not touch is never sent.
"""

import json
import shlex
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import parse_qsl

from pydantic import BaseModel, ValidationError

from unmask.engine.engine import Engine
from unmask.errors import UnmaskError
from unmask.runs.sharing import LINK_VERSION
from unmask.settings.described import descriptions, parse_assignments, with_effect
from unmask.settings.presets import split_preset
from unmask.settings.resolution import usable_presets
from unmask.settings.schema import AS_VERSION_1
from unmask.text.messages import Messages, as_messages
from unmask.web.limits import admit

Typed = dict[str, str | bool]


class Side(BaseModel):
    label: str = ""
    preset: str
    edits: Typed = {}
    more: str = ""  # name=value

    def settings(self) -> dict[str, Any]:
        described = {one.name: one for one in descriptions()}
        values: dict[str, Any] = {}
        for name, value in self.edits.items():
            if not isinstance(value, str) or name not in described:
                values[name] = value
            elif value.strip():
                text = value if name in ("regex", "stop") else value.strip()
                values[name] = (
                    text.splitlines()
                    if name == "one_of" and text[0] != "["
                    else described[name].parse(text)
                )
        return {"preset": self.preset} | values | parse_assignments(self.more)


class Asked(BaseModel):
    messages: Any = None
    infill: str | None = None
    seed: str = ""
    sides: list[Side]

    @classmethod
    def of(cls, sent: Any) -> "Asked":
        try:
            asked = cls.model_validate(sent)
        except ValidationError:
            raise UnmaskError("The page sent something unexpected; reload it.") from None
        if not 1 <= len(asked.sides) <= 2:
            raise UnmaskError("A comparison has two sides.")
        return asked


def typed(settings: Mapping[str, Any]) -> Typed:
    def one(value: Any) -> str | bool:
        if isinstance(value, bool):
            return value
        if value in (None, [], {}):
            return ""
        if isinstance(value, list | dict):
            return json.dumps(value, ensure_ascii=False)
        return str(value).removesuffix(".0") if isinstance(value, float) else str(value)

    return {name: one(value) for name, value in settings.items()}


def resolved(engine: Engine, settings: Mapping[str, Any], infill: str | None) -> dict[str, Any]:
    return admit(engine, None if infill else "Hi", settings, infill).settings.model_dump()


def side_of(
    engine: Engine, settings: Mapping[str, Any], infill: str | None, label: str = ""
) -> Side:
    """The preset that is nearest to these settings, and the edits that make it equal them."""
    wanted = with_effect(resolved(engine, settings, infill))
    del wanted["seed"]

    def edits_to(preset: str) -> dict[str, Any]:
        edits: dict[str, Any] = {}
        for names in (["length"], wanted, wanted):  # the others follow the length
            found = resolved(engine, {"preset": preset, **edits}, infill)
            edits |= {k: wanted[k] for k in names if k in wanted and found[k] != wanted[k]}
        return edits

    (named, _), offered = split_preset(settings), usable_presets(engine.abilities)
    named = named if named in offered else None  # another model's becomes edits
    options = {}
    for preset in dict.fromkeys([named or engine.abilities.default_preset, *offered]):
        try:
            options[preset] = edits_to(preset)
        except UnmaskError:
            options[preset] = wanted
    nearest = named or min(options, key=lambda preset: len(options[preset]))
    return Side(label=label, preset=nearest, edits=typed(options[nearest]))


def form_of(
    engine: Engine, messages: Messages, infill: str | None, sides: Sequence[Mapping[str, Any]]
) -> dict[str, Any]:
    """`sides` have a label and settings. Settings that do not suit this server give a `fault`."""
    system = [one["content"] for one in messages if one["role"] == "system"]
    seed = sides[0]["settings"].get("seed")
    form: dict[str, Any] = {
        "tab": "compare" if len(sides) > 1 else "generate" if infill is None else "infill",
        "system": "\n\n".join(system),
        "turns": [one for one in messages if one["role"] != "system"],
        "infill": infill,
        "seed": "" if seed is None else str(seed),
    }
    try:
        found = [side_of(engine, one["settings"], infill, one["label"]) for one in sides]
    except UnmaskError as error:
        return form | {"fault": f"Its settings were not taken over: {error}"}
    return form | {
        "sides": [_for_a_comparison(s) if len(sides) > 1 else s.model_dump() for s in found]
    }


def _for_a_comparison(side: Side) -> dict[str, Any]:
    """A side has boxes for its length and steps, and one for the rest."""
    boxed = {k: v for k, v in side.edits.items() if k in ("length", "steps")}
    rest = {k: v for k, v in side.edits.items() if k not in boxed}
    more = (
        f"{k}={str(v).lower() if isinstance(v, bool) else shlex.quote(v or 'none')}"
        for k, v in rest.items()
    )
    return side.model_dump() | {"edits": boxed, "more": " ".join(more)}


def read_link(engine: Engine, query: str) -> dict[str, Any]:
    given = dict(parse_qsl(query.removeprefix("?"), keep_blank_values=True))
    if given.get("v", "1") not in ("1", str(LINK_VERSION)):
        raise UnmaskError("The link is from a newer unmask.")
    try:
        settings, history = (
            json.loads(given.get("settings", "{}")),
            json.loads(given.get("history", "[]")),
        )
        sides = json.loads(given.get("sides", "null")) or [{"label": "", "settings": settings}]
        sides = [{"label": str(one["label"]), "settings": {**one["settings"]}} for one in sides[:2]]
    except (ValueError, RecursionError, TypeError, KeyError):
        raise UnmaskError(
            "The link is cut short or damaged: its settings cannot be read."
        ) from None
    if "v" not in given and sides[0]["settings"].keys() >= {"steps", "block_length", "seed"}:
        sides[0]["settings"] = (
            AS_VERSION_1 | sides[0]["settings"]
        )  # the first release's page wrote it
    messages = [{"role": "system", "content": given["system"]}] if given.get("system") else []
    messages += as_messages(history) if history else []
    return form_of(engine, messages, given.get("infill"), sides) | {"prompt": given.get("prompt")}
