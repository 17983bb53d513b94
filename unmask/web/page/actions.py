"""What the page's buttons do. Each yields the feed, and shows an error in it."""

import json
import secrets
import time
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from unmask.engine.plain import run_header
from unmask.errors import UnmaskError
from unmask.runs import traces
from unmask.text.messages import Messages, as_messages
from unmask.web.limits import LIMITS, admit
from unmask.web.page.feed import Feed
from unmask.web.worker import Worker

_UPDATE_SECONDS = 0.04  # faster forwards share an update


class Job(NamedTuple):
    prompt: Messages | None
    settings: Mapping[str, Any]
    infill: str | None = None
    label: str = ""


def play(worker: Worker, jobs: Sequence[Job]) -> Generator[tuple[str, str | None], None, None]:
    """The feed so far and, at the end, the first job's answer."""
    feed, engine = Feed(), worker.engine
    seed = secrets.randbelow(2**31)  # compared runs share it
    try:
        requests, recorders = [], []
        for job in jobs:
            seeded = (
                {**job.settings, "seed": seed} if job.settings.get("seed") is None else job.settings
            )
            requests.append(admit(engine, job.prompt, seeded, job.infill))
            header = run_header(engine, requests[-1], job.prompt, job.infill, job.label)
            recorders.append(traces.Recorder(header))
        for recorder in recorders:
            feed.start(recorder.run)
        yield feed.text, None
        updated = 0.0
        with closing(worker.frames(requests)) as frames:
            for number, frame in frames:
                feed.step(number, recorders[number].add(frame))
                if frame["result"]:
                    feed.result(number, recorders[number].run["result"])
                if time.monotonic() - updated > _UPDATE_SECONDS:
                    yield feed.text, None
                    updated = time.monotonic()
    except UnmaskError as error:
        yield feed.close(str(error)), None
    else:
        yield feed.close(), recorders[0].run["result"]["text"]


def refusal(error: UnmaskError) -> str:
    return Feed().close(str(error))


def open_trace(path: str) -> str:
    feed = Feed()
    try:
        runs = traces.read(Path(path), name=Path(path).name)
        if max(len(run["pieces"]) for run in runs) > 16 * LIMITS["length"]:
            raise UnmaskError("This trace is too long for the page; use `unmask replay`.")
    except UnmaskError as error:
        return refusal(error)
    for number, run in enumerate(runs):
        feed.start(run)
        for step in run["steps"]:
            feed.step(number, step)
        if run["result"]:
            feed.result(number, run["result"])
    return feed.close()


def next_turn(history: Messages, prompt: str) -> Messages:
    """The same prompt again redoes the last answer; another goes on with the chat."""
    again = len(history) >= 2 and history[-2]["content"] == prompt
    return [*(history[:-2] if again else history), {"role": "user", "content": prompt}]


def read_link(query: Mapping[str, str]) -> tuple[dict[str, Any], Messages]:
    """The settings and the earlier turns that a link carries."""
    try:
        settings, history = (
            json.loads(query.get("settings", "{}")),
            json.loads(query.get("history", "[]")),
        )
    except (ValueError, RecursionError):
        raise UnmaskError("The link is cut short or damaged: its settings are not JSON.") from None
    if not isinstance(settings, dict):
        raise UnmaskError("The link's settings are not an object.")
    return settings, as_messages(history) if history else []
