"""Runs laid out as frames of text on a grid, for an animation."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple
from unicodedata import combining, east_asian_width

from unmask.errors import UnmaskError
from unmask.runs.feed import Recorded

COLUMNS = 72
INK, QUIET, ACCENT, WARNING = "#0f172a", "#475569", "#1d4ed8", "#b45309"
_MASK, _MASK_COLUMNS = "#e2e6ec", 4
_MOST_LINES, _MOST_FRAMES = 120, 48
_STEP_SECONDS, _PLAY_SECONDS, _LAST_SECONDS = 0.7, 6.0, 3.0
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_UNDERLINES = {ACCENT: "chosen over the model's favourite", WARNING: "changed"}


class Mark(NamedTuple):
    """Text, perhaps on a box, at a line and a column."""

    width: int
    text: str = ""
    ink: str = INK
    fill: str | None = None
    underline: str | None = None
    line: int = 0
    column: int = 0


class Film(NamedTuple):
    lines: int
    frames: list[list[Mark]]
    seconds: list[float]  # of each frame
    key: list[Mark]  # in every frame


def film_of(runs: Sequence[Recorded]) -> Film:
    """Lays out the runs. Of a trace with branches, it shows the last branch and its parent."""
    if (parent := runs[-1].get("parent")) is not None:
        runs = [runs[parent], {**runs[-1], "label": runs[-1]["label"] or "Branch"}]
    last = max(len(run["steps"]) for run in runs)
    counts = sorted({round(i * last / _MOST_FRAMES) for i in range(_MOST_FRAMES + 1)})
    frames: list[list[Mark]] = [[] for _ in counts]
    top = 0
    for run in runs[:2]:
        panels = [[*_panel(run, min(count, len(run["steps"])))] for count in counts]
        for frame, panel in zip(frames, panels, strict=True):
            frame += [mark._replace(line=mark.line + top) for mark in panel]
        top += max(mark.line for panel in panels for mark in panel) + 2
    key = [*_flowed(_key({mark.underline for frame in frames for mark in frame}), top, 0)]
    seconds = [min(_STEP_SECONDS, _PLAY_SECONDS / len(frames))] * (len(frames) - 1)
    return Film(key[-1].line + 1, frames, [*seconds, _LAST_SECONDS], key)


def _panel(run: Recorded, count: int) -> Iterator[Mark]:
    """One run after `count` steps: its title, the end of its prompt, and its tokens."""
    name = (run["label"] or run["model"])[-50:]
    yield _text(f"{name} · step {count} of {len(run['steps'])}", ink=ACCENT)
    said = (run["messages"][-1]["content"] or "") if run["messages"] else ""
    lead = _text(said if len(said) <= COLUMNS else f"…{said[1 - COLUMNS :]}", ink=QUIET)
    yield lead._replace(line=1)
    line, column = (2, 0) if run["chats"] and said else (1, lead.width)
    for mark in _flowed(_tokens(run, count), line, column):
        if mark.line >= _MOST_LINES:
            raise UnmaskError(
                f"An animation holds {_MOST_LINES} lines, and this run has more; save it as HTML."
            )
        yield mark


def _tokens(run: Recorded, count: int) -> Iterator[Mark]:
    steps = run["steps"]
    final = _history(run, len(steps))
    end = steps[-1]["end"] + 1 if steps and run["infill"] is None else None
    for position, written in enumerate(_history(run, count)[:end]):
        text, step, underline = written[-1]
        if text is None:
            # A mask is as wide as the token that it becomes, so that the text seldom moves.
            becomes = final[position][-1].text if position < len(final) else None
            yield Mark(_MASK_COLUMNS if becomes is None else _text(becomes).width, fill=_MASK)
        elif step is None:
            yield _text(text, ink=QUIET)
        else:
            changed = any(one.step is not None and one.text != text for one in written)
            mark = _text(text, fill=_shade(step / max(1, len(steps) - 1)))
            yield mark._replace(underline=WARNING if changed else underline)


class _Written(NamedTuple):
    text: str | None  # None for a mask
    step: int | None = None  # None for a mask, and for given text
    underline: str | None = None


def _history(run: Recorded, count: int) -> list[list[_Written]]:
    """What each position has held, in order, up to that step."""
    cells = [[_Written(piece)] for piece in run["pieces"]]
    for index, step in enumerate(run["steps"][:count]):
        at, added = step.get("inserted") or (0, 0)
        cells[at:at] = [[_Written(None)] for _ in range(added)]
        length = step.get("length") or len(cells)
        texts = {i: cell[-1].text for i, cell in enumerate(cells)} | dict(step["changed"])
        if run["infill"] is not None and length != len(cells):
            cells = []  # a hole changed its size, and the text after it moved
        cells = cells[:length] + [[_Written(texts.get(i))] for i in range(len(cells), length)]
        written = {*step["committed"], *step["edited"]}
        overruled = {one["position"] for one in step["predictions"] if one["overruled"]}
        for position in written:
            underline = ACCENT if position in overruled else None
            cells[position].append(_Written(texts.get(position), index, underline))
        for position, text in step["changed"]:
            if position in written:
                continue
            if text is None or cells[position][-1].text is None:
                cells[position].append(_Written(text))
            else:
                cells[position][-1] = cells[position][-1]._replace(text=text)
    return cells


def _key(underlines: set[str | None]) -> Iterator[Mark]:
    entries = [
        _text("masked", QUIET, _MASK),
        _text("early", QUIET, _shade(0)),
        _text("late", QUIET, _shade(1)),
    ]
    used = (colour for colour in _UNDERLINES if colour in underlines)
    entries += [_text(_UNDERLINES[colour], QUIET)._replace(underline=colour) for colour in used]
    for entry in entries:
        yield entry
        yield Mark(2)


def _flowed(marks: Iterable[Mark], line: int, column: int) -> Iterator[Mark]:
    for mark in marks:
        if column + mark.width > COLUMNS:
            line, column = line + 1, 0
        if mark.width:
            yield mark._replace(line=line, column=column)
        column += mark.width


def _text(text: str, ink: str = INK, fill: str | None = None) -> Mark:
    shown = _UNPRINTABLE.sub("·", text.replace("\n", "↵").replace("\t", " "))[:COLUMNS]
    width = sum(1 + (east_asian_width(one) in "WF") for one in shown if not combining(one))
    return Mark(width, shown, ink, fill)


def _shade(share: float) -> str:
    """The viewer's blue to amber, on white."""
    mixed = (low + (high - low) * share for low, high in ((40, 250), (130, 175), (255, 20)))
    return "#" + "".join(f"{round(0.3 * value + 0.7 * 255):02x}" for value in mixed)
