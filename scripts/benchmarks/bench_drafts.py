"""Tokens a model call with drafts: our tree beside a chain of the next most confident tokens.

python scripts/benchmarks/bench_drafts.py

ModernBERT continues the `news` prompts, on which nothing was tuned, greedily and one token a step.
A draft is only ever used if it is a canvas of the plain run, so the model runs on those alone.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from unittest import mock

import numpy as np
import torch

import unmask
from decoding.canvas import Canvas
from decoding.choosing.lattice.guidance import no_ngrams
from decoding.denoiser import Pass
from decoding.reading.drafter import TreeDrafter
from decoding.types import Seen, StepPlan
from unmask.batch.prompts import SHIPPED
from unmask.batch.statistics import estimate
from unmask.models.loading.files import MODERNBERT

SETTINGS: dict[str, Any] = {"preset": "llada", "length": 32}


def chain(
    seen: Seen, canvas: Canvas, plan: StepPlan, a_step: int, count: int
) -> list[dict[int, int]]:
    """As in FreeDave."""
    ids, log_probs = seen.ids, seen.log_probs
    surest = [
        i for i in np.argsort(-log_probs[:, 0], kind="stable") if canvas.open[seen.positions[i]]
    ]
    pairs = [(int(seen.positions[i]), int(ids[i, 0])) for i in surest[:-1]]
    return [dict(pairs[: depth + 1]) for depth in range(min(count, len(pairs)))]


def main() -> None:
    pipe = unmask.load(MODERNBERT, "starter", "cpu")
    model, known = pipe._engine.model, dict[bytes, torch.Tensor]()

    def remembering(passes: Sequence[Pass]) -> torch.Tensor:
        if (real := passes[0].ids.tobytes()) not in known:
            known[real] = model.denoiser(passes[:1])
        unused = known[real]
        return torch.cat(
            [known.get(one.ids.tobytes(), unused[: len(one.logit_positions)]) for one in passes]
        )

    pipe._engine.model = replace(model, denoiser=remembering)
    drafters = {
        "chain": lambda _: chain,
        "tree, no tables": lambda _: TreeDrafter(no_ngrams),
        "tree": TreeDrafter,
    }
    calls: dict[tuple[str, int], list[float]] = {(n, d): [] for d in (4, 8) for n in drafters}
    for prompt in SHIPPED["news"].read_text().splitlines():
        known.clear()
        expected = pipe.generate(prompt, **SETTINGS).token_ids
        for (name, drafts), counts in calls.items():
            with mock.patch("unmask.settings.plan.TreeDrafter", drafters[name]):
                result = pipe.generate(prompt, drafts=drafts, **SETTINGS)
            assert result.token_ids == expected
            counts.append(result.forwards)
    for (name, drafts), counts in calls.items():
        found = estimate(counts)
        mean, high, low = (SETTINGS["length"] / one for one in (found["mean"], *found["interval"]))
        ratio = sum(calls["chain", drafts]) / sum(counts)
        print(
            f"{name:16} {drafts} drafts: {mean:.2f} [{low:.2f}, {high:.2f}] tokens a call, "
            f"{ratio:.2f} times the chain"
        )


if __name__ == "__main__":
    main()
