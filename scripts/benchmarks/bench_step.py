"""A dual-cache step beside its matrix products alone, and beside the same step on transformers.

python scripts/benchmarks/bench_step.py [--width 4096 --layers 2]
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import random_llada
import torch
from measuring import timed
from stepping import Batch
from torch.nn import functional

from unmask.engine.engine import Engine
from unmask.engine.requests import Request
from unmask.loader import load_engine
from unmask.models.backends.native.linear import with_fast_linears
from unmask.models.backends.native.transformer import Transformer
from unmask.settings.schema import Settings
from unmask.text.encoded_prompt import EncodedPrompt

BLOCK, PROMPT, LENGTH = 32, 512, 256


def ours(engine: Engine, prompts: list[list[int]]) -> Iterator[Any]:
    settings = Settings(
        length=LENGTH, steps=LENGTH, block_length=BLOCK, cache="dual", early_stop=False
    )
    batch = Batch(engine, [Request(EncodedPrompt(one), settings) for one in prompts], detailed=True)
    while True:
        batch.step()
        yield None


@torch.inference_mode()
def projections(model: Transformer, rows: int) -> Iterator[None]:
    """With the same weights and library. Only open positions go through the last layer."""
    x, wide = (
        torch.randn(rows * BLOCK, n)
        for n in (model.dimensions.hidden_size, model.dimensions.intermediate_size)
    )
    for step in range(LENGTH):
        open_rows = rows * (BLOCK - step % BLOCK)
        for layer in model.layers:
            n = open_rows if layer is model.layers[-1] else len(x)
            _ = layer.qkv(x), layer.out(x[:n]), layer.gate_up(x[:n]), layer.down(wide[:n])
        model.head(x[:open_rows])
        yield None


@torch.inference_mode()
def attention(model: Transformer, rows: int, fused: bool) -> Iterator[None]:
    """Its two products, either bare or in torch's kernel, which also takes the softmax."""
    heads, size = model.dimensions.kv_heads, model.dimensions.head_size
    kept = torch.randn(len(model.layers), 2, rows, heads, PROMPT + LENGTH, size)
    q = torch.randn(rows, heads, BLOCK, size)
    while True:
        for k, v in kept:
            _ = functional.scaled_dot_product_attention(q, k, v) if fused else q @ k.mT @ v
        yield None


def compare(engine: Engine, llama: Any, rows: int, blocks: int) -> None:
    model, vocabulary = engine.model.denoiser, engine.checkpoint.vocabulary
    assert isinstance(model, Transformer)
    prompts = np.random.default_rng(0).integers(0, 490, (rows, PROMPT)).tolist()
    runs = [
        ours(engine, prompts),
        random_llada.official_steps(llama, prompts, LENGTH, BLOCK, vocabulary, dual=True),
        projections(model, rows),
        *(attention(model, rows, fused) for fused in (False, True)),
    ]
    times = np.array([[timed(next, run) for run in runs] for _ in range(blocks * BLOCK)])
    cached = times[np.arange(len(times)) % BLOCK > 0]  # a block's first step reads everything
    step, baseline, weights, *mixing = cached.T
    limit = weights + min(mixing, key=median)
    print(
        f"{rows} rows: {1000 * median(step):.1f} ms a step, {median(step / limit):.2f} times its "
        f"matrix products ({median(step / weights):.2f} without attention's); "
        f"transformers takes {median(baseline / step):.2f} times as long"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=512)
    parser.add_argument("--layers", type=int, default=16)
    parser.add_argument("--blocks", type=int, default=2)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        random_llada.write(folder, args.width, args.layers, args.width * args.layers)
        engine = load_engine(folder, None, "cpu", torch.float32)
        llama = with_fast_linears(random_llada.as_llama(folder, "cpu", torch.float32))
        for rows in (1, 8):
            compare(engine, llama, rows, args.blocks)


if __name__ == "__main__":
    main()
