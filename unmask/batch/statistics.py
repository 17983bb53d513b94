"""Means, and paired differences, with bootstrap intervals over the prompts."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from unmask.batch.answerer import Answer, Sample

Cell = tuple[str, int | None]  # a contender's name, and a budget
ByPrompt = Mapping[str, float]

_RESAMPLES = 10_000


def estimate(values: Sequence[float]) -> dict[str, Any]:
    """Returns the mean and its 95% percentile interval, which one prompt does not have."""
    drawn, rng = np.array(values, np.float64), np.random.default_rng(0)
    means = [
        drawn[rng.integers(len(drawn), size=(100, len(drawn)))].mean(-1)
        for _ in range(_RESAMPLES // 100)
    ]
    interval = np.percentile(means, [2.5, 97.5]).tolist() if len(drawn) > 1 else None
    return {"mean": fmean(values), "interval": interval, "prompts": len(values)}


def summarise(
    samples: Iterable[Sample], answered: Mapping[str, Answer], against: str, budget: int | None
) -> list[dict[str, Any]]:
    """Estimates each cell's measures, and their differences from `against` at `budget`."""
    cells = _by_prompt(samples, answered)
    summary, rivals = [], [cell for cell in cells if cell[0] == against]
    for (name, own_budget), measures in cells.items():
        rival = against, budget or own_budget
        rival = rivals[0] if len(rivals) == 1 else rival
        theirs = cells.get(rival, {}) if rival != (name, own_budget) else {}
        paired = {m: _differences(measures[m], theirs[m]) for m in measures if m in theirs}
        summary.append(
            {
                "name": name,
                "budget": own_budget,
                "measures": {m: estimate([*values.values()]) for m, values in measures.items()},
                "against": {"name": rival[0], "budget": rival[1]} if theirs else None,
                "differences": {m: estimate(values) for m, values in paired.items() if values},
            }
        )
    return summary


def _differences(ours: ByPrompt, theirs: ByPrompt) -> list[float]:
    return [value - theirs[prompt] for prompt, value in ours.items() if prompt in theirs]


def _by_prompt(
    samples: Iterable[Sample], answered: Mapping[str, Answer]
) -> dict[Cell, dict[str, ByPrompt]]:
    """Groups measures by cell and prompt. Seeds are averaged: they are not independent."""
    seen: Any = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for sample in samples:
        cell = sample.labels["name"], sample.labels["budget"]
        for name, value in answered.get(sample.key, {}).get("measures", {}).items():
            if value is not None:
                seen[cell][name][sample.entry.key].append(value)
    return {
        cell: {m: {key: fmean(v) for key, v in found[m].items()} for m in found}
        for cell, found in seen.items()
    }
