"""Draws loss and repetition against corpus size, from a study of scripts/quality_study.sh.

    python scripts/plot_corpus_sizes.py build/sizes/summary.json docs/corpus-size.png

An entry named "CORPUS MILLIONS" is a point, and the entry "unguided" is a horizontal line.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

MEASURES = {
    "judge_loss": "Judge's loss (lower is better)",
    "distinct_bigrams": "Distinct bigrams (higher is better)",
}


def main(summary: Path, out: Path) -> None:
    cells = {cell["name"]: cell["measures"] for cell in json.loads(summary.read_bytes())["cells"]}
    unguided = cells.pop("unguided")
    corpora: dict[str, dict[float, Any]] = defaultdict(dict)
    for name, measures in cells.items():
        corpus, millions = name.split()
        corpora[corpus][float(millions)] = measures
    sizes = sorted({size for points in corpora.values() for size in points})
    figure = Figure((8, 3.6), layout="constrained")
    for axes, (measure, title) in zip(figure.subplots(1, 2), MEASURES.items(), strict=True):
        axes.axhline(unguided[measure]["mean"], c="grey", ls="--", label="unguided, 16 forwards")
        for (corpus, points), style in zip(corpora.items(), ["o-", "s-"], strict=True):
            found = [one[measure] for one in points.values()]
            means = [one["mean"] for one in found]
            errors = [[abs(one["interval"][end] - one["mean"]) for one in found] for end in (0, 1)]
            label = f"{corpus} tables, 4 forwards"
            axes.errorbar([*points], means, errors, fmt=style, capsize=3, label=label)
        axes.set(xscale="log", xlabel="Millions of tokens in the corpus", title=title)
        axes.set_xticks(sizes, [f"{size:g}" for size in sizes])
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
    labelled = figure.axes[0].get_legend_handles_labels()
    figure.legend(*labelled, loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(out, dpi=110)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
