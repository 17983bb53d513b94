"""Checks a GPU against the CPU, and times a full-size random LLaDA on it. Downloads nothing.

The timings include 16 rows at once, and `compile=True`.

python scripts/benchmarks/bench_gpu.py

It needs 40 GB on the GPU and 17 GB of temporary disk, and no install: a checkout, with torch,
transformers, Numba, Pydantic, psutil and SentencePiece.
`--device cpu --small` tries the script out.
"""

import argparse
import gc
import json
import sys
import tempfile
import time
import warnings
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

import numpy as np
import random_llada
import torch
from bench_readers import compare
from measuring import REFERENCE, timed

import unmask
from unmask.engine.requests import Request
from unmask.loader import load_engine
from unmask.models.loading.hardware import bytes_a_second
from unmask.settings.schema import Settings
from unmask.text.encoded_prompt import EncodedPrompt


def cases_that_differ(device: str, most: int | None, compile: bool) -> list[str]:
    """Every recorded case's settings, in float32 on the device and on the CPU."""
    differing = []
    for path in sorted((REFERENCE / "cases").glob("*.jsonl")):
        cases = [json.loads(line) for line in path.read_text().splitlines()[:most]]
        model = REFERENCE / ("tiny-pangu" if path.stem == "pangu" else "tiny-llada")
        scorer = None if path.stem == "pangu" else REFERENCE / "tables"
        pipes = [unmask.load(model, scorer, where, "float32") for where in ("cpu", device)]
        if compile and path.stem == "caches":
            pipes.append(unmask.load(model, scorer, device, "float32", compile=True))
        for case in cases:
            settings = {**case["settings"], "seed": 0}
            expected, *found = (pipe.generate(case["prompt"], **settings) for pipe in pipes)
            differing += [case["name"]] * any(one.token_ids != expected.token_ids for one in found)
        print(f"{path.stem}: ran {len(cases)} cases")
    return differing


def cached_steps(
    folder: Path, device: str, prompt: int, length: int, compile: bool
) -> dict[str, float]:
    """The median seconds of a dual-cache step, for one row and for sixteen."""
    engine = load_engine(folder, None, device, torch.bfloat16, compile=compile)
    settings = Settings(
        length=length, steps=length, block_length=32, cache="dual", early_stop=False
    )
    found = {}
    for rows in (1, 16):
        prompts = np.random.default_rng(0).integers(0, 490, (rows, prompt)).tolist()
        batch = engine.batch(
            *(engine.job(Request(EncodedPrompt(one), settings)) for one in prompts)
        )
        seconds = []
        while batch:
            seconds.append(timed(lambda batch: [job.check() for job in batch.step()], batch))
        found[f"dual, {rows} at once{', compiled' * compile}"] = median(seconds)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, default=True)
    args, started = parser.parse_args(), time.monotonic()
    warnings.filterwarnings("ignore", "No effect")  # the cases state every setting
    if args.device.startswith("cuda") and not torch.cuda.is_available():
        sys.exit("torch finds no CUDA device.")
    print(torch.cuda.get_device_name(args.device) if "cuda" in args.device else args.device)
    differing = cases_that_differ(args.device, 1 if args.small else None, args.compile)
    print(f"Cases that differ from the CPU: {', '.join(differing) or 'none'}")

    small = {"width": 128, "layers": 2, "vocabulary": 512}
    sizes, prompt, length = (small, 32, 32) if args.small else (random_llada.FULL_SIZE, 512, 256)
    with tempfile.TemporaryDirectory() as folder:
        embedding = 2 * sizes["width"] * sizes["vocabulary"]  # looked up, not read whole
        weights = random_llada.write(Path(folder), **sizes) - embedding
        floor = weights / bytes_a_second(torch.device(args.device))
        steps = compare(Path(folder), args.device, torch.bfloat16, prompt, length)
        for compile in sorted({False, args.compile}):
            gc.collect()  # the last model leaves the card
            steps |= cached_steps(Path(folder), args.device, prompt, length, compile)
    print(f"Memory-bandwidth floor: {1000 * floor:.2f} ms a step")
    for name, seconds in steps.items():
        print(f"{name:27} {1000 * seconds:7.2f} ms a step, {seconds / floor:.2f} times the floor")
    print(f"All this took {time.monotonic() - started:.0f} s.")
    sys.exit(bool(differing))


if __name__ == "__main__":
    main()
