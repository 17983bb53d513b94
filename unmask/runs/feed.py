"""What the viewer is sent: events as JSON lines, in a string that only grows.

Gradio sends just the new end of such a string, and a skipped update loses nothing.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from markdown_it import MarkdownIt

from unmask.settings.schema import CONSTRAINTS

Recorded = Mapping[str, Any]  # a run of a trace

# With HTML off, tags stay text. An image would let a model's output fetch any address.
_markdown = MarkdownIt("js-default", {"html": False, "breaks": True}).disable("image")


class Feed:
    def __init__(self) -> None:
        self.text = ""

    def start(self, runs: Sequence[Recorded], **more: Any) -> None:
        self.add(kind="start", runs=[*map(_header, runs)], **more)

    def branch(self, run: Recorded) -> None:
        """The viewer has the steps that the run shares with its parent."""
        self.add(kind="branch", run=_header(run))

    def step(self, number: int, step: Mapping[str, Any]) -> None:
        self.add(kind="step", number=number, step=step)

    def result(self, number: int, run: Recorded) -> None:
        prose = run["chats"] and run["infill"] is None
        prose = prose and all(run["settings"][name] is None for name in CONSTRAINTS)
        html = _markdown.render(run["result"]["text"]) if prose else None
        self.add(kind="result", number=number, result=run["result"], html=html)

    def close(self, error: str | None = None) -> str:
        self.add(kind="close", error=error)
        return self.text

    def add(self, **event: Any) -> None:
        self.text += _line(event)


def whole(runs: Sequence[Recorded], **more: Any) -> str:
    """The feed of runs that are over."""
    feed = Feed()
    feed.start(runs, **more)
    for number, run in enumerate(runs):
        feed.text += "".join(
            _line({"kind": "step", "number": number, "step": s}) for s in run["steps"]
        )
        if run["result"]:
            feed.result(number, run)
    return feed.close()


def _header(run: Recorded) -> dict[str, Any]:
    header = {name: value for name, value in run.items() if name not in ("steps", "result")}
    seed = str(run["settings"]["seed"] or 0)  # JavaScript would round one above 2**53
    return header | {"settings": run["settings"] | {"seed": seed}}


def _line(event: Mapping[str, Any]) -> str:
    return json.dumps(event, separators=(",", ":")).replace("<", "\\u003c") + "\n"
