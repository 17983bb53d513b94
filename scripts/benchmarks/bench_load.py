"""A server with tiny-llada under load on loopback: right answers, clear refusals, flat memory.

python scripts/benchmarks/bench_load.py [REQUESTS]
"""

import html
import json
import random
import re
import subprocess
import sys
import threading
import time
import uuid
import warnings
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import httpx
import psutil
from measuring import REFERENCE
from prometheus_client.parser import text_string_to_metric_families

import unmask
from unmask.text.messages import Raw
from unmask.web.api.original_call import OriginalCall

CLIENTS, REQUESTS, ROUNDS, SEEDS = 32, 5000, 10, 250
PROMPTS = "Name a city.", "Tell me about the cat.", "Count from 2 to 7.", "Say owl three times."
ROUTES = "decode", "answer", "infill", "generate", "run", "chat", "stream", "completions"
LONG = {"length": 256, "steps": 256, "early_stop": False}
MODEL, TABLES = REFERENCE / "tiny-llada", REFERENCE / "tables"
HOLES = "The old[MASK*4]."
Json = dict[str, Any]


class Caller:
    """Speaks each route's protocol, as its client does, without that client's threads."""

    def __init__(self, url: str) -> None:
        self.http = httpx.Client(
            base_url=url,
            timeout=300,
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
        )
        self.endpoints = {
            one["api_name"]: one["id"] for one in self.http.get("/config").json()["dependencies"]
        }

    def events(self, route: str, prompt: str, settings: Json, cancel: bool) -> Iterator[Json]:
        data = {
            "infill": [HOLES, settings, None],
            "generate": [*original(prompt, settings).values()],
        }
        ticket = {"session_hash": uuid.uuid4().hex, "fn_index": self.endpoints[route]}
        joining = {"data": data.get(route, [prompt, settings]), **ticket}
        ticket |= self.http.post("/gradio_api/queue/join", json=joining).json()
        with self.http.stream(
            "GET", "/gradio_api/queue/data", params={"session_hash": ticket["session_hash"]}
        ) as stream:
            for event in (json.loads(line[5:]) for line in stream.iter_lines() if line):
                if cancel and event["msg"] == "process_starts":
                    self.http.post("/gradio_api/cancel", json=ticket)
                yield event

    def text(self, route: str, prompt: str, settings: Json, cancel: bool = False) -> str:
        """The answer, or the refusal."""
        if route == "run":
            reply = self.http.post(
                "/gradio_api/run/answer", json={"data": [prompt, settings]}
            ).json()
            return str(reply.get("error") or reply["data"][0]["text"])
        if route in self.endpoints:
            ends = [
                e["output"]
                for e in self.events(route, prompt, settings, cancel)
                if e["msg"] == "process_completed"
            ]
            if cancel or ends[0].get("error"):
                return str(ends[0].get("error"))
            found = ends[0]["data"][-1]
            return (
                html.unescape(re.findall(r"readonly>(.*)</textarea>", found, re.DOTALL)[0])
                if route == "generate"
                else str(found["text"])
            )
        path, body = (
            "/v1/chat/completions",
            {"messages": [{"role": "user", "content": prompt}], "stream": route == "stream"},
        )
        if route == "completions":
            path, body = "/v1/completions", {"prompt": prompt}
        with self.http.stream("POST", path, json=body | settings) as stream:
            lines = (line.removeprefix("data: ") for line in stream.iter_lines())
            parts = [] if cancel else [json.loads(line) for line in lines if line.startswith("{")]
        choices = [choice for part in parts for choice in part.get("choices", [])]
        texts = (
            (c.get("delta") or c.get("message") or {"content": c["text"]})["content"]
            for c in choices
        )
        return "".join(texts) if choices else str(parts)


def original(prompt: str, settings: Json) -> Json:
    said = {"question": prompt, "system_prompt": "", "generation_seed": settings.get("seed", 0)}
    return (
        OriginalCall.of({}).model_dump()
        | said
        | {
            "max_new_tokens": settings["length"],
            "num_steps": settings["steps"],
            "block_length": 512,
        }
    )


def case(number: int) -> tuple[str, str, Json]:
    rng = random.Random(number % SEEDS)
    settings: Json = {"length": rng.choice([4, 8, 16, 16, 40]), "steps": rng.randint(1, 4)}
    settings |= {"choice": rng.choice(["independent", "viterbi", "sample"]), "temperature": 1}
    settings |= {"cache": rng.choice(["none", "dual"]), "seed": number % SEEDS}
    return rng.choice(ROUTES), rng.choice(PROMPTS), settings


def solo(pipe: unmask.Pipeline, route: str, prompt: str, settings: Json) -> unmask.Result:
    if route == "generate":
        settings = OriginalCall.of(original(prompt, settings)).settings({"tables": 3})[0]
    if route == "infill":
        return pipe.infill(HOLES, **settings)
    return pipe.generate(Raw(prompt) if route == "completions" else prompt, **settings)


@contextmanager
def server() -> Iterator[tuple[str, psutil.Process]]:
    """In a process of its own, so that the clients' memory is not counted."""
    loaded = f"--model={MODEL}", f"--scorer={TABLES}", "--device=cpu", "--threads=1"
    command = [sys.executable, "-m", "unmask", "serve", *loaded]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            url = next(line.split()[-1] for line in process.stderr if "Serving on" in line)
            threading.Thread(target=process.stderr.read, daemon=True).start()
            yield url, psutil.Process(process.pid)
        finally:
            process.kill()


def metrics_agree(caller: Caller, answered: list[unmask.Result], cancelled: int) -> bool:
    """Compares /metrics with our own counts. A call that is cancelled early never becomes a run."""
    served = Counter[str]()
    for family in text_string_to_metric_families(caller.http.get("/metrics").text):
        for sample in (one for one in family.samples if not one.name.endswith("_created")):
            served[sample.labels.get("finished_reason", sample.name)] += int(sample.value)
    pairs = {
        "answers": (served["stop"] + served["length"], len(answered)),
        "timed answers": (served["vllm:e2e_request_latency_seconds_count"], len(answered)),
        "tokens": (served["vllm:generation_tokens_total"], sum(one.tokens for one in answered)),
        "errors": (served["error"], 0),
    }
    print(f"/metrics and our counts: {pairs}; {served['abort']} aborted of {cancelled} cancelled")
    return all(theirs == ours for theirs, ours in pairs.values()) and served["abort"] <= cancelled


def main(url: str, process: psutil.Process, requests: int) -> None:
    warnings.filterwarnings("ignore", "No effect")
    pipe = unmask.load(MODEL, TABLES, "cpu", threads=1)
    expected = [solo(pipe, *case(number)) for number in range(SEEDS)]
    caller, answered = Caller(url), list[unmask.Result]()

    def outcome(number: int) -> str:
        route, prompt, settings = case(number)
        if number % 11 == 0:
            caller.text(("decode", "answer", "stream")[number % 3], prompt, LONG, cancel=True)
            return "cancelled"
        if number % 11 == 1:
            return (
                "refused"
                if "steps" in caller.text(route, prompt, settings | {"steps": 0})
                else "WRONG"
            )
        answered.append(result := expected[number % SEEDS])
        return "right" if caller.text(route, prompt, settings) == result.text else "WRONG"

    def memory() -> str:
        return f"{process.memory_info().rss / 1e6:.0f} MB"

    outcomes, started = Counter[str](), time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as clients:
        for first in range(0, requests, requests // ROUNDS):
            outcomes.update(clients.map(outcome, range(first, first + requests // ROUNDS)))
            print(f"{outcomes.total():5} requests: {memory()}", flush=True)
    print(f"{dict(outcomes)} in {time.perf_counter() - started:.0f} s")
    agree = metrics_agree(caller, answered, outcomes["cancelled"])
    huge = json.dumps(
        {"data": ["z" * 30_000_000, {}], "fn_index": caller.endpoints["answer"]}
    ).encode()
    before = memory()
    statuses = [
        caller.http.post("/gradio_api/queue/join", content=huge).status_code for _ in range(8)
    ]
    print(f"Eight 30 MB prompts get {set(statuses)}: {before} before, {memory()} after")
    sys.exit(bool(outcomes["WRONG"]) or not agree)


if __name__ == "__main__":
    with server() as (url, process):
        main(url, process, int(sys.argv[1]) if sys.argv[1:] else REQUESTS)
