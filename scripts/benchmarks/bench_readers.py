"""Each reader beside the official way to sample, on random weights in LLaDA's proportions.

python scripts/benchmarks/bench_readers.py
"""

import argparse
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import random_llada
import torch
from measuring import in_turns

from unmask.engine.requests import Request
from unmask.loader import load_engine
from unmask.models.backends.native.linear import with_fast_linears
from unmask.settings.schema import Settings
from unmask.text.encoded_prompt import EncodedPrompt

BLOCK = 32


def compare(
    folder: Path, device: str, dtype: torch.dtype, prompt_tokens: int, length: int
) -> dict[str, float]:
    """Prints each reader's speed, and returns its seconds a step."""
    engine = load_engine(folder, None, device, dtype)
    llama = with_fast_linears(random_llada.as_llama(folder, device, dtype))
    prompt = np.random.default_rng(0).integers(0, 490, prompt_tokens).tolist()
    vocabulary = engine.checkpoint.vocabulary

    def runs(length: int) -> dict[str, Iterator[Any]]:
        def ours(cache: Any) -> Iterator[list[int]]:
            sizes = {"length": length, "steps": length, "block_length": min(BLOCK, length)}
            settings = Settings.model_validate({**sizes, "cache": cache, "early_stop": False})
            return (
                frame.token_ids for frame in engine.frames(Request(EncodedPrompt(prompt), settings))
            )

        official = partial(random_llada.official_steps, llama, [prompt], length, BLOCK, vocabulary)
        baselines = {"baseline": official(dual=False), "Fast-dLLM": official(dual=True)}
        return baselines | {cache: ours(cache) for cache in ("none", "prefix", "dual")}

    in_turns(runs(2))  # warms up
    totals = in_turns(runs(length))
    baseline_seconds, expected = totals["baseline"]
    for name, (seconds, ids) in totals.items():
        same = sum(a == b for a, b in zip(ids, expected, strict=True))
        print(
            f"{name:9} {seconds:7.1f} s  {baseline_seconds / seconds:5.2f} times the baseline, "
            f"{same} of {length} tokens the same"
        )
    return {name: seconds / length for name, (seconds, _) in totals.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=512)
    parser.add_argument("--layers", type=int, default=16)
    parser.add_argument("--prompt", type=int, default=512)
    parser.add_argument("--length", type=int, default=256)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        # A layer has 13·width² weights, so this head has 7% of them all.
        random_llada.write(Path(folder), args.width, args.layers, args.width * args.layers)
        compare(Path(folder), "cpu", torch.float32, args.prompt, args.length)


if __name__ == "__main__":
    main()
