"""The page's examples, chosen to suit the loaded model."""

import json
from typing import Any

from unmask.engine.engine import Engine
from unmask.web.page.forms import Side, typed

Settings = dict[str, Any]

_CHAT_EXAMPLES = [
    "What do you know about Amsterdam?",
    "Explain in two sentences why the sky is blue.",
    "Write a Python function that reverses a string.",
    "A train covers 180 km in 2.5 hours. What is its speed?",
]
_CONTINUATION_EXAMPLES = [
    "Amsterdam is the capital of the Netherlands. The city is known for",
    "Scientists have discovered that regular exercise",
    "Dear Anna, thank you very much for your letter. I",
    "Photosynthesis is the process by which plants",
]
# `action` names the method of the Edit tab to call, with `start` to `end` selected.
_EDITS = [
    {
        "title": "Proofread a paragraph",
        "action": "proofread",
        "text": "My sister live in a small town near the coast. Every morning she walks too the "
        "harbour, where the fishermen sell there catch. She has lived there for ten years, and "
        "she would not move for anything.",
    },
    {
        "title": "Rewrite a phrase",
        "action": "rewrite",
        "text": "It rained all day, so we stayed at home and played cards.",
        "start": 25,
        "end": 39,
    },
    {
        "title": "Fill holes of any length",
        "action": "generate",
        "text": "The capital of France is [MASK*?], and it lies on the Seine. Millions of people "
        "visit it [MASK*?] to see the Eiffel Tower.",
    },
    {
        "title": "Complete some code",
        "action": "generate",
        "text": "def add(a, b):\n    return [MASK*?]\n",
    },
]
_EDITS_AT_THE_END = [
    {"title": "Finish a sentence", "action": "generate", "text": "It rained all day, so [MASK*12]"}
]
_CITY = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "maxLength": 16},
        "country": {"type": "string", "maxLength": 16},
        "is_capital": {"type": "boolean"},
    },
    "required": ["city", "country", "is_capital"],
}


def examples(engine: Engine) -> dict[str, Any]:
    chats = engine.checkpoint.chats
    asks_json = "Describe Paris as JSON." if chats else "Paris, the capital of France, as JSON:"
    return {
        "examples": _CHAT_EXAMPLES if chats else _CONTINUATION_EXAMPLES,
        "jsonExample": {"prompt": asks_json, "schema": json.dumps(_CITY, indent=1)},
        "edits": _EDITS if engine.abilities.traits.sees_ahead else _EDITS_AT_THE_END,
        "comparisons": _comparisons(engine),
    }


def _comparisons(engine: Engine) -> list[dict[str, Any]]:
    abilities = engine.abilities
    is_own = abilities.traits.block or not abilities.traits.knows_masks  # it needs its own sampler
    preset = abilities.default_preset if is_own else "balanced"

    def pair(title: str, hint: str, shared: Settings, *sides: tuple[str, Settings]) -> Settings:
        listed = [
            Side(label=label, preset=preset, edits=typed(shared | own), hint=hint)
            for label, own in sides
        ]
        prompt = (_CHAT_EXAMPLES if engine.checkpoint.chats else _CONTINUATION_EXAMPLES)[0]
        return {"title": title, "prompt": prompt, "sides": [one.model_dump() for one in listed]}

    if is_own:
        about = "The sampled side draws each token at random, so it takes less likely turns."
        sides = ("Greedy", {"temperature": 0}), ("Sampled", {"temperature": 1})
        sampled = pair("Greedy or sampled", about, {}, *sides)
        if not (abilities.traits.block and abilities.table_orders):
            return [sampled]
        about = "The model's own sampler, and the same with neighbouring tokens chosen jointly."
        guided = ("Guided", {"choice": "viterbi"})
        return [pair("Guided or not", about, {}, guided, ("Unguided", {})), sampled]
    # An encoder soon wanders, and is seldom sure.
    length, eagerness = (16, {"apd_aggressiveness": 0.5}) if abilities.short_canvas else (64, {})
    fixed: Settings = {"commit": "schedule"}
    guidance = pair(
        "Guidance or none",
        "Tokens that are written at once cannot see each other. Guidance picks ones that fit.",
        {"length": length, "steps": length // 4},
        ("Guidance", {}),
        ("No guidance", {"choice": "independent"}),
    )
    if not engine.checkpoint.chats:
        guidance["prompt"] = "At the end of the game, the players"
    return [
        *([guidance] if engine.tables else []),
        pair(
            "Fixed schedule or APD",
            "Adaptive parallel decoding (APD) writes all the tokens that the model is sure enough "
            "of at once, so it can finish in fewer model calls.",
            {"length": length, "steps": length},
            ("Fixed schedule", fixed),
            ("APD", {"commit": "apd"} | eagerness),
        ),
        pair(
            "Irreversible or remasking",
            "Remasking reopens the weakest tokens. Look for those that came back changed.",
            {"length": length, "steps": length // 2} | fixed,
            ("Irreversible", {}),
            ("Remasking", {"remask": 2}),
        ),
    ]
