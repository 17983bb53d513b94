"""What the page is told at its start: the model, the settings, and examples that suit them."""

import os
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from unmask.engine.engine import Engine
from unmask.runs import traces
from unmask.settings.descriptions import descriptions
from unmask.settings.presets import GUIDED, PRESETS
from unmask.settings.resolution import resolve, usable_presets
from unmask.settings.schema import CONSTRAINTS
from unmask.web.limits import LIMITS
from unmask.web.page.examples import examples
from unmask.web.page.forms import typed

_LEADING = "temperature", "ban"  # shown beside the length and the steps
_LABELS = {
    "cfg_scale": "CFG scale",
    "apd_aggressiveness": "APD aggressiveness",
    "top_k": "Top-k",
    "top_p": "Top-p",
    "ban": "Banned words",
}


def configuration(
    engine: Engine, limits: Mapping[str, float] = LIMITS, preset: str | None = None
) -> dict[str, Any]:
    """Describes the server to the page. `preset` is the server's default, if it has its own."""
    abilities, space = engine.abilities, os.environ.get("SPACE_ID")
    front_row = [*dict.fromkeys(filter(None, [preset, *_front_row(engine)]))]
    offered = dict.fromkeys([*usable_presets(abilities), *front_row])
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
        "settings": _settings(engine),
        "leading": _LEADING,
        "presets": {name: _preset(engine, name) for name in offered},
        "frontRow": front_row,
    }


def _role(engine: Engine) -> str:
    """Says what the model can and cannot do."""
    if engine.abilities.short_canvas:
        return (
            "A small model like this can mend words and fill gaps, but it cannot chat, and its "
            "own text drifts after a sentence."
        )
    return "" if engine.checkpoint.chats else "It continues text; it does not chat."


def _settings(engine: Engine) -> list[dict[str, Any]]:
    """Describes the settings, with only those options that the model and the tables allow."""
    abilities, listed = engine.abilities, []
    allowed: dict[str, list[Any]] = {
        **abilities.usable_parts(),
        "tables": [*abilities.table_orders],
    }
    allowed["cache"] = ["none", *abilities.caches]
    for described in descriptions():
        name = described.name
        if name in ("seed", *CONSTRAINTS):  # these have their own controls
            continue
        options = allowed.get(name, described.options)
        words = name.replace("_", " ").capitalize().replace("Pmi", "PMI").replace("Ngram", "N-gram")
        if name not in ("tables", "cache") or len(options) > 1:
            listed.append(
                asdict(described) | {"label": _LABELS.get(name, words), "options": options}
            )
    return listed


def _preset(engine: Engine, name: str) -> dict[str, Any]:
    preset, values = PRESETS[name], resolve({"preset": name}, engine.abilities).model_dump()
    return {
        "title": preset.title,
        "about": preset.about,
        "values": typed(values | {"seed": None}),
        "listed": name in _front_row(engine) or not _is_another_models(engine, name),
        "stepsFollow": "steps" not in preset.values and not engine.abilities.traits.block,
    }


def _is_another_models(engine: Engine, name: str) -> bool:
    """Tells whether a preset is left out of the menus. A link or a trace may still choose it."""
    if name == "space":
        return "original" not in engine.tables
    return name.startswith("pangu")


def _front_row(engine: Engine) -> list[str]:
    """Lists the presets that get a button, the default first."""
    traits, default = engine.abilities.traits, engine.abilities.default_preset
    if own := engine.abilities.own_presets:
        return [*own] if traits.random_noise else [*own, "guided"]
    if not traits.knows_masks:
        return [default]
    if not traits.sees_ahead:
        return [default, "pangu-fast", "pangu-code", "guided"]
    return [*dict.fromkeys([default, *GUIDED, "fast", "llada"])]
