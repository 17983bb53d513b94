"""A summary as tables and as a plot. The judge's score never appears without repetition."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from scorers.files import written_whole
from unmask.batch.measures import TITLES

FORMAT, VERSION = "unmask-eval", 1
Summary = Sequence[Mapping[str, Any]]

_SHARES = "doubled", "distinct_bigrams", "match", "token_accuracy"
_QUALITIES = "judge_loss", *_SHARES
_COLOURS = "#555555", "#E69F00", "#0072B2", "#009E73", "#CC79A7", "#D55E00", "#56B4E9"


def write(folder: Path, summary: Summary, about: Mapping[str, Any]) -> str:
    """Returns the tables, as Markdown."""
    text = tables(summary)
    stored = {"format": FORMAT, "version": VERSION, **about, "cells": summary}
    for name, content in (("table.md", text), ("summary.json", json.dumps(stored, indent=1))):
        with written_whole(folder / name) as file:
            file.write(content.encode())
    with written_whole(folder / "plot.png") as file:
        plot(summary).savefig(file, format="png", dpi=110)
    return text


def _shown(measure: str, value: float, sign: str = "") -> str:
    if measure in _SHARES:
        return f"{100 * value:{sign}.1f}%"
    return f"{value:{sign}.{1 if measure in ('length', 'forwards') else 2}f}"


def _present(summary: Summary, among: Sequence[str]) -> list[str]:
    return [m for m in among if any(m in cell["measures"] for cell in summary)]


def tables(summary: Summary) -> str:
    def mean(measure: str, cell: Mapping[str, Any]) -> str:
        found = cell["measures"].get(measure)
        if not found:
            return ""
        fewer = found["prompts"] < cell["measures"]["length"]["prompts"]
        return _shown(measure, found["mean"]) + f" (of {found['prompts']})" * fewer

    def difference(measure: str, cell: Mapping[str, Any]) -> str:
        found = cell["differences"].get(measure)
        if not found:
            return ""
        ends = ", ".join(_shown(measure, end, "+") for end in found["interval"] or [])
        return _shown(measure, found["mean"], "+") + f" [{ends}]" * bool(ends)

    measures, qualities = _present(summary, [*TITLES]), _present(summary, _QUALITIES)
    means = [
        [
            c["name"],
            c["budget"],
            c["measures"]["length"]["prompts"],
            *(mean(m, c) for m in measures),
        ]
        for c in summary
    ]
    text = _table(["Settings", "Budget", "Prompts", *map(TITLES.get, measures)], means)
    differences = [
        [c["name"], c["budget"], "{name} at {budget}".format_map(c["against"])]
        + [difference(m, c) for m in qualities]
        for c in summary
        if c["against"]
    ]
    if differences:
        text += "\nPaired differences, with 95% bootstrap intervals over the prompts:\n\n"
        text += _table(["Settings", "Budget", "Against", *map(TITLES.get, qualities)], differences)
    return text


def _table(headings: Sequence[Any], rows: Sequence[Sequence[Any]]) -> str:
    widths = [
        max(len(str(cell)) for cell in column) for column in zip(headings, *rows, strict=True)
    ]
    lines = [headings, ["-" * width for width in widths], *rows]
    return "".join(
        "| " + " | ".join(map(str.ljust, map(str, line), widths)) + " |\n" for line in lines
    )


def plot(summary: Summary) -> Figure:
    measures = _present(summary, _QUALITIES) or ["length"]
    figure = Figure((max(6, 3.6 * len(measures)), 3.8), layout="constrained")
    names, budgets = [*{c["name"]: 0 for c in summary}], sorted({c["budget"] for c in summary})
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
        axes.set(xscale="log", xlabel="Forwards", title=f"{TITLES[measure]} ({better} is better)")
        axes.set_xticks(budgets, [*map(str, budgets)])
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(figure.axes[0].lines, names, loc="outside lower center", ncols=5, frameon=False)
    return figure
