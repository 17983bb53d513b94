"""What a constraint adds to a step, beside one log_softmax and topk over the same rows.

python scripts/benchmarks/bench_constraints.py

It has 64 open positions and 126,464 ids: ModernBERT's tokens, filled up with joined pairs of them.
"""

from statistics import median
from typing import Any

import numpy as np
import torch
from measuring import timed

from decoding.canvas import Canvas
from decoding.choosing.constraint.automaton import Automaton
from decoding.choosing.constraint.constraint import Constraint
from decoding.choosing.constraint.tokens import Spellings
from decoding.sampler.distribution import sample
from decoding.types import StepPlan, Vocabulary
from unmask.constraints.patterns import pattern_of
from unmask.constraints.token_automata import as_arrays
from unmask.models.checkpoint import Checkpoint
from unmask.models.loading.files import MODERNBERT
from unmask.settings import plan
from unmask.settings.abilities import Abilities
from unmask.settings.resolution import resolve
from unmask.table_sources.starter import starter_tables

OPEN, SIZE, ROUNDS = 64, 126_464, 31
FIELDS = {
    "name": "string",
    "city": "string",
    "age": "integer",
    "height": "number",
    "occupation": "string",
}
FIELDS |= {
    "employed": "boolean",
    "postal_code": "string",
    "children": "integer",
    "biography": "string",
}
MODES: dict[str, dict[str, Any]] = {
    "independent": {"preset": "llada"},
    "independent, sampled": {"preset": "llada", "temperature": 1},
    "bigram best path": {"ngram_order": 2},
    "trigram best path": {},
    "trigram sampling": {"temperature": 1},
    "fluent": {"preset": "fluent"},
}


def main() -> None:
    torch.set_num_threads(1)
    checkpoint, rng = Checkpoint(MODERNBERT), np.random.default_rng(0)
    own = [spelling for i in range(50_000) if (spelling := checkpoint.tokenizer.spelling(i))]
    joined = [own[a] + own[b] for a, b in rng.integers(200, 5000, (SIZE - 2 - len(own), 2))]
    schema = {
        "properties": {k: {"type": kind} for k, kind in FIELDS.items()},
        "required": [*FIELDS],
    }
    pattern = pattern_of({"json_schema": schema})
    assert pattern
    spellings = Spellings.of(dict(enumerate(own + joined)))
    automaton = Automaton.of(*as_arrays(pattern), spellings, SIZE, [SIZE - 1], padded=False)
    print(f"{len(automaton.accepting)} states, {automaton.width} classes")

    tables = starter_tables(checkpoint)
    canvas = Canvas(Vocabulary(SIZE - 2, (SIZE - 1,)), [7], [SIZE - 2] * OPEN, seed=0)
    step_plan, constraint = (
        StepPlan(slice(0, OPEN), slice(0, OPEN), OPEN, 8, 0),
        Constraint(automaton, canvas),
    )
    falling = -torch.arange(1, SIZE + 1).log() - 30 * (
        torch.arange(SIZE) >= 50_000
    )  # as the tables' ids
    for name, asked in MODES.items():
        settings = resolve(asked, Abilities(table_orders={"t": 3}))
        rows = [
            plan.row(canvas, settings, Abilities(), {"t": tables}, c) for c in (None, constraint)
        ]

        def step(row: Any, logits: torch.Tensor) -> None:
            found = row.choose(sample([row.query(logits, canvas, step_plan)])[0], canvas, step_plan)
            row.rank(found() if callable(found) else found, canvas, step_plan)

        added, baselines = [], []
        for _ in range(ROUNDS):
            logits = 2 * torch.randn(OPEN, SIZE) + falling
            baselines.append(timed(lambda x: x.log_softmax(-1).topk(16), logits))
            free, held = (timed(step, row, logits.clone()) for row in rows)
            added.append(held - free)
        extra, baseline = median(added), median(baselines)
        print(
            f"{name:22} adds {1000 * extra:5.1f} ms, "
            f"{extra / baseline:.2f} of {1000 * baseline:.1f} ms"
        )


if __name__ == "__main__":
    main()
