"""Where a branch starts, as plain data."""

from dataclasses import dataclass
from typing import Any

from decoding import progress
from decoding.canvas import Canvas
from decoding.schedule import Layout, Schedule


@dataclass(frozen=True)
class Resumption:
    steps: int  # that are kept
    lengths: list[int]  # that the canvas has grown to
    written: list[list[Any]]  # as in a step's progress
    progress: dict[str, Any] | None  # of the last step that is kept
    keeps_its_window: bool  # the canvas is as that step left it
    keeps_its_draws: bool  # the seed is the same
    cut_answer: list[int] | None  # the parent's tokens, if its length closed a constrained answer

    def fill(self, canvas: Canvas, layout: Layout) -> None:
        for length in self.lengths:
            if canvas.length < min(length, canvas.cap):
                canvas.grow(length + layout.surplus(length))
        canvas.steps = self.steps
        progress.write(canvas, self.written)

    def go_on(self, canvas: Canvas, schedule: Schedule, revises: bool) -> None:
        if self.progress and self.keeps_its_draws:
            progress.resume_draws(canvas, self.progress)
        if self.progress and self.keeps_its_window:
            progress.resume_window(canvas, schedule, self.progress, revises)
