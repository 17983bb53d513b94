"""The time to a first guided answer in a new process, beside that of importing torch.

python scripts/benchmarks/bench_startup.py [CHECKOUT ...]

Other checkouts, such as an older release, are timed in turns with this one.
"""

import os
import subprocess
import sys
from pathlib import Path
from statistics import median

from measuring import REFERENCE, ROOT, timed

ROUNDS = 15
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


def main() -> None:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    runs = [(folder, name) for folder in (ROOT, *map(Path, sys.argv[1:])) for name in RUNS]
    rounds = [
        [seconds(ROOT, "-c", "import torch"), *(seconds(f, *RUNS[name]) for f, name in runs)]
        for _ in range(1 + ROUNDS)
    ]
    torch, *own = map(median, zip(*rounds[1:], strict=True))  # the first fills the caches
    print(f"import torch: {torch:.2f} s")
    for (folder, name), took in zip(runs, own, strict=True):
        print(f"{folder}, {name}: {took:.2f} s, {took / torch:.2f} times that")


if __name__ == "__main__":
    main()
