"""The page's examples, chosen to suit the loaded model."""

import json
from typing import Any

from unmask.engine.engine import Engine
from unmask.settings.presets import GUIDED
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
# `action` names the method of the Edit tab that the example calls, and `words` its selection.
_EDITS = [
    {
        "title": "Proofread a paragraph",
        "action": "proofread",
        "text": "My sister live in a small town near the coast. Every morning she walks too the "
        "harbour, where the fishermen sell there catch. She has lived there since ten years, and "
        "she would not move for anything.",
    },
    {
        "title": "Rewrite a phrase",
        "action": "rewrite",
        "text": "It rained all day, so we stayed at home and played cards.",
        "words": "stayed at home",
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
        few, unguided = (
            few | {"more": "order=confidence left_bias=0"},
            f"{unguided} repetition=off phrase_penalty=0",
        )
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
            "Remasking reopens the weakest tokens. Look for those that came back changed.",
            many | ({"steps": 8} if abilities.short_canvas else {}),
            ("Irreversible", ""),
            ("Remasking", "remask=2"),
        ),
    ]
