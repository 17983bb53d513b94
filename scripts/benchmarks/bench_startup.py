"""The time to a first guided answer in a new process, beside that of importing torch.

python scripts/benchmarks/bench_startup.py [CHECKOUT ...]

Other checkouts, such as an older release, are timed in turns with this one.
"""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import mean, median, stdev
from typing import Any

from measuring import REFERENCE, ROOT, timed

ROUNDS = 40
GENERATE = "-m", "unmask", "generate", "Name a city.", "--device=cpu"
RUNS = {
    "tiny-llada": (
        *GENERATE,
        f"--model={REFERENCE / 'tiny-llada'}",
        f"--scorer={REFERENCE / 'tables'}",
    ),
    "ModernBERT": (*GENERATE, "--model=answerdotai/ModernBERT-base"),
}


def seconds(folder: Path, *arguments: str) -> float:
    command = [sys.executable, *arguments]
    return timed(subprocess.run, command, cwd=folder, check=True, capture_output=True)


def in_rounds(runs: Sequence[tuple[Any, ...]]) -> list[list[float]]:
    """Each run's times. Every other round goes backwards, so that the order favours no run."""
    times: list[list[float]] = [[] for _ in runs]
    turns = [*zip(runs, times, strict=True)]
    for _ in range(1 + ROUNDS):
        for run, own in turns:
            own.append(seconds(*run))
        turns.reverse()
    return [own[1:] for own in times]  # the first round fills the caches


def main() -> None:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    others = [*map(Path, sys.argv[1:])]
    for name, arguments in RUNS.items():
        runs = [(ROOT, "-c", "import torch"), *((f, *arguments) for f in (ROOT, *others))]
        torch, own, *theirs = in_rounds(runs)
        print(f"{name}: {median(own):.2f} s, {median(own) / median(torch):.2f} times import torch")
        for folder, times in zip(others, theirs, strict=True):
            gaps = [ours - other for ours, other in zip(own, times, strict=True)]
            margin = 2 * stdev(gaps) / ROUNDS**0.5  # a 95% interval
            print(f"  {folder}: {median(times):.2f} s; difference {mean(gaps):+.2f} ± {margin:.2f}")


if __name__ == "__main__":
    main()
