"""Writes docs/settings.md from the one definition of the settings and the presets.

python scripts/write_settings_doc.py
"""

import json
from collections.abc import Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

from unmask.settings.described import Description, descriptions
from unmask.settings.presets import PRESETS, SHORT_CANVAS
from unmask.settings.schema import Settings

PAGE = Path(__file__).resolve().parent.parent / "docs/settings.md"
_FOLLOWING = {
    "steps": "the length",
    "block_length": "the length",
    "top_k": "16 on a lattice, else 0",
    "ngram_order": "as the tables allow",
    "tables": "the first loaded",
}
_OPENING = """# Settings

<!-- Written by scripts/write_settings_doc.py. Do not edit. -->

The Python API, the web API and settings files use these names as written; the command line uses
them with hyphens. A setting that you leave out comes from your `preset`, else from the model's
default preset: [its authors' sampler](models.md#models-with-a-sampler-of-their-own), `fluent` for
ModernBERT, `pangu` for openPangu, `autoregressive` for an ordinary model, and otherwise `guided`.
Each preset starts from the base values below. A setting that has no effect in the chosen mode is
accepted, and you are told. A temperature above 0 with no `choice` and no `preset` turns `viterbi`
into `sample`.

Defaults give way where they would cause a refusal. A block is cut to the answer, steps rise to the
number of windows, the blocks of `guided` and `fluent` widen to fit fewer steps, a preset's `tables`
are replaced by those that are loaded, and without tables `choice` is `independent`. A model that
was trained on blocks of one size keeps that size under any preset, and its steps count whole
blocks: 48 each under `gemma`.

`--settings FILE` reads JSON or TOML with these names and an optional `"version"` of 1 or 2, or a
result saved with `--json`. Complete settings that lack `join_endings` are of version 1, and replay
without it.
"""


def _plain(value: Any) -> str:
    return "none" if value in (None, [], {}) else json.dumps(value).strip('"').removesuffix(".0")


def _values(described: Description) -> str:
    if described.options:
        return ", ".join(f"`{option}`" for option in described.options)
    if described.least is None:
        return described.kind
    bounded = described.most is not None and described.most < 1000
    return _plain(described.least) + (f" to {_plain(described.most)}" if bounded else " or more")


def _row(described: Description) -> str:
    base = _FOLLOWING.get(described.name) or _plain(Settings.model_fields[described.name].default)
    needs = [f"`{name}` {' or '.join(map(_plain, ok))}" for name, ok in described.needs.items()]
    cells = f"`{described.name}`", _values(described), base, described.about, "; ".join(needs)
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |\n"


def _assignments(values: Mapping[str, Any]) -> str:
    return "`" + " ".join(f"{name}={_plain(value)}" for name, value in values.items()) + "`"


def page() -> str:
    text = _OPENING
    for group, members in groupby(descriptions(), lambda described: described.group):
        text += f"\n## {group}\n\n| Setting | Values | Base | Meaning | Acts with |\n"
        text += "|---|---|---|---|---|\n" + "".join(map(_row, members))
    text += "\n## Presets\n\n"
    text += "| Preset | On the page | What it is | Beyond the base |\n|---|---|---|---|\n"
    for name, preset in PRESETS.items():
        text += f"| `{name}` | {preset.title} | {preset.about} | {_assignments(preset.values)} |\n"
    shorter = _assignments(SHORT_CANVAS)
    return text + f"\nOn a BERT-like encoder, `guided` and `fluent` also have {shorter}.\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
