"""The flags of llama.cpp's `llama-diffusion-cli`, as our settings."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import click

from unmask.cli.flag_groups import SectionedOption
from unmask.cli.options import Command, with_options
from unmask.errors import SettingsError
from unmask.settings.schema import MOST_TOKENS

if TYPE_CHECKING:
    from unmask.engine.engine import Engine

_ORDERS = "random", "entropy", "margin", "random", "confidence"
_FLAGS: dict[str, tuple[str, Any, str]] = {
    "temp": (
        "--temp",
        float,
        "Like --temperature, but it samples without guidance unless --preset is given.",
    ),
    "whole": ("-ub", click.IntRange(1), "The length of the prompt and the answer together."),
    "steps": ("--diffusion-steps", int, "The same as --steps."),
    "block": ("--diffusion-block-length", int, "The same as --block-length."),
    "window": ("--diffusion-small-block", int, "The same as --small-block."),
    "threshold": (
        "--diffusion-confidence-threshold",
        float,
        "The same as --commit threshold --threshold.",
    ),
    "algorithm": (
        "--diffusion-algorithm",
        click.IntRange(0, 4),
        "Sets --order: 0 or 3 is random, 1 entropy, 2 margin and 4 confidence.",
    ),
    "copies": ("--diffusion-n-seq", click.IntRange(1, 1024), "How many answers to generate."),
}
# The setting that a flag stands for. Our own flag for that setting wins.
_SETTINGS = {
    "temp": "temperature",
    "whole": "length",
    "steps": "steps",
    "block": "block_length",
    "window": "small_block",
    "threshold": "threshold",
    "algorithm": "order",
}


def llama_options(command: Command) -> Command:
    section = "Flags of llama.cpp's llama-diffusion-cli"
    option = partial(click.option, cls=SectionedOption, section=section)
    options: list[Callable[[Command], Command]] = [
        option(flag, f"llama_{name}", type=kind, help=meaning)
        for name, (flag, kind, meaning) in _FLAGS.items()
    ]
    visual = "Accepted, but not needed: a terminal always shows the steps."
    options.append(option("--diffusion-visual", is_flag=True, expose_value=False, help=visual))
    return with_options(command, options)


@dataclass(frozen=True)
class LlamaFlags:
    typed: Mapping[str, Any]

    @classmethod
    def taken_from(cls, flags: dict[str, Any]) -> Self:
        typed = {name: flags.pop(f"llama_{name}") for name in _FLAGS}
        return cls({name: value for name, value in typed.items() if value is not None})

    def settings(self, own: Mapping[str, Any], engine: "Engine", chat: Any) -> dict[str, Any]:
        """With any of these flags, what is left out is as in llama.cpp: no guidance."""
        typed = self.typed
        if not typed:
            return dict(own)
        said = {
            "temperature": typed.get("temp"),
            "steps": typed.get("steps"),
            "block_length": typed.get("block") or None,
            "small_block": typed.get("window") or None,
            "threshold": typed.get("threshold") or None,
            "commit": "threshold" if typed.get("threshold") else None,
            "order": _ORDERS[typed["algorithm"]] if "algorithm" in typed else None,
            "length": self._length(engine, chat) if "whole" in typed else None,
        }
        base: dict[str, Any] = {}
        if "preset" not in own:
            base = {"preset": "llada"}
            if engine.abilities.traits.sees_ahead:
                base["block_length"] = MOST_TOKENS  # one block
        drawn = {"seed": None} if own.get("seed") == -1 else {}
        return base | {k: v for k, v in said.items() if v is not None} | dict(own) | drawn

    def notices(self, own: Mapping[str, Any], samples: int | None) -> list[str]:
        rivals = {name: ours for name, ours in _SETTINGS.items() if ours in own}
        rivals |= {"copies": "--samples"} if samples else {}
        return self._about_guidance(own) + [
            f"{_FLAGS[name][0]} has no effect, because {rivals[name]} is also given."
            for name in self.typed
            if name in rivals
        ]

    def _about_guidance(self, own: Mapping[str, Any]) -> list[str]:
        if not self.typed or own.keys() & {"preset", "choice"}:
            return []
        flags = ", ".join(_FLAGS[name][0] for name in self.typed)
        instead = (
            "--temperature samples with guidance"
            if "temp" in self.typed
            else "--preset guided turns it on"
        )
        return [f"As in llama.cpp, {flags} decodes with no guidance; {instead}."]

    def _length(self, engine: "Engine", chat: Any) -> int:
        encoded = engine.prepare(chat, {"length": 1}).encoded
        used = len(encoded.before) + len(encoded.after)
        if self.typed["whole"] <= used:
            raise SettingsError(f"-ub counts the prompt's {used} tokens too, so it must be more.")
        return int(self.typed["whole"]) - used
