"""A whole run, as Python holds it."""

import html
import os
from pathlib import Path
from typing import Any

from unmask.errors import explained
from unmask.runs import exports
from unmask.runs.results import Frame, Result


class Run:
    """Every frame of one answer, and its result. Make one with `Pipeline.trace`.

    A branch has the frames of its own forwards. Its saved trace also has its parent's before them.
    """

    def __init__(self, frames: list[Frame], recorded: dict[str, Any]) -> None:
        assert frames[-1].result
        self.frames = frames
        self.result: Result = frames[-1].result
        self._recorded = recorded

    def __repr__(self) -> str:
        return f"<Run of {len(self.frames)} frames, ending in\n{self.result!r}>"

    def _repr_html_(self) -> str:
        """In a frame, so that a notebook's styles and scripts stay apart from the viewer's."""
        page = html.escape(exports.as_html([self._recorded]))
        looks = 'title="unmask" style="width: 100%; height: 640px; border: 0"'
        return f'<iframe {looks} sandbox="allow-scripts" srcdoc="{page}"></iframe>'

    def save(self, path: str | os.PathLike[str]) -> None:
        """By its suffix: a .json trace, a .html replay, or an animated .gif or .svg."""
        with explained():
            exports.save([self._recorded], Path(path).expanduser())
