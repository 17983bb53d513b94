"""How much of one entry's gain over a baseline another entry keeps, by the judge's loss.

python scripts/share_of_gain.py ANSWERS.jsonl BASELINE WHOLE PART
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from measure_editing import with_interval


def main(answers: str, *names: str) -> None:
    by_prompt: dict[str, dict[str, float]] = defaultdict(dict)
    for row in map(json.loads, Path(answers).read_text().splitlines()):
        by_prompt[row["prompt"]][row["name"]] = row["measures"]["judge_loss"]
    losses = [[found[name] for name in names] for found in by_prompt.values()]

    def share(rows: np.ndarray) -> float:
        baseline, whole, part = rows.mean(0)
        return (baseline - part) / (baseline - whole)

    print("Share of the gain, with its 95% interval:", with_interval(losses, share))


if __name__ == "__main__":
    main(*sys.argv[1:])
