"""Checks a GPU's results, and times the default request on a full-size random LLaDA in BF16.

python scripts/benchmarks/bench_gpu.py [--compile]

It is sized for a 24 GB card and 17 GB of temporary disk, and downloads nothing. It needs no
install: a checkout, with torch, transformers, Numba, Pydantic, psutil and SentencePiece.
`--device cpu --small` tries the script out.
"""

import argparse
import gc
import json
import sys
import tempfile
import time
import warnings
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

import numpy as np
import random_llada
import torch
from measuring import REFERENCE, timed
from stepping import Batch, Recorder

import unmask
from decoding.denoiser import Pass, SequenceCache
from unmask import editing
from unmask.engine.costs import bytes_a_token
from unmask.engine.engine import Engine
from unmask.engine.kernels import compile_kernels
from unmask.loader import load_engine
from unmask.models.loading.placement import Placement
from unmask.models.runner.roofline import Roofline

BLOCK, ROWS = 32, (1, 16)
A_STEP = 3  # tokens. Random weights are sure of nothing, so the number of steps sets this
TOLERANCE = 0.03  # of BF16 logits: their error's root mean square, over that of the logits


def cases_that_differ(device: str, most: int | None, compile: bool) -> list[str]:
    """Runs every recorded case's settings in float32 on the device and on the CPU."""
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


@torch.inference_mode()
def bf16_errors(folder: Path, device: str, compile: bool) -> tuple[float, float]:
    """Compares our cached block, and transformers in BF16, with transformers in float32."""
    ids = np.random.default_rng(0).integers(0, 490, 4 * BLOCK + 3)
    block, cache = np.arange(BLOCK), SequenceCache()

    def theirs(device: str, dtype: torch.dtype) -> torch.Tensor:
        model = random_llada.as_llama(folder, device, dtype)
        model.config.is_causal = False
        return model(torch.tensor(ids[None], device=device)).logits[0, -BLOCK:].float().cpu()

    ours = load_engine(folder, None, device, torch.bfloat16, compile=compile).model.denoiser
    ours([Pass(ids, block, 0, cache, len(ids))])
    found = ours([Pass(ids[-BLOCK:], block, len(ids) - BLOCK, cache, len(ids))]).float().cpu()
    expected = theirs("cpu", torch.float32)
    first, second = (
        float((one - expected).norm() / expected.norm())
        for one in (found, theirs(device, torch.bfloat16))
    )
    return first, second


def floor_of(passes: list[Pass], engine: Engine, roofline: Roofline) -> float:
    """Gives a forward's least seconds. The embedding is looked up, and not read whole."""
    sizes = engine.checkpoint.dimensions
    head = sizes.vocab_size * sizes.cache_sizes[1] // 2 * sizes.cache_sizes[2]
    layers, a_token = sizes.parameters - 2 * head, bytes_a_token(engine.model)
    read = 2 * (layers + head) + sum(one.kv_length * a_token for one in passes)
    # A query costs two operations for each two-byte number of the keys and values.
    flops = sum(
        len(one.ids) * (2 * layers + one.kv_length * a_token) + 2 * len(one.logit_positions) * head
        for one in passes
    )
    return roofline.floor(read, flops)


def time_ours(engine: Engine, roofline: Roofline, length: int) -> dict[int, tuple[float, int]]:
    """Returns a default request's seconds and prompt tokens, by the number of rows."""
    model, found = Recorder(engine), {}
    steps = -(-BLOCK // A_STEP) * length // BLOCK
    settings = {"length": length, "steps": steps, "min_tokens": length, "early_stop": False}
    for rows in ROWS:
        for _ in range(2):  # the first warms up
            model.passes.clear()
            started = time.perf_counter()
            prompts = [f"{row:02}" + " the" * (length - 24) for row in range(rows)]
            batch = Batch(engine, [engine.prepare(one, settings) for one in prompts])
            seconds = []
            while batch:
                seconds.append(timed(batch.step))
            found[rows] = time.perf_counter() - started, len(model.passes[0][0].ids) - length
        floors = [floor_of(passes, engine, roofline) for passes in model.passes]
        cached = [i for i, tokens in enumerate(model.tokens) if tokens <= rows * BLOCK]
        step, floor = (median(of[i] for i in cached) for of in (seconds, floors))
        print(
            f"Cached step, {rows} at once: {1000 * step:.2f} ms, {step / floor:.2f} times the "
            f"floor of {1000 * floor:.2f} ms\n"
            f"Default request, {rows} at once: {found[rows][0]:.2f} s in {len(floors)} forwards, "
            f"{rows * length / found[rows][0]:,.0f} tokens/s, "
            f"{found[rows][0] / sum(floors):.2f} times the floor"
        )
    return found


def time_requests(folder: Path, device: str, length: int, ngrams: int, compile: bool) -> None:
    """Holds one model at a time, so that a 24 GB card is enough."""
    roofline = Roofline.measure(Placement(torch.device(device), torch.bfloat16))
    model = load_engine(folder, None, device, torch.bfloat16, compile=compile).model
    print(f"{roofline}; CUDA graphs: {bool(getattr(model.denoiser, 'graphs', None))}")
    compile_kernels()
    tables = {"random": random_llada.tables(model.checkpoint.dimensions.vocab_size, ngrams)}
    ours = time_ours(Engine(model, tables, [], [], editing), roofline, length)
    vocabulary = model.checkpoint.vocabulary
    del model
    gc.collect()
    llama = random_llada.as_llama(folder, device, torch.bfloat16)
    baselines = {
        "The official sampler, 1 token a forward": (False, 1),
        f"The official sampler, {A_STEP} tokens a forward": (False, A_STEP),
        f"Fast-dLLM's dual cache, {A_STEP} tokens a forward": (True, A_STEP),
    }
    for rows, (seconds, prompt_tokens) in ours.items():
        prompts = np.random.default_rng(0).integers(0, 490, (rows, prompt_tokens)).tolist()
        steps = partial(random_llada.official_steps, llama, prompts, length, BLOCK, vocabulary)
        for name, how in baselines.items():
            list(islice(steps(*how), 2))  # warms up
            theirs = timed(list, steps(*how))
            print(f"{name}, {rows} at once: {theirs:.2f} s, {theirs / seconds:.1f} times ours")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--compile", action="store_true")
    args, started = parser.parse_args(), time.monotonic()
    warnings.filterwarnings("ignore", "No effect")  # the cases state every setting
    if args.device.startswith("cuda") and not torch.cuda.is_available():
        sys.exit("torch finds no CUDA device.")
    print(torch.cuda.get_device_name(args.device) if "cuda" in args.device else args.device)
    differing = cases_that_differ(args.device, 1 if args.small else None, args.compile)
    print(f"Cases that differ from the CPU: {', '.join(differing) or 'none'}")

    small = {"width": 128, "layers": 1, "vocabulary": 512}
    sizes, length, ngrams = (
        (small, 32, 1000) if args.small else (random_llada.FULL_SIZE, 128, 10**7)
    )
    with tempfile.TemporaryDirectory() as folder:
        random_llada.write(Path(folder), sizes["width"], layers=4, vocabulary=4096)
        error, theirs = bf16_errors(Path(folder), args.device, args.compile)
    print(
        f"BF16 logits are off by {error:.2%} (at most {TOLERANCE:.0%}); transformers {theirs:.2%}"
    )
    gc.collect()
    with tempfile.TemporaryDirectory() as folder:
        random_llada.write(Path(folder), **sizes)
        time_requests(Path(folder), args.device, length, ngrams, args.compile)
    print(f"All this took {time.monotonic() - started:.0f} s.")
    sys.exit(bool(differing) or not error <= TOLERANCE)


if __name__ == "__main__":
    main()
