"""What the page is told at its start: the model, the settings, and examples that suit them."""

import json
from dataclasses import asdict
from typing import Any

from unmask.engine.engine import Engine
from unmask.settings.described import descriptions
from unmask.settings.presets import GUIDED, PRESETS
from unmask.settings.resolution import resolve, usable_presets
from unmask.web.limits import LIMITS
from unmask.web.page.forms import typed

_CHAT_EXAMPLES = [
    "What do you know about Amsterdam?",
    "Explain in two sentences why the sky is blue.",
    "Write a Python function that reverses a string.",
    "A train covers 180 km in 2.5 hours. What is its speed?",
]
_CONTINUATION_EXAMPLES = [
    "Amsterdam is the capital of the Netherlands. The city is known for",
    "Honey bees live in large colonies. Each spring, the workers",
    "Scientists have discovered that regular exercise",
    "Once upon a time, in a small village by the sea,",
]
_INFILL_EXAMPLES = [
    "It rained all day, so [MASK*6] at home.",
    "The capital of France is [MASK], and it is famous for [MASK*5].",
    "def add(a, b):\n    return [MASK*3]\n",
]
_OPEN_ENDED_INFILL_EXAMPLES = ["It rained all day, so [MASK*12]"]
_CITY = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "maxLength": 16},
        "country": {"type": "string", "maxLength": 16},
        "is_capital": {"type": "boolean"},
    },
    "required": ["city", "country", "is_capital"],
}
_LABELS = {
    "cfg_scale": "CFG scale",
    "apd_aggressiveness": "APD aggressiveness",
    "top_k": "Top-k",
    "top_p": "Top-p",
    "regex": "Regular expression",
    "json_schema": "JSON schema",
}


def configuration(engine: Engine) -> dict[str, Any]:
    abilities, checkpoint = engine.abilities, engine.checkpoint
    chats, sees_ahead = checkpoint.chats, abilities.traits.sees_ahead
    asks_json = "Describe Paris as JSON." if chats else "Paris, the capital of France, as JSON:"
    return {
        "model": checkpoint.name,
        "about": [f"Model: {engine.model}.", f"Tables: {engine.tables_summary}."],
        "notices": engine.notices,
        "chats": chats,
        "limits": LIMITS,
        "settings": _settings(engine),
        "presets": {name: _preset(engine, name) for name in usable_presets(abilities)},
        "frontRow": _front_row(engine),
        "examples": _CHAT_EXAMPLES if chats else _CONTINUATION_EXAMPLES,
        "jsonExample": {"prompt": asks_json, "schema": json.dumps(_CITY, indent=1)},
        "infills": _INFILL_EXAMPLES if sees_ahead else _OPEN_ENDED_INFILL_EXAMPLES,
        "comparisons": _comparisons(engine),
    }


def _settings(engine: Engine) -> list[dict[str, Any]]:
    """With only those options that the model and the tables allow."""
    abilities, listed = engine.abilities, []
    able = dict.fromkeys(("edit", "renoise"), not abilities.traits.lead)
    able |= {"verify": abilities.shadows, "autoregressive": abilities.traits.causal_base}
    for described in descriptions():
        name, options = described.name, described.options
        if name == "tables":
            options = [*abilities.table_orders]
        elif name == "cache":
            options = ["none", *abilities.caches]
        elif name in ("commit", "order"):
            options = [option for option in options if able.get(str(option), True)]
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
        "stepsFollow": "steps" not in preset.values and not engine.abilities.traits.block,
    }


def _front_row(engine: Engine) -> list[str]:
    """The default first."""
    traits, default = engine.abilities.traits, engine.abilities.default_preset
    if own := engine.abilities.own_presets:
        return [*own] if traits.random_noise else [*own, "guided"]
    if not traits.knows_masks:
        return [default]
    if not traits.sees_ahead:
        return [default, "pangu-fast", "pangu-code", "guided"]
    return [*dict.fromkeys([default, *GUIDED, "fast", "llada"])]


def _comparisons(engine: Engine) -> list[dict[str, Any]]:
    def pair(
        title: str, about: str, shared: dict[str, Any], *sides: tuple[str, str]
    ) -> dict[str, Any]:
        edits = typed({name: shared[name] for name in ("length", "steps") if name in shared})
        both = {"preset": shared["preset"], "edits": edits}
        listed = [
            both | {"label": label, "more": f"{more} {shared.get('more', '')}".strip()}
            for label, more in sides
        ]
        return {"title": title, "about": about, "sides": listed}

    abilities = engine.abilities
    if abilities.traits.block or not abilities.traits.knows_masks:
        own = {"preset": abilities.default_preset}
        about = "The sampled side draws each token at random, so it takes less likely turns."
        sides = ("Greedy", "temperature=0"), ("Sampled", "temperature=1")
        sampled = pair("Greedy or sampled", about, own, *sides)
        if not (abilities.traits.block and abilities.table_orders):
            return [sampled]
        about = "The model's own sampler, and the same with neighbouring tokens chosen jointly."
        sides = ("Guided", "choice=viterbi"), ("Unguided", "")
        return [pair("Guided or not", about, own, *sides), sampled]
    preset = abilities.default_preset if abilities.default_preset in GUIDED else "guided"
    few, many = {"preset": preset, "steps": 8}, {"preset": preset, "steps": 16}
    apd = "commit=apd"
    if abilities.short_canvas:  # an encoder soon wanders, and is seldom sure
        few, many = few | {"length": 12, "steps": 2}, many | {"length": 16}
        apd += " apd_aggressiveness=0.5"
    unguided = "ngram_weight=0"
    if preset == "fluent":  # its order needs guidance, and would be a second difference
        few, unguided = few | {"more": "order=confidence left_bias=0"}, f"{unguided} repetition=off"
    guidance = pair(
        "Guidance or none",
        "Look for doubled words and neighbours that do not fit on the side with no guidance.",
        few,
        ("Guidance", ""),
        ("No guidance", unguided),
    )
    return [
        *([guidance] if engine.tables else []),
        pair(
            "Fixed schedule or APD",
            "APD commits all that it is sure of at once. See whether it needs fewer forwards.",
            many,
            ("Fixed schedule", ""),
            ("APD", apd),
        ),
        pair(
            "Irreversible or remasking",
            "Remasking reopens the weakest tokens. Look for dashed ones that came back changed.",
            many | ({"steps": 8} if abilities.short_canvas else {}),
            ("Irreversible", ""),
            ("Remasking", "remask=2"),
        ),
    ]
