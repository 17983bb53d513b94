"""What the page's script is sent: JSON lines in a string that only grows.

Gradio sends just the new end of such a string, and a skipped update loses nothing.
"""

import json
import secrets
from collections.abc import Mapping
from typing import Any

from markdown_it import MarkdownIt

from unmask.runs.traces import FORMAT, VERSION
from unmask.web.page import sharing

# With HTML off, tags stay text. An image would let a model's output fetch any address.
_markdown = MarkdownIt("js-default", {"html": False, "breaks": True}).disable("image")


class Feed:
    def __init__(self) -> None:
        self.text = ""
        self._add(kind="open", id=secrets.token_hex(8), format=FORMAT, version=VERSION)

    def start(self, run: Mapping[str, Any]) -> None:
        header = {key: value for key, value in run.items() if key not in ("steps", "result")}
        shared = {
            "python": sharing.as_python(run),
            "command": sharing.as_command(run),
            "query": sharing.as_query(run),
        }
        self._add(kind="start", run=header, shared=shared)

    def step(self, number: int, step: Mapping[str, Any]) -> None:
        self._add(kind="step", number=number, step=step)

    def result(self, number: int, result: Mapping[str, Any]) -> None:
        self._add(
            kind="result", number=number, result=result, html=_markdown.render(result["text"])
        )

    def close(self, error: str | None = None) -> str:
        self._add(kind="close", error=error)
        return self.text

    def _add(self, **event: Any) -> None:
        self.text += json.dumps(event, separators=(",", ":")).replace("<", "\\u003c") + "\n"
