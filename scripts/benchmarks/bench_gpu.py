"""Checks a GPU against the CPU, and times a full-size random LLaDA on it. Downloads nothing.

python scripts/benchmarks/bench_gpu.py

It needs 40 GB on the GPU and 17 GB of temporary disk, and no install: a checkout, with torch,
transformers, Numba, Pydantic, psutil and SentencePiece.
`--device cpu --small` tries the script out.
"""

import argparse
import json
import sys
import tempfile
import time
import warnings
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

import random_llada
import torch
from bench_readers import compare
from measuring import REFERENCE, timed

import unmask


def cases_that_differ(device: str, most: int | None) -> list[str]:
    """Every recorded case's settings, in float32 on the device and on the CPU."""
    differing = []
    for path in sorted((REFERENCE / "cases").glob("*.jsonl")):
        cases = [json.loads(line) for line in path.read_text().splitlines()[:most]]
        model = REFERENCE / ("tiny-pangu" if path.stem == "pangu" else "tiny-llada")
        scorer = None if path.stem == "pangu" else REFERENCE / "tables"
        pipes = [unmask.load(model, scorer, where, "float32") for where in ("cpu", device)]
        for case in cases:
            settings = {**case["settings"], "seed": 0}
            expected, found = (pipe.generate(case["prompt"], **settings) for pipe in pipes)
            differing += [case["name"]] * (found.token_ids != expected.token_ids)
        print(f"{path.stem}: ran {len(cases)} cases")
    return differing


def bytes_a_second(device: str) -> float:
    """Of reading, which is what a step does with the weights."""
    data = torch.ones(2**24 if device == "cpu" else 2**29, device=device)
    return data.nbytes / min(timed(lambda: data.sum().item()) for _ in range(10))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--small", action="store_true")
    args, started = parser.parse_args(), time.monotonic()
    warnings.filterwarnings("ignore", "No effect")  # the cases state every setting
    if args.device.startswith("cuda") and not torch.cuda.is_available():
        sys.exit("torch finds no CUDA device.")
    print(torch.cuda.get_device_name(args.device) if "cuda" in args.device else args.device)
    differing = cases_that_differ(args.device, 1 if args.small else None)
    print(f"Cases that differ from the CPU: {', '.join(differing) or 'none'}")

    small = {"width": 128, "layers": 2, "vocabulary": 512}
    sizes, prompt, length = (small, 32, 32) if args.small else (random_llada.FULL_SIZE, 512, 256)
    with tempfile.TemporaryDirectory() as folder:
        embedding = 2 * sizes["width"] * sizes["vocabulary"]  # looked up, not read whole
        floor = (random_llada.write(Path(folder), **sizes) - embedding) / bytes_a_second(
            args.device
        )
        steps = compare(Path(folder), args.device, torch.bfloat16, prompt, length)
    print(f"Memory-bandwidth floor: {1000 * floor:.2f} ms a step")
    for name, seconds in steps.items():
        print(f"{name:9} {1000 * seconds:7.2f} ms a step, {seconds / floor:.2f} times the floor")
    print(f"All this took {time.monotonic() - started:.0f} s.")
    sys.exit(bool(differing))


if __name__ == "__main__":
    main()
