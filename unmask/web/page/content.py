"""The page's words: what is loaded, and examples that suit it."""

from html import escape
from typing import NamedTuple

from unmask.engine.engine import Engine
from unmask.settings.presets import GUIDED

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


class Comparison(NamedTuple):
    title: str
    left: str  # settings, as they are typed
    right: str


def examples(engine: Engine) -> list[str]:
    return _CHAT_EXAMPLES if engine.checkpoint.chats else _CONTINUATION_EXAMPLES


def infill_examples(engine: Engine) -> list[str]:
    return (
        _OPEN_ENDED_INFILL_EXAMPLES if not engine.abilities.traits.sees_ahead else _INFILL_EXAMPLES
    )


def presets(engine: Engine) -> list[str]:
    """Those that differ from each other on this model."""
    if not engine.abilities.traits.knows_masks:
        return ["autoregressive"]
    if not engine.abilities.traits.sees_ahead:
        return ["pangu", "pangu-fast", "pangu-code", "guided", "autoregressive"]
    return ["guided", "fluent", "fast", "llada", "revise", "autoregressive", "space"]


def comparisons(engine: Engine) -> list[Comparison]:
    if not engine.abilities.traits.knows_masks:
        return [Comparison("Greedy or sampled", "temperature=0", "temperature=1")]
    default = engine.abilities.default_preset
    guided = f"preset={default if default in GUIDED else 'guided'}"
    few, many, revised = f"{guided} steps=8", f"{guided} steps=16", "preset=revise steps=16"
    apd = "commit=apd"
    if engine.abilities.short_canvas:  # an encoder soon wanders, and is seldom sure
        few, many = f"{guided} length=12 steps=2", f"{guided} length=16 steps=16"
        revised, apd = f"{guided} length=16 steps=8", "commit=apd apd_aggressiveness=0.5"
    guidance = Comparison("Guidance or none", f"{few} choice=independent", f"{few} choice=viterbi")
    return [
        *([guidance] if engine.tables else []),
        Comparison("Fixed schedule or APD", f"{many} commit=schedule", f"{many} {apd}"),
        Comparison("Irreversible or remasking", f"{revised} remask=0", f"{revised} remask=2"),
    ]


def header(engine: Engine) -> str:
    role = "" if engine.checkpoint.chats else " It continues text; it does not chat."
    notices = "".join(f"<li>{escape(notice)}</li>" for notice in engine.notices)
    return f"""
        <header class="um-header">
          <h1>unmask</h1>
          <p>A diffusion model starts from blanks and fills several at each step. Tokens filled
            together cannot see each other (“the the”), so <b>guidance</b> picks the ones that fit
            together, from n-gram counts, with no extra step.</p>
          <p class="um-loaded"><b>Model</b> {escape(str(engine.model))}.{role}
            <b>Tables</b> {escape(engine.tables_summary)}.</p>
          <ul class="um-notices">{notices}</ul>
        </header>"""
