"""The GGUF back end at Q4_K_M, on random weights of LLaDA's width, beside torch in float32.

python scripts/benchmarks/bench_gguf.py
"""

import argparse
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import llama_cpp
import numpy as np
import random_llada
from measuring import in_new_process, peak_bytes, timed

from unmask.engine.requests import Request
from unmask.loader import load_engine
from unmask.models.backends.gguf.convert import convert
from unmask.models.checkpoint import Checkpoint
from unmask.settings.schema import Settings
from unmask.text.encoded_prompt import EncodedPrompt

PROMPT_TOKENS, BLOCK = 256, 32


def run(model: Path, cache: Any, length: int, steps: int) -> tuple[float, float, int]:
    """Seconds, those inside llama_decode, and the peak memory."""
    engine, decode, inside = load_engine(model, None, "cpu", "auto"), llama_cpp.llama_decode, [0.0]

    def watched(*arguments: Any) -> Any:
        started = time.perf_counter()
        status = decode(*arguments)
        inside.append(time.perf_counter() - started)
        return status

    engine.finish([engine.prepare("Hi", {"length": 1, "cache": cache})])  # makes the copy
    llama_cpp.llama_decode = watched
    prompt = np.random.default_rng(0).integers(0, 490, PROMPT_TOKENS).tolist()
    settings = Settings(
        length=length, steps=steps, block_length=BLOCK, cache=cache, early_stop=False
    )
    return (
        timed(list, engine.frames(Request(EncodedPrompt(prompt), settings))),
        sum(inside),
        peak_bytes(),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--length", type=int, default=64)
    parser.add_argument("--steps", type=int, default=32)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        os.environ["UNMASK_CACHE"] = name
        folder, file = Path(name), Path(name, "model.gguf")
        random_llada.write(folder, 4096, args.layers, vocabulary=4096 * args.layers)
        convert(Checkpoint(name), file, "q4_k_m", lambda *_: None)
        print(f"The file has {file.stat().st_size / 1e6:.0f} MB.")
        baseline = None
        for label, model in (("Q4_K_M", file), ("torch float32", folder)):
            for cache in ("none", "prefix"):
                seconds, inside, peak = in_new_process(run, model, cache, args.length, args.steps)
                baseline = baseline or seconds
                added = f", our loop adds {seconds / inside - 1:.1%}" if inside else ""
                print(
                    f"{label:14} cache={cache:7} {seconds:6.1f} s, {baseline / seconds:.2f} times "
                    f"the first, peak {peak / 1e9:.2f} GB{added}"
                )


if __name__ == "__main__":
    main()
