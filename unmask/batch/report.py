"""A summary as tables and as a plot. The judge's score never appears without repetition."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from scorers.files import written_whole
from unmask.batch.measures import TITLES
from unmask.errors import require_extra

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT, VERSION = "unmask-eval", 2
Summary = Sequence[Mapping[str, Any]]

_SHARES = "doubled", "distinct_bigrams", "match", "contains", "token_accuracy"
_COSTS = "length", "forwards", "seconds"
_FEW_PROMPTS = 20
_COLOURS = "#555555", "#E69F00", "#0072B2", "#009E73", "#CC79A7", "#D55E00", "#56B4E9"


class Report:
    """A comparison of settings. It prints as tables. Make one with `unmask.evaluate`."""

    def __init__(self, summary: Summary, answers: list[dict[str, Any]]) -> None:
        self._summary = summary
        self.answers = answers  # each with its name, prompt, result and measures

    def __repr__(self) -> str:
        return tables(self._summary)

    def _repr_markdown_(self) -> str:
        return repr(self)

    def to_records(self) -> list[dict[str, Any]]:
        """Gives a dict a name and budget. A measure `m` has `m`, `m_low`, `m_high` and, against
        the baseline, `m_difference`, `m_difference_low` and `m_difference_high`.
        """
        records = []
        for cell in self._summary:
            record = {"name": cell["name"], "budget": cell["budget"], "prompts": _prompts(cell)}
            record["against"] = cell["against"] and cell["against"]["name"]
            differences = {f"{m}_difference": found for m, found in cell["differences"].items()}
            for name, found in (cell["measures"] | differences).items():
                low, high = found["interval"] or (None, None)
                record |= {name: found["mean"], f"{name}_low": low, f"{name}_high": high}
            records.append(record)
        return records

    def plot(self) -> "Figure":
        """Plots each measure against forwards, with its intervals."""
        return plot(self._summary)


def write(folder: Path, summary: Summary, about: Mapping[str, Any]) -> None:
    stored = {"format": FORMAT, "version": VERSION, **about, "cells": summary}
    contents = {
        "table.md": tables(summary),
        "summary.json": json.dumps(stored, indent=1, default=str),
    }
    for name, content in contents.items():
        with written_whole(folder / name) as file:
            file.write(content.encode())
    with written_whole(folder / "plot.png") as file:
        plot(summary).savefig(file, format="png", dpi=110)


def _shown(measure: str, value: float, sign: str = "") -> str:
    if measure in _SHARES:
        return f"{100 * value:{sign}.1f}%"
    if measure not in TITLES:
        return f"{value:{sign}.4g}"
    return f"{value:{sign}.{1 if measure in ('length', 'forwards') else 2}f}"


def _qualities(summary: Summary) -> list[str]:
    """Lists our measures that apply, then the user's."""
    found = {m: None for cell in summary for m in cell["measures"] if m not in _COSTS}
    return [m for m in TITLES if m in found] + [m for m in found if m not in TITLES]


def _title(measure: str) -> str:
    return TITLES.get(measure, measure)


def _prompts(cell: Mapping[str, Any]) -> int:
    return int(cell["measures"]["length"]["prompts"])


def _named(cell: Mapping[str, Any]) -> str:
    return f"{cell['name']} at {cell['budget']}" if cell["budget"] else str(cell["name"])


def tables(summary: Summary) -> str:
    def mean(measure: str, cell: Mapping[str, Any]) -> str:
        found = cell["measures"].get(measure)
        if not found:
            return ""
        fewer = found["prompts"] < _prompts(cell)
        return _shown(measure, found["mean"]) + f" (of {found['prompts']})" * fewer

    def difference(measure: str, cell: Mapping[str, Any]) -> str:
        found = cell["differences"].get(measure)
        if not found:
            return ""
        ends = ", ".join(_shown(measure, end, "+") for end in found["interval"] or [])
        return _shown(measure, found["mean"], "+") + f" [{ends}]" * bool(ends)

    qualities = _qualities(summary)
    measures = [*qualities, *_COSTS]
    means = [
        [c["name"], c["budget"] or "", _prompts(c), *(mean(m, c) for m in measures)]
        for c in summary
    ]
    text = _table(["Settings", "Budget", "Prompts", *map(_title, measures)], means)
    compared = [*qualities, "forwards"]
    differences = [
        [c["name"], c["budget"] or "", _named(c["against"]), *(difference(m, c) for m in compared)]
        for c in summary
        if c["against"]
    ]
    if differences:
        text += "\nPaired differences, with 95% bootstrap intervals over the prompts:\n\n"
        text += _table(["Settings", "Budget", "Against", *map(_title, compared)], differences)
        if max(map(_prompts, summary)) < _FEW_PROMPTS:
            text += f"\nWith fewer than {_FEW_PROMPTS} prompts, such intervals are too narrow.\n"
    return text


def _table(headings: Sequence[Any], rows: Sequence[Sequence[Any]]) -> str:
    filled = [i for i in range(len(headings)) if any(row[i] != "" for row in rows)]
    headings, *rows = ([line[i] for i in filled] for line in (headings, *rows))
    widths = [
        max(len(str(cell)) for cell in column) for column in zip(headings, *rows, strict=True)
    ]
    lines = [headings, ["-" * width for width in widths], *rows]
    return "".join(
        "| " + " | ".join(map(str.ljust, map(str, line), widths)) + " |\n" for line in lines
    )


def plot(summary: Summary) -> "Figure":
    require_extra("plots", "A plot")
    from matplotlib.figure import Figure

    measures = _qualities(summary) or ["length"]
    figure = Figure((max(6, 3.6 * len(measures)), 3.8), layout="constrained")
    names = [*{c["name"]: 0 for c in summary}]
    budgets = sorted({c["budget"] or round(c["measures"]["forwards"]["mean"]) for c in summary})
    for axes, measure in zip(
        figure.subplots(1, len(measures), squeeze=False)[0], measures, strict=True
    ):
        for number, name in enumerate(names):
            cells = [
                c["measures"] for c in summary if c["name"] == name and measure in c["measures"]
            ]
            forwards = [cell["forwards"]["mean"] for cell in cells]
            means = [cell[measure]["mean"] for cell in cells]
            bands = [cell[measure]["interval"] or [cell[measure]["mean"]] * 2 for cell in cells]
            colour, marker = _COLOURS[number % len(_COLOURS)], "os^Dv"[number % 5]
            axes.plot(forwards, means, color=colour, marker=marker, label=name)
            lows, highs = [band[0] for band in bands], [band[1] for band in bands]
            axes.fill_between(forwards, lows, highs, color=colour, alpha=0.12, linewidth=0)
        better = "lower" if measure in ("judge_loss", "doubled") else "higher"
        title = _title(measure) + f" ({better} is better)" * (measure in TITLES)
        axes.set(xscale="log", xlabel="Forwards", title=title)
        axes.set_xticks(budgets, [*map(str, budgets)])
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(figure.axes[0].lines, names, loc="outside lower center", ncols=5, frameon=False)
    return figure
