"""What the viewer is sent: events as JSON lines, in a string that only grows.

Gradio sends just the new end of such a string, and a skipped update loses nothing.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from markdown_it import MarkdownIt

from unmask.settings.schema import SHAPES

Recorded = Mapping[str, Any]  # a run of a trace

VIEWER = Path(__file__).parent / "viewer"
_SCRIPTS = "run.js", "canvas.js", "lattice.js", "charts.js", "viewer.js"
# With HTML off, tags stay text. An image would let a model's output fetch any address.
_markdown = MarkdownIt("js-default", {"html": False, "breaks": True}).disable("image")


def viewer_file(name: str) -> str:
    return (VIEWER / name).read_text(encoding="utf-8")


def viewer_script() -> str:
    return "\n".join(map(viewer_file, _SCRIPTS))


class Feed:
    def __init__(self) -> None:
        self.text = ""

    def start(self, runs: Sequence[Recorded], **more: Any) -> None:
        headers = [{k: v for k, v in run.items() if k not in ("steps", "result")} for run in runs]
        for header in headers:  # JavaScript would round a seed above 2**53
            header["settings"] = header["settings"] | {"seed": str(header["settings"]["seed"] or 0)}
        self.add(kind="start", runs=headers, **more)

    def step(self, number: int, step: Mapping[str, Any]) -> None:
        self.add(kind="step", number=number, step=step)

    def result(self, number: int, run: Recorded) -> None:
        prose = run["chats"] and run["infill"] is None
        prose = prose and all(run["settings"][name] is None for name in SHAPES)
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


def _line(event: Mapping[str, Any]) -> str:
    return json.dumps(event, separators=(",", ":")).replace("<", "\\u003c") + "\n"
