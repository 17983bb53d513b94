"""On real small models: time outside the model, the page's cost, and plain autoregression.

python scripts/benchmarks/bench_overhead.py
"""

import json
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from statistics import median
from urllib.parse import urlencode

import torch
import transformers
from measuring import ROOT, timed

import unmask
from decoding.denoiser import Pass
from decoding.types import Stopwatch
from unmask.models.backends.native.linear import with_fast_linears
from unmask.web.app import launch

PROMPT = "Honey bees live in large colonies. Each spring, the workers"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Without polling, which would add its own delay and work.
_CLICK_AND_WAIT = """() => new Promise((resolve) => {
    const root = document.querySelector(".um");
    const check = () => root.dataset.state === "done" && requestAnimationFrame(resolve);
    new MutationObserver(check).observe(root, { attributeFilter: ["data-state"] });
    document.querySelector("#um-go").click();
})"""


def outside_the_model(pipe: unmask.Pipeline) -> None:
    model, watch = pipe._engine.model, Stopwatch()

    def watched(passes: Sequence[Pass]) -> torch.Tensor:
        with watch:
            return model.denoiser(passes)

    pipe._engine.model = replace(model, denoiser=watched)
    for length in (32, 128):
        watch.seconds = 0.0
        total = timed(list, pipe.stream(PROMPT, length=length, steps=32, ngram_order=3))
        share = 1 - watch.seconds / total
        print(f"Outside the model, {length} tokens in 32 steps: {share:.1%} of {total:.1f} s")
    pipe._engine.model = model


def the_page(pipe: unmask.Pipeline, threads: int) -> None:
    """From the click to the finished view. The browser gets the cores that the model leaves."""
    sys.path.append(str(ROOT / "scripts"))
    from browser import chromium

    settings, before = {"length": 32, "steps": 32, "seed": 0}, torch.get_num_threads()
    torch.set_num_threads(threads)
    app = launch(pipe._engine)
    with chromium() as browser:
        page = browser.new_page()
        query = urlencode({"prompt": PROMPT, "settings": json.dumps(settings)})
        page.goto(f"{app.local_url}?{query}")
        page.wait_for_function("document.querySelector('#um-app[data-ready]')")

        def run() -> None:
            page.evaluate(_CLICK_AND_WAIT)

        pairs = [(timed(run), timed(pipe.generate, PROMPT, **settings)) for _ in range(4)]
    app.close(verbose=False)
    torch.set_num_threads(before)
    added = median(shown / bare - 1 for shown, bare in pairs)
    print(f"The page adds {added:.1%} to 32 steps on {threads} threads ({pairs[0][1]:.1f} s)")


def autoregression() -> None:
    pipe, question = unmask.load(SMOLLM, None, "cpu"), "Write a long story about a lighthouse."
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    with_fast_linears(model)
    ids = torch.tensor([pipe._engine.prepare(question, {}).encoded.before])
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
    the_page(modernbert, threads=torch.get_num_threads())
    the_page(modernbert, threads=max(1, torch.get_num_threads() - 1))
    autoregression()
