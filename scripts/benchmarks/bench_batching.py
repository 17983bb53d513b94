"""The server on loopback: 16 clients beside `generate_batch`, and a short request beside the worst.

python scripts/benchmarks/bench_batching.py
"""

import json
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from statistics import median
from typing import Any

import httpx
import torch
from measuring import REFERENCE, ROOT, timed

import unmask
from decoding.denoiser import Pass
from unmask.batch.prompts import SHIPPED
from unmask.models.loading.files import MODERNBERT

CLIENTS, ROUNDS = 16, 9


def batching() -> None:
    pipe, calls = unmask.load(MODERNBERT, "starter", "cpu"), []
    model = pipe._engine.model

    def counted(passes: Sequence[Pass]) -> torch.Tensor:
        calls.append(len(passes))
        return model.denoiser(passes)

    pipe._engine.model = replace(model, denoiser=counted)
    prompts, settings = (
        SHIPPED["news"].read_text().splitlines()[:CLIENTS],
        {"length": 16, "steps": 8},
    )
    app = pipe.serve(block=False)
    http = httpx.Client(base_url=f"{app.local_url}v1", timeout=600)

    def ask(prompt: str) -> Any:
        return http.post("/completions", json={"prompt": prompt, **settings}).raise_for_status()

    ask("Hi")
    shares, speeds = [], []
    with ThreadPoolExecutor(CLIENTS) as clients:
        for _ in range(ROUNDS):
            together = timed(pipe.generate_batch, prompts, batch_size=CLIENTS, **settings)
            calls.clear()
            speeds.append(together / timed(lambda: [*clients.map(ask, prompts)]))
            shares.append(sum(calls) / len(calls))
    app.close(verbose=False)
    print(
        f"{CLIENTS} clients: 1/{median(shares):.1f} of the calls, "
        f"{median(speeds):.0%} of the throughput"
    )


def fairness() -> None:
    app = unmask.load(REFERENCE / "tiny-llada", REFERENCE / "tables", "cpu").serve(block=False)
    worst, url = (
        json.loads((ROOT / "tests/inputs/worst_request.json").read_text()),
        f"{app.local_url}v1/chat/completions",
    )
    http = httpx.Client(timeout=600)

    def body(prompt: str, settings: dict[str, Any]) -> dict[str, Any]:
        return {"messages": [{"role": "user", "content": prompt}], **settings}

    def short() -> list[float]:
        asked, times = body("Count from 2 to 7.", {"length": 16, "steps": 4}), []
        for _ in range(30):
            times.append(timed(lambda: http.post(url, json=asked).raise_for_status()))
            time.sleep(0.1)
        return times

    solo = median(short())
    for name, more in (("the worst request", {}), ("it in one block", {"block_length": 1024})):
        with http.stream(
            "POST", url, json=body(worst["prompt"], worst["settings"] | more | {"stream": True})
        ):
            times = short()
        print(
            f"Beside {name}: {median(times) / solo:.1f} times {1000 * solo:.0f} ms, "
            f"at most {max(times) / solo:.1f}"
        )
    app.close(verbose=False)


if __name__ == "__main__":
    fairness()
    batching()
