"""A server with tiny-llada under load on loopback: right answers, clear refusals, flat memory.

python scripts/bench_load.py
"""

import json
import random
import sys
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

import httpx
import psutil
from measuring import REFERENCE, timed

import unmask
from unmask.web.app import launch
from unmask.web.limits import LIMITS

CLIENTS, REQUESTS, ROUNDS = 32, 1000, 5
PROMPTS = "Name a city.", "Tell me about the cat.", "Count from 2 to 7.", "Say owl three times."
LONG = {"length": 256, "steps": 256, "early_stop": False}


class Caller:
    """Speaks the queue's protocol, as gradio_client does, without its threads."""

    def __init__(self, url: str) -> None:
        limits = httpx.Limits(max_connections=None)
        self.http = httpx.Client(base_url=f"{url}gradio_api", timeout=120, limits=limits)
        listed = self.http.get(f"{url}config").json()["dependencies"]
        self.endpoint = next(one["id"] for one in listed if one["api_name"] == "decode")

    def join(self, prompt: str, settings: dict[str, Any]) -> dict[str, Any]:
        ticket = {"session_hash": uuid.uuid4().hex, "fn_index": self.endpoint}
        return (
            ticket
            | self.http.post("/queue/join", json={"data": [prompt, settings], **ticket}).json()
        )

    def events(self, ticket: dict[str, Any]) -> Iterator[dict[str, Any]]:
        session = {"session_hash": ticket["session_hash"]}
        with self.http.stream("GET", "/queue/data", params=session) as stream:
            yield from (json.loads(line[5:]) for line in stream.iter_lines() if line)

    def output(self, prompt: str, settings: dict[str, Any]) -> dict[str, Any]:
        events = self.events(self.join(prompt, settings))
        return next(event["output"] for event in [*events] if event["msg"] == "process_completed")

    def cancel_midway(self, prompt: str) -> None:
        ticket = self.join(prompt, LONG)
        with closing(self.events(ticket)) as events:  # type: ignore[type-var]
            next(event for event in events if event["msg"] == "process_generating")
            self.http.post("/cancel", json=ticket)


def case(number: int) -> tuple[str, dict[str, Any]]:
    rng = random.Random(number)
    choice = rng.choice(["independent", "viterbi", "sample"])
    settings = {"length": 16, "steps": rng.randint(1, 8), "temperature": 1, "choice": choice}
    return rng.choice(PROMPTS), {**settings, "seed": number}


def main() -> None:
    pipe = unmask.load(REFERENCE / "tiny-llada", REFERENCE / "tables", "cpu", threads=1)
    solo = [pipe.generate(p, **settings).token_ids for p, settings in map(case, range(REQUESTS))]
    caller = Caller(launch(pipe._engine).local_url or "")

    def outcome(number: int) -> str:
        prompt, settings = case(number)
        if number % 10 == 0:
            caller.cancel_midway(prompt)
            return "cancelled"
        if number % 10 == 1:
            refusal = caller.output(prompt, settings | {"steps": 0}).get("error") or ""
            return "refused" if "steps must" in refusal else "WRONG"
        frames = caller.output(prompt, settings).get("data")
        return "right" if frames and frames[0]["token_ids"] == solo[number] else "WRONG"

    outcomes, started = Counter[str](), time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as clients:
        for first in range(0, REQUESTS, REQUESTS // ROUNDS):
            outcomes.update(clients.map(outcome, range(first, first + REQUESTS // ROUNDS)))
            print(
                f"{outcomes.total():5} requests: {psutil.Process().memory_info().rss / 1e6:.0f} MB"
            )
    print(f"{dict(outcomes)} in {time.perf_counter() - started:.0f} s")

    oversized = {
        "a 10 MB prompt": ("z" * 10**7, {}),
        "too many tokens": ("z" * 30_000, {}),
        "too great a length": ("Hi", {"length": 10**6}),
        "too many steps": ("Hi", {"steps": 10**9}),
    }
    for name, (prompt, settings) in oversized.items():
        seconds = timed(caller.output, prompt, settings)
        print(f"{name}, {seconds:.2f} s: {caller.output(prompt, settings)['error']}")
    tickets = [caller.join("Hi", LONG) for _ in range(2 * LIMITS["queue"])]
    refusals = Counter(ticket["detail"] for ticket in tickets if "detail" in ticket)
    print(f"Of {len(tickets)} at once: {dict(refusals)}")
    sys.exit(bool(outcomes["WRONG"]) or not refusals)


if __name__ == "__main__":
    main()
