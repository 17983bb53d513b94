"""The cost of one guided step, beside a log-softmax and top-k over the same 64 positions.

python scripts/benchmarks/bench_lattice.py [--real-size]
"""

import argparse
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from measuring import in_new_process, peak_bytes, timed

from decoding.batch import on_all_cores
from decoding.canvas import Canvas
from decoding.choosing.choice import LatticeChoice
from decoding.choosing.lattice.guidance import Offers
from decoding.sampler.distribution import sample
from decoding.types import Ints, StepPlan, Vocabulary
from scorers.tables import Scorer, Tables
from unmask.engine.kernels import compile_kernels
from unmask.settings import plan
from unmask.settings.presets import GUIDED, PRESETS
from unmask.settings.schema import Settings
from unmask.table_sources.sources import read_tables

SIZE, OPEN, K, REPEATS = 126_464, 64, 16, 101
_RISK = {"choice": "sample", "temperature": 1, "repetition": "risk"}
MODES: dict[str, dict[str, Any]] = {
    "Bigram best path": {"ngram_order": 2},
    "Bigram sampling with risk": {"ngram_order": 2, **_RISK},
    "Trigram best path": {"ngram_order": 3},
    "Trigram sampling with risk": {"ngram_order": 3, **_RISK},
    "Trigram best path, coupled": {"ngram_order": 3, "pair_score": "coupled"},
    "The fluent preset": {**PRESETS["fluent"].values},
}
rng = np.random.default_rng(0)
BY_RANK = rng.permutation(SIZE)


def zipf(count: int, power: float = 1.0) -> Ints:
    """Ids whose share falls with their rank, as (rank + 1)**-power."""
    uniforms = rng.random(count)
    if power == 1:
        return BY_RANK[(SIZE**uniforms).astype(np.int64) - 1]
    ranks = (1 + uniforms * (SIZE ** (1 - power) - 1)) ** (1 / (1 - power))
    return BY_RANK[ranks.astype(np.int64) - 1]


def grams(order: int, count: int, power: float) -> tuple[torch.Tensor, torch.Tensor]:
    keys = np.zeros(0, np.int64)
    while len(keys) < count:
        more = np.zeros(count // 2, np.int64)
        for _ in range(order):
            more = more * SIZE + zipf(len(more), power)
        keys = np.sort(np.concatenate([keys, more]))
        keys = keys[np.append(True, keys[1:] != keys[:-1])]
    keys = np.delete(keys, rng.choice(len(keys), len(keys) - count, replace=False))
    return torch.from_numpy(keys), torch.from_numpy(rng.zipf(2, count).clip(max=10**6) + 1).float()


def write_tables(folder: Path, pairs: int, triples: int, triple_power: float) -> None:
    """In the original Space's layout."""
    common = {"vocab_size": SIZE, "metadata": {"tokenizer_sha256": ""}}
    keys, counts = grams(2, pairs, power=1.0)
    unigrams = torch.bincount(keys % SIZE, counts, SIZE).float()
    stored = {"pair_keys": keys, "pair_counts": counts, "unigram_counts": unigrams}
    torch.save({"version": 1, "alpha": 10.0, "beta": 0.1, **common, **stored}, folder / "bigram.pt")
    keys, counts = grams(3, triples, triple_power)
    contexts, sizes = torch.unique_consecutive(keys // SIZE, return_counts=True)
    stored = {"triple_keys": keys, "triple_counts": counts, "prefix_keys": contexts}
    stored["prefix_counts"] = sizes.float() * 8
    torch.save({"version": 1, "alpha": 50.0, **common, **stored}, folder / "trigram.pt")


def candidates() -> Ints:
    drawn = zipf(OPEN * K * 8).reshape(OPEN, -1).tolist()
    return np.array([[*dict.fromkeys(row)][:K] for row in drawn])


def step_seconds(tables: Tables, mode: dict[str, Any]) -> float:
    """Look-ups, recursion and the terms that a frame reports, on fresh candidates."""
    canvas = Canvas(Vocabulary(SIZE, (0,)), [5], [SIZE] * OPEN, seed=0)
    settings = Settings(**{"choice": "viterbi", **mode, "tables": "t"})
    guidance, ids = plan.guidance(settings, {"t": tables}), candidates()
    log_probs = np.log(np.sort(rng.dirichlet(np.full(K, 0.5), OPEN))[:, ::-1])

    def step() -> None:
        offers = Offers.for_block(canvas, slice(0, OPEN), ids, log_probs)
        lattice = guidance.lattice(offers, canvas.vocabulary, 0)
        path = lattice.draw_path(guidance.temperature, canvas.rng)
        lattice.terms_along(path)
        if settings.order == "path_probability":
            lattice.probabilities(path)

    return timed(step)


def readiness(folder: Path) -> tuple[float, int]:
    compile_kernels()
    before = peak_bytes()
    return timed(read_tables, folder / "bigram.pt", folder / "trigram.pt"), peak_bytes() - before


def compare(tables: Tables) -> None:
    logits, warm = torch.randn(OPEN, SIZE), torch.zeros(OPEN, SIZE)  # no page faults to flatter us
    for name, mode in MODES.items():
        # The baseline comes before each step, and pushes it out of the caches as a forward does.
        pairs = [
            (
                timed(lambda: torch.log_softmax(logits, -1, out=warm).topk(K)),
                step_seconds(tables, mode),
            )
            for _ in range(REPEATS)
        ]
        baseline, step = (1000 * median(column) for column in zip(*pairs, strict=True))
        print(f"  {name:28} {step:5.2f} ms, {step / baseline:.3f} of {baseline:.1f} ms")


def compare_cores(tables: Tables, rows: int = 8) -> None:
    """A batch's searches as its step runs them, on one thread and on two, in turns."""
    vocabulary, span = Vocabulary(SIZE, (0,)), slice(0, OPEN)
    step_plan = StepPlan(span, span, OPEN, steps=1, index=0)
    for preset in GUIDED:
        settings = Settings(**{**PRESETS[preset].values, "tables": "t"})
        choice = LatticeChoice(plan.guidance(settings, {"t": tables}), K)

        def seconds(threads: int, choice: LatticeChoice = choice) -> float:
            torch.set_num_threads(threads)
            searches: list[Any] = []
            for _ in range(rows):
                logits = torch.zeros(OPEN, SIZE).scatter_(
                    1, torch.from_numpy(candidates()), 9 + torch.rand(OPEN, K)
                )
                canvas = Canvas(vocabulary, [5], [SIZE] * OPEN, seed=0)
                (distribution,) = sample([choice.query(logits, canvas, step_plan)])
                searches.append(choice(distribution, canvas, step_plan))
            return timed(lambda: [*on_all_cores(searches)])

        gain = median(seconds(1) / seconds(2) for _ in range(15))
        print(f"  {rows} rows of {preset} are {gain:.2f} times as fast on two cores")
    torch.set_num_threads(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--real-size", action="store_true", help="also 40M pairs and 62M triples")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the tables between runs")
    args = parser.parse_args()
    # "Dense" triples crowd on the commonest ids, so that far more of them are found.
    sizes = {"5M+5M": (5_000_000, 5_000_000, 1.0), "dense": (5_000_000, 5_000_000, 1.3)}
    if args.real_size:
        sizes["40M+62M"] = 40_456_406, 62_357_916, 1.0
    torch.set_num_threads(1)
    compile_kernels()
    with tempfile.TemporaryDirectory() as scratch:
        for name, size in sizes.items():
            folder = (args.keep or Path(scratch)) / name
            if not folder.exists():
                folder.mkdir(parents=True)
                in_new_process(write_tables, folder, *size)
            seconds, memory = in_new_process(readiness, folder)
            tables = read_tables(folder / "bigram.pt", folder / "trigram.pt")
            found = [
                np.mean([(score(candidates()) != 0).mean() for _ in range(20)])
                for score in (tables.pair_counts, lambda ids, t=tables: Scorer(t, 3)(ids)[1])
            ]
            print(
                f"{name}: ready in {seconds:.1f} s with {memory / 1e9:.2f} GB; "
                f"{found[0]:.0%} of pairs and {found[1]:.1%} of triples are found"
            )
            compare(tables)
            compare_cores(tables)


if __name__ == "__main__":
    main()
