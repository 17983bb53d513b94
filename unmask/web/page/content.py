"""What the page is told at its start: the model, the settings, and examples that suit them."""

import os
from collections.abc import Mapping
from typing import Any

from unmask.engine.engine import Engine
from unmask.runs import traces
from unmask.settings.descriptions import descriptions
from unmask.settings.presets import PRESETS
from unmask.settings.resolution import resolve, usable_presets
from unmask.settings.schema import CONSTRAINTS
from unmask.web.limits import LIMITS
from unmask.web.page.examples import examples
from unmask.web.page.forms import typed

# These stand in front, in this order. The page adds "preset" and "format" to the settings.
_LEADING = "preset", "length", "steps", "temperature", "ban", "seed", "format", *CONSTRAINTS
_FORMATS = {"": "Free text", "json_schema": "JSON", "regex": "A pattern", "one_of": "One of a list"}
_PLACEHOLDERS = {
    "array": "One on each line",
    "object": "JSON, or name=value",
    "json_schema": "If this is empty, any JSON object will do.",
    "seed": "random",
}
_LABELS = {
    "cfg_scale": "CFG scale",
    "apd_aggressiveness": "APD aggressiveness",
    "top_k": "Top-k",
    "top_p": "Top-p",
    "ban": "Banned words",
    "json_schema": "JSON schema",
    "regex": "Regular expression",
    "one_of": "Answers",
}


def configuration(
    engine: Engine, limits: Mapping[str, float] = LIMITS, preset: str | None = None
) -> dict[str, Any]:
    """Describes the server to the page. `preset` is the server's default, if it has its own."""
    abilities, space = engine.abilities, os.environ.get("SPACE_ID")
    presets = {name: _preset(engine, name) for name in offered_presets(engine, preset)}
    return examples(engine) | {
        "model": engine.checkpoint.name,
        "about": [f"Model: {engine.model}.", f"Tables: {engine.tables_summary}."],
        "notices": engine.notices,
        "role": _role(engine),
        "chats": engine.checkpoint.chats,
        "seesAhead": abilities.traits.sees_ahead,
        # Only inside this page's frame does Gradio pass on a visitor's ZeroGPU quota.
        "address": space and f"https://huggingface.co/spaces/{space}",
        "limits": limits,
        "traceStamp": traces.STAMP,
        "mostRuns": traces.MOST_RUNS,
        "settings": _settings(engine, {name: PRESETS[name].title for name in presets}),
        "presets": presets,
        "defaultPreset": next(iter(presets)),
    }


def offered_presets(engine: Engine, default: str | None) -> list[str]:
    """Lists the default preset, and then those that were not made for another model."""
    hidden = {"pangu", "pangu-fast", "pangu-code"} if engine.abilities.traits.sees_ahead else set()
    hidden |= {"space"} if "original" not in engine.tables else set()
    others = [name for name in usable_presets(engine.abilities) if name not in hidden]
    return [*dict.fromkeys([default or engine.abilities.default_preset, *others])]


def _role(engine: Engine) -> str:
    """Says what the model can and cannot do."""
    if engine.abilities.short_canvas:
        return (
            "A small model like this can mend words and fill gaps, but it cannot chat, and its "
            "own text drifts after a sentence."
        )
    return "" if engine.checkpoint.chats else "It continues text; it does not chat."


def _settings(engine: Engine, presets: dict[str, str]) -> list[dict[str, Any]]:
    """Describes the controls, with only those options that the model and the tables allow."""
    abilities = engine.abilities
    allowed: dict[str, list[Any]] = {
        **abilities.usable_parts(),
        "tables": [*abilities.table_orders],
    }
    allowed["cache"] = ["none", *abilities.caches]
    controls: dict[str, dict[str, Any]] = {
        "preset": {"label": "Preset", "titles": presets},
        "format": {"label": "Output format", "titles": _FORMATS},
    }
    for one in descriptions():
        name, options = one.name, allowed.get(one.name, one.options)
        words = name.replace("_", " ").capitalize().replace("Pmi", "PMI").replace("Ngram", "N-gram")
        if name not in ("tables", "cache") or len(options) > 1:
            controls[name] = {
                "label": _LABELS.get(name, words),
                "kind": one.kind,
                "about": one.about,
                "group": None if name in _LEADING else one.group,
                "needs": {"format": [name]} if name in CONSTRAINTS else one.needs,
                "titles": {} if one.kind == "array" else {value: str(value) for value in options},
                "placeholder": _PLACEHOLDERS.get(name, _PLACEHOLDERS.get(one.kind, "none")),
            }
    names = dict.fromkeys([*_LEADING, *controls])
    return [{"name": name, "about": "", "needs": {}} | controls[name] for name in names]


def _preset(engine: Engine, name: str) -> dict[str, Any]:
    values = resolve({"preset": name}, engine.abilities).model_dump()
    return {"about": PRESETS[name].about, "values": typed(values | {"seed": None, "format": None})}
