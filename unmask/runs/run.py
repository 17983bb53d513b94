"""A whole run, as Python holds it."""

import os
from pathlib import Path
from typing import Any

from unmask.errors import explained
from unmask.runs import traces
from unmask.runs.results import Frame, Result


class Run:
    """Every frame of one answer, and its result. Make one with `Pipeline.trace`."""

    def __init__(self, frames: list[Frame], recorded: dict[str, Any]) -> None:
        assert frames[-1].result
        self.frames = frames
        self.result: Result = frames[-1].result
        self._recorded = recorded

    def __repr__(self) -> str:
        return f"<Run of {len(self.frames)} frames, ending in\n{self.result!r}>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a trace, which the page and `unmask replay` open."""
        with explained():
            traces.write([self._recorded], Path(path).expanduser())
