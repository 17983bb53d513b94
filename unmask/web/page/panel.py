"""A control for each setting, made from the one definition."""

import json
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import gradio as gr

from unmask.engine.engine import Engine
from unmask.settings.presets import GUIDED, PRESETS
from unmask.settings.resolution import resolve
from unmask.settings.schema import Description, descriptions, with_effect

# Blank, unless a preset or a link states them, so that they go on following other settings.
_FOLLOWERS = "steps", "block_length", "top_k"
_LABELS = {
    "cfg_scale": "CFG scale",
    "apd_aggressiveness": "APD aggressiveness",
    "top_k": "Top-k",
    "top_p": "Top-p",
}
# In the browser, where no late reply from the server can undo a newer one.
_REGREY = """(...chosen) => NEEDS.map((needs) => ({
    __type__: "update",
    interactive: needs.every(([which, allowed]) => allowed.includes(chosen[which])),
}))"""
QUIET: dict[str, Any] = {"api_visibility": "private", "show_progress": "hidden", "queue": False}


class Panel:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._described = [d for d in descriptions() if d.name != "seed"]  # it has its own box
        self.controls: dict[str, Any] = {}
        values = self._values({"preset": engine.abilities.default_preset})
        for group, members in groupby(self._described, lambda described: described.group):
            with gr.Accordion(group, open=group == "Canvas", elem_classes="um-group"):
                for described in members:
                    self.controls[described.name] = self._control(described, values)
        switches = sorted({name for described in self._described for name in described.needs})
        dependants = [described for described in self._described if described.needs]
        needs = [[[switches.index(name), ok] for name, ok in d.needs.items()] for d in dependants]
        gr.on(
            [self.controls[name].change for name in switches],
            None,
            [self.controls[name] for name in switches],
            [self.controls[described.name] for described in dependants],
            js=_REGREY.replace("NEEDS", json.dumps(needs)),
            trigger_mode="multiple",
            **QUIET,
        )

    def values_for(self, request: Mapping[str, Any]) -> list[Any]:
        values = self._values(request)
        return [values[name] for name in self.controls]

    def settings(
        self, shown: Sequence[Any], overrides: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """A greyed or blank control says nothing."""
        values = dict(zip(self.controls, shown, strict=True)) | dict(overrides or {})
        for described in self._described:
            if described.kind != "string" and isinstance(values[described.name], str):
                typed = values[described.name].strip()
                values[described.name] = described.parse(typed) if typed else None
        said = {
            k: v for k, v in with_effect(values).items() if v is not None or k not in _FOLLOWERS
        }
        return said | dict(overrides or {})

    def _values(self, request: Mapping[str, Any]) -> dict[str, Any]:
        values = resolve(request, self._engine.abilities).model_dump()
        stated = {
            **PRESETS[request.get("preset") or self._engine.abilities.default_preset].values,
            **request,
        }
        values |= {name: None for name in _FOLLOWERS if name not in stated}
        if (
            "block_length" not in request
            and (request.get("preset") or self._engine.abilities.default_preset) in GUIDED
        ):
            values["block_length"] = None
        elif "block_length" in stated and self._engine.abilities.traits.knows_masks:
            values["block_length"] = stated["block_length"]  # not cut to the length of the moment
        for described in self._described:
            if _is_typed(described):
                value = values[described.name]
                values[described.name] = (
                    ""
                    if value in (None, {})
                    else json.dumps(value)
                    if isinstance(value, dict)
                    else str(value).removesuffix(".0")
                )
        return values

    def _control(self, described: Description, values: Mapping[str, Any]) -> Any:
        name, abilities = described.name, self._engine.abilities
        label = name.replace("_", " ").capitalize().replace("Pmi", "PMI").replace("Ngram", "N-gram")
        common = {
            "value": values[name],
            "label": _LABELS.get(name, label),
            "info": described.about,
            "interactive": described.has_effect(values),
            "elem_id": f"setting-{name}",
        }
        if described.kind == "boolean":
            return gr.Checkbox(**common)
        if name == "tables":
            return gr.Radio(
                [*abilities.table_orders], visible=bool(abilities.table_orders), **common
            )
        if name == "cache":
            return gr.Radio(["none", *abilities.caches], visible=bool(abilities.caches), **common)
        if described.options:
            return gr.Radio(described.options, **common)
        # Text, not gr.Number, which cannot be blank and answers a bad value in its own words.
        return gr.Textbox(
            placeholder="none" if described.optional else "auto", max_lines=1, **common
        )


def _is_typed(described: Description) -> bool:
    return described.kind in ("integer", "number", "object") and not described.options
