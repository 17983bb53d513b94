"""What the benchmarks share."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
ROOT = Path(__file__).resolve().parents[2]
REFERENCE = ROOT / "tests/reference"


def timed(work: Callable[..., Any], *arguments: Any, **options: Any) -> float:
    started = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - started


def in_turns(runs: Mapping[str, Iterator[Any]]) -> dict[str, tuple[float, Any]]:
    """Each run's seconds and last value. Taking turns, they share the machine's noise."""
    totals: dict[str, tuple[float, Any]] = dict.fromkeys(runs, (0.0, None))
    running = dict(runs)
    while running:
        for name, run in [*running.items()]:
            started = time.perf_counter()
            value = next(run, None)
            if value is None:
                del running[name]
            else:
                totals[name] = totals[name][0] + time.perf_counter() - started, value
    return totals


def peak_bytes() -> int:
    """Of this process, mapped files included."""
    status = Path("/proc/self/status")
    if status.exists():  # getrusage would count the parent's peak too
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def in_new_process(work: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()
