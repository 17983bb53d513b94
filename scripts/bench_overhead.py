"""On real small models: time outside the model, the page's cost, and plain autoregression.

python scripts/bench_overhead.py
"""

import json
import time
from collections.abc import Sequence
from dataclasses import replace
from statistics import median
from urllib.parse import urlencode

import torch
import transformers
from browser import chromium
from measuring import timed

import unmask
from decoding.denoiser import Denoiser, Pass
from unmask import serving

PROMPT = "Honey bees live in large colonies. Each spring, the workers"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Stopwatch:
    def __init__(self, denoiser: Denoiser) -> None:
        self.denoiser, self.seconds = denoiser, 0.0

    def __call__(self, passes: Sequence[Pass]) -> torch.Tensor:
        started = time.perf_counter()
        logits = self.denoiser(passes)
        self.seconds += time.perf_counter() - started
        return logits


def outside_the_model(pipe: unmask.Pipeline) -> None:
    model = pipe._engine.model
    for length in (32, 128):
        watch = Stopwatch(model.denoiser)
        pipe._engine.model = replace(model, denoiser=watch)
        total = timed(list, pipe.stream(PROMPT, length=length, steps=32, ngram_order=3))
        share = 1 - watch.seconds / total
        print(f"Outside the model, {length} tokens in 32 steps: {share:.1%} of {total:.1f} s")
    pipe._engine.model = model


def the_page(pipe: unmask.Pipeline, length: int, repeats: int) -> None:
    """From the click to the finished view, with the browser on the same cores."""
    settings = {"length": length, "steps": length, "seed": 0}
    app = serving.launch(pipe._engine)
    with chromium() as browser:
        page = browser.new_page()
        query = urlencode({"prompt": PROMPT, "settings": json.dumps(settings)})
        page.goto(f"{app.local_url}?{query}")
        page.wait_for_function("document.querySelector('#um-seed input')?.value === '0'")

        def run() -> None:
            page.click("#um-go")
            page.wait_for_selector(".um[data-state=running]")
            page.wait_for_selector(".um[data-state=done]", state="attached", timeout=0)

        pairs = [(timed(run), timed(pipe.generate, PROMPT, **settings)) for _ in range(repeats)]
    app.close()
    added = median(shown / bare - 1 for shown, bare in pairs)
    print(f"The page adds {added:.1%} to {length} tokens and steps ({pairs[0][1]:.1f} s)")


def autoregression() -> None:
    pipe, question = unmask.load(SMOLLM, None, "cpu"), "Write a long story about a lighthouse."
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    ids = torch.tensor([pipe._engine.prepare(question, {}).framing.before])
    ratios = []
    for _ in range(5):
        started = time.perf_counter()
        theirs = model.generate(ids, max_new_tokens=64, do_sample=False)
        between = time.perf_counter()
        ours = pipe.generate(question, length=64)
        ratios.append((between - started) / (time.perf_counter() - between))
        assert ours.token_ids == theirs[0, ids.shape[1] :].tolist()
    print(f"Autoregressive SmolLM2: {median(ratios):.2f} times transformers' generate")


if __name__ == "__main__":
    modernbert = unmask.load("answerdotai/ModernBERT-base", device="cpu")
    modernbert.generate(PROMPT, steps=2)
    outside_the_model(modernbert)
    the_page(modernbert, length=32, repeats=5)
    the_page(modernbert, length=128, repeats=1)
    autoregression()
