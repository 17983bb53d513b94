"""The flags of llama.cpp's `llama-diffusion-cli`, as our settings."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from unmask.cli.flag_groups import flag, flag_group
from unmask.errors import SettingsError
from unmask.settings.schema import MOST_TOKENS

if TYPE_CHECKING:
    from unmask.engine.engine import Engine

_SECTION = "Flags of llama.cpp's llama-diffusion-cli"
_ORDERS = "random", "entropy", "margin", "random", "confidence"
_FLAGS: dict[str, tuple[str, Any, str]] = {  # by the flag of ours that each stands for
    "temperature": ("--temp", float, "It samples without guidance, unless --preset is given."),
    "length": ("-ub", click.IntRange(1), "It counts the prompt too."),
    "steps": ("--diffusion-steps", int, ""),
    "block_length": ("--diffusion-block-length", int, ""),
    "small_block": ("--diffusion-small-block", int, ""),
    "threshold": ("--diffusion-confidence-threshold", float, "It sets --commit threshold."),
    "order": ("--diffusion-algorithm", click.IntRange(0, 4), f"From 0: {', '.join(_ORDERS)}."),
    "samples": ("--diffusion-n-seq", click.IntRange(1, 1024), ""),
}
_OPTIONS = {
    f"llama_{ours}": flag(
        _SECTION, its, f"llama_{ours}", type=kind, help=f"Like --{ours.replace('_', '-')}. {more}"
    )
    for ours, (its, kind, more) in _FLAGS.items()
} | {"visual": flag(_SECTION, "--diffusion-visual", "visual", is_flag=True, help="Always on.")}


def _typed(flags: dict[str, Any]) -> dict[str, Any]:
    return {ours: value for ours in _FLAGS if (value := flags[f"llama_{ours}"]) is not None}


llama_options = flag_group("llama", _typed, _OPTIONS)


def as_llama_cpp(
    typed: Mapping[str, Any], own: Mapping[str, Any], engine: "Engine", chat: Any
) -> dict[str, Any]:
    """Adds these flags to our own, which win. What both leave out is as in llama.cpp."""
    settings: dict[str, Any] = {} if "preset" in own else {"preset": "llada"}
    if settings and engine.abilities.traits.sees_ahead:
        settings["block_length"] = MOST_TOKENS  # one block
    settings |= {k: typed[k] for k in ("temperature", "steps") if k in typed}
    settings |= {k: typed[k] for k in ("block_length", "small_block") if typed.get(k)}  # 0 is off
    if typed.get("threshold"):
        settings |= {"commit": "threshold", "threshold": typed["threshold"]}
    if "order" in typed:
        settings["order"] = _ORDERS[typed["order"]]
    if "length" in typed:
        encoded = engine.prepare(chat, {"length": 1}).encoded
        if typed["length"] <= (used := len(encoded.before) + len(encoded.after)):
            raise SettingsError(f"-ub counts the prompt's {used} tokens too, so it must be more.")
        settings["length"] = typed["length"] - used
    return settings | dict(own) | ({"seed": None} if own.get("seed") == -1 else {})


def llama_notices(typed: Mapping[str, Any], own: Mapping[str, Any], samples: Any) -> list[str]:
    rivals = {name: name for name in own} | ({"samples": "--samples"} if samples else {})
    lost = [name for name in typed if name in rivals]
    notices = [f"{_FLAGS[n][0]} has no effect, because {rivals[n]} is also given." for n in lost]
    if typed and not own.keys() & {"preset", "choice"}:
        flags = ", ".join(_FLAGS[name][0] for name in typed)
        ours = "--temperature samples" if "temperature" in typed else "--preset balanced decodes"
        notices.append(f"As in llama.cpp, {flags} decodes with no guidance; {ours} with guidance.")
    return notices
