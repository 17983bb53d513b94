"""What the host spends on a cached step: LLaDA's 32 layers at width 8, so almost no arithmetic.

python scripts/benchmarks/bench_host.py [--compile]

A GPU has to launch as many operations, and to wait as often. Times are CPU time on one thread,
and the batches take turns.
"""

import argparse
import json
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from measuring import REFERENCE
from safetensors.torch import load_file, save_file
from stepping import Batch, Recorder
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import unmask
from unmask.engine.engine import Engine
from unmask.engine.requests import Request
from unmask.models.runner.cuda_graphs import SIZES

BLOCK = 32
CACHED = {"cache": "dual", "block_length": BLOCK, "early_stop": False, "seed": 0}
_SIZES = {"length": 2 * BLOCK, "steps": 2 * BLOCK}
KINDS: dict[str, dict[str, Any]] = {
    "guided": {"preset": "guided", **_SIZES},
    "sampled": {"preset": "llada", "choice": "independent", "temperature": 1.0, **_SIZES},
    "entropy": {"preset": "llada", "order": "entropy", **_SIZES},
    "infill": {"preset": "guided", "steps": BLOCK, "infill": f"the [MASK*{BLOCK}] fox"},
    "min_tokens": {"preset": "llada", "min_tokens": 2 * BLOCK, **_SIZES},
}
DEFAULT = {"min_tokens": 2 * BLOCK, **_SIZES}
_WAITS = {"cpu", "numpy", "item", "tolist", "nonzero"}
_WAITS |= {"__bool__", "__int__", "__float__", "__index__"}


def write_narrow(folder: Path, layers: int = 32) -> Path:
    """tiny-llada's config and tokenizer, with random weights of width 8."""
    tiny, generator = REFERENCE / "tiny-llada", torch.Generator().manual_seed(0)
    config = json.loads((tiny / "config.json").read_text())
    narrowed = {config["d_model"]: 8, config["mlp_hidden_size"]: 8}
    config |= {
        "d_model": 8,
        "mlp_hidden_size": 8,
        "n_layers": layers,
        "n_heads": 1,
        "n_kv_heads": 1,
    }
    (folder / "config.json").write_text(json.dumps(config))
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(tiny / name, folder / name)
    tensors = {
        name.replace(".0.", f".{layer}."): torch.randn(
            [narrowed.get(size, size) for size in tensor.shape], generator=generator
        )
        / 3
        for path in sorted(tiny.glob("*.safetensors"))
        for name, tensor in load_file(path).items()
        for layer in range(layers)
        if ".0." in name or "blocks" not in name
    }
    save_file(tensors, folder / "model.safetensors")
    return folder


def request(engine: Engine, kind: str, words: int) -> Request:
    settings = CACHED | (DEFAULT if kind == "default" else KINDS[kind])
    infill = settings.pop("infill", None)
    return engine.prepare("the" + " fox" * words, settings, infill)


def past_the_first_steps(engine: Engine, kinds: Sequence[str], detailed: bool = False) -> Batch:
    """Starts a batch whose prompts differ in length, and whose next 28 steps are cached."""
    batch = Batch(engine, [request(engine, one, 4 + i) for i, one in enumerate(kinds)], detailed)
    for _ in range(2):
        batch.step()
    return batch


def mixed(rows: int) -> list[str]:
    return [*islice(cycle(KINDS), rows)]


class _Crossings(TorchFunctionMode):
    """Counts what would cross between host and device, were the model's tensors on one."""

    def __init__(self, counts: Counter[str]) -> None:
        super().__init__()
        self._counts = counts
        self._on_host: dict[int, Any] = {}

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        name = function.__name__
        from_host = bool(arguments) and id(arguments[0]) in self._on_host
        self._counts["waits"] += name in _WAITS and not from_host
        index = arguments[1] if name in ("__getitem__", "__setitem__") and not from_host else ()
        parts = index if isinstance(index, tuple) else (index,)
        listed = any(isinstance(one, list | np.ndarray) for one in parts)
        self._counts["uploads"] += name in ("tensor", "as_tensor", "new_tensor") or listed
        result = function(*arguments, **options or {})
        if name == "cpu" or from_host:
            self._on_host[id(result)] = result
        return result


class _Operations(TorchDispatchMode):
    def __init__(self, counts: Counter[str]) -> None:
        super().__init__()
        self._counts = counts

    def __torch_dispatch__(
        self, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        self._counts["operations"] += 1
        return function(*arguments, **options or {})


@contextmanager
def counting() -> Iterator[Counter[str]]:
    """Waits for the device, uploads to it, and tensor operations, views included."""
    counts: Counter[str] = Counter()

    def uploading(array: Any, wrap: Callable[[Any], Any] = torch.from_numpy) -> Any:
        counts["uploads"] += 1
        return wrap(array)

    with mock.patch("torch.from_numpy", uploading), _Crossings(counts), _Operations(counts):
        yield counts


def counts_of_a_step(engine: Engine, kinds: Sequence[str]) -> Counter[str]:
    batch = past_the_first_steps(engine, kinds)
    with counting() as counts:
        batch.step()
    return counts


def tokens_under_load(engine: Engine, steps: int, rows: int = 16) -> list[int]:
    """Counts the tokens of each forward while requests join and leave, block starts included."""
    model, rng, batch = Recorder(engine), np.random.default_rng(0), Batch(engine, [])
    for _ in range(steps):
        if len(batch) < rows and (not batch or rng.random() < 0.25):
            batch.add([request(engine, "min_tokens", int(rng.integers(1, 60)))])
        batch.step()
    return model.tokens


def milliseconds(batches: dict[str, tuple[Engine, list[str]]], rounds: int) -> dict[str, Any]:
    """Times a step inside and outside its forward. Each batch has its own model and cache."""
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in batches}
    models = {name: Recorder(engine) for name, (engine, _) in batches.items()}
    for _ in range(rounds):
        running = {
            name: past_the_first_steps(*asked, "watched" in name) for name, asked in batches.items()
        }
        for _ in range(28):
            for name, batch in running.items():
                started = time.process_time()
                batch.step()
                forward = models[name].seconds
                times[name].append((forward, time.process_time() - started - forward))
        del running, batch
    return {name: 1000 * np.median(found, axis=0) for name, found in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compile", action="store_true", help="also time compile=True")
    parser.add_argument("--rounds", type=int, default=8)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:

        def load(layers: int = 32, **options: Any) -> Engine:
            folder = write_narrow(Path(tempfile.mkdtemp(dir=name)), layers)
            return unmask.load(folder, REFERENCE / "tables", "cpu", threads=1, **options)._engine

        batches = {"1 row": (load(), mixed(1)), "16 rows": (load(), mixed(16))}
        counts = {title: counts_of_a_step(*asked) for title, asked in batches.items()}
        batches["1 row, watched"] = load(), mixed(1)  # as the page does, with every candidate
        batches["16 rows, watched"] = load(), mixed(16)
        batches["1 row, default"] = load(), ["default"]
        batches["16 rows, default"] = load(), ["default"] * 16
        if args.compile:
            batches["1 row, compiled"] = load(compile=True), mixed(1)
            batches["16 rows, compiled"] = load(compile=True), mixed(16)
        times = milliseconds(batches, args.rounds)
        tokens = tokens_under_load(load(layers=1), 1000)
    for title, found in counts.items():
        ratio = found["operations"] / counts["1 row"]["operations"]
        print(
            f"{title:18} {found['waits']} waits, {found['uploads']} uploads, "
            f"{found['operations']} tensor operations ({ratio:.2f} times one row's)"
        )
    for title, (forward, outside) in times.items():
        print(f"{title:18} {forward:5.1f} ms in the forward, and {outside:.1f} ms outside it")
    served = [(n, min(size for size in SIZES if size >= n)) for n in tokens if n <= SIZES[-1]]
    real, padded = np.sum(served, axis=0)
    print(
        f"As requests join and leave, {len(SIZES)} recorded sizes serve {len(served)} of "
        f"{len(tokens)} forwards, and pad them by {padded / real - 1:.1%}."
    )


if __name__ == "__main__":
    main()
