"""Makes the README's animation: the page's "Guidance or none" on ModernBERT, in four steps.

python scripts/make_animation.py
"""

from pathlib import Path
from typing import Any

import unmask
from unmask.models.loading.files import MODERNBERT
from unmask.runs import exports

ROOT = Path(__file__).resolve().parent.parent

PROMPT = "Amsterdam is the capital of the Netherlands. The city is known for"
SHARED: dict[str, Any] = {
    "preset": "fluent",
    "length": 20,
    "steps": 4,
    "order": "confidence",
    "left_bias": 0,
}
SIDES: dict[str, dict[str, Any]] = {
    "Guidance": {},
    "No guidance": {"ngram_weight": 0, "repetition": "off"},
}

if __name__ == "__main__":
    pipe = unmask.load(MODERNBERT, device="cpu")
    runs = [
        pipe.trace(PROMPT, **SHARED | own)._recorded | {"label": name}
        for name, own in SIDES.items()
    ]
    exports.save(runs, ROOT / "docs/run.gif")
