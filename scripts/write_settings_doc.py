"""Writes docs/settings.md from the one definition of the settings and the presets.

python scripts/write_settings_doc.py
"""

import json
from collections.abc import Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

from unmask.settings.descriptions import Description, descriptions
from unmask.settings.presets import PRESETS, SHORT_CANVAS
from unmask.settings.schema import Settings

PAGE = Path(__file__).resolve().parent.parent / "docs/settings.md"
_FOLLOWING = {
    "steps": "the length",
    "block_length": "the length",
    "top_k": "16 on a lattice, else 0",
    "max_length": "see above",
    "ngram_order": "as the tables allow",
    "tables": "the first loaded",
}
_OPENING = """# Settings

<!-- Written by scripts/write_settings_doc.py. Do not edit. -->

The Python API, the web API and settings files use these names as they are written here. On the
command line they have hyphens, as in `--max-length`.

## The eight that most people need

| Setting | Use it to |
|---|---|
| [`preset`](#presets) | Choose a whole way of decoding by name, such as `fast` or `llada` |
| `max_length` | Limit how long the answer may get. The model ends it earlier when it is done |
| `length` | Fix the number of tokens, or with `max_length` set the starting canvas |
| `steps` | Trade quality for speed. Fewer steps commit more tokens at once |
| `temperature` | Get varied answers. At 0 the answer is always the same |
| `seed` | Repeat a sampled answer |
| `json_schema` | Get [JSON that satisfies a schema](structured-output.md) |
| `stop` | End the answer before a given text |

## Where a value comes from

Each setting takes its value from the first of these that has one:

1. **Limits.** `top_k` is cut to the vocabulary, a block to the answer, `max_length` to the context.
2. **What you give.** On the command line, flags win over a `--settings` file.
3. **Adapted defaults,** which follow from what you gave and from what is loaded. See below.
4. **Your `preset`,** or the model's default preset as its generation_config.json changes it.
5. **The base values** in the tables below.

The default preset of LLaDA, Dream, ModernBERT and other bidirectional models is `balanced`, which
is ours; LLaDA's official sampler is `llada`. Block models, DiffusionGemma and BYOD adapters start
from [their authors' samplers](models.md), and an ordinary model from `autoregressive`.

Adapted defaults follow these rules:

- A `temperature` above 0 that you give samples, unless you also give `choice=viterbi`. If you also
  give a `top_p` below 1, `choice` becomes `independent`, and a notice says that guidance is off.
- If you give neither `length` nor `steps`, the answer may
  [grow to 1,024 tokens](decoding.md#answers-that-find-their-own-length), except under `llada` and
  `space`. A default `length` shrinks to fit a smaller `max_length`.
- Steps rise to the number of windows. The blocks of `balanced`, `guided` and `fluent` widen to fit
  fewer steps. `balanced` has a step for every two tokens, and seldom needs them all.
- `pace` or `converge_stop` selects `commit=schedule`, and `pmi_clip` or `pmi_min_count` selects
  `pair_score=pmi`.
- A preset's `cache` is dropped on a model that has none.
- A preset's `tables` are replaced by those that are loaded. With none, `choice` is `independent`.
- A model that was trained on blocks of one size keeps that size under any preset. Its steps count
  whole blocks, which get 48 each under `gemma`.

A setting that can have no effect with your other settings is accepted, and a notice says so.

## Saved settings

`result.settings` is complete, and replays the run. `--settings FILE` reads JSON or TOML with these
names, or a result that was saved with `--json`. The file may have a `"version"` from 1 to 4.

A saved result, and a file with a version, run as they did in their release, even where a default
has changed since. A file of your own with no version follows today's defaults.
"""


def _plain(value: Any) -> str:
    return "none" if value in (None, [], {}) else json.dumps(value).strip('"').removesuffix(".0")


def _values(described: Description) -> str:
    if described.options:
        return ", ".join(f"`{option}`" for option in described.options)
    if described.least is None:
        return {"array": "list", "string": "text"}.get(described.kind, described.kind)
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
        text += (
            f"\n## {group}\n\n| Setting | Values | Base value | Meaning | Has an effect with |\n"
        )
        text += "|---|---|---|---|---|\n" + "".join(map(_row, members))
    text += "\n## Presets\n\n"
    text += (
        "| Preset | On the page | What it is | Changes to the base values |\n|---|---|---|---|\n"
    )
    for name, preset in PRESETS.items():
        text += f"| `{name}` | {preset.title} | {preset.about} | {_assignments(preset.values)} |\n"
    text += (
        f"\nOn a BERT-like encoder, `guided` and `fluent` also have {_assignments(SHORT_CANVAS)}"
    )
    return text + ", and `balanced` has that length.\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
