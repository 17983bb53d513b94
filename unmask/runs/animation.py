"""Runs as an animated GIF or SVG. Each token has one place, so nothing jumps."""

import io
import re
from collections.abc import Iterator, Sequence
from html import escape
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import NamedTuple
from unicodedata import east_asian_width

from unmask.runs.feed import Recorded

_COLUMNS, _MOST_LINES, _MOST_FRAMES = 72, 24, 48
_FONT_SIZE, _ADVANCE, _LINE, _MARGIN = 20, 12, 34, 20  # pixels
_STEP_SECONDS, _PLAY_SECONDS, _LAST_SECONDS = 0.7, 6.0, 3.0
_PAPER, _INK, _QUIET, _MASK, _ACCENT = "#ffffff", "#0f172a", "#475569", "#e2e6ec", "#1d4ed8"
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


class Mark(NamedTuple):
    """Text, perhaps on a box, at a line and a column."""

    line: int
    column: int
    width: int
    text: str = ""
    ink: str = _INK
    fill: str | None = None
    underlined: bool = False

    @property
    def box(self) -> tuple[int, int, int, int]:
        x, y = _MARGIN + self.column * _ADVANCE, _MARGIN + self.line * _LINE
        return x, y, x + self.width * _ADVANCE - 2, y + _LINE - 6


def _shown(text: str) -> str:
    return _UNPRINTABLE.sub("·", text.replace("\n", "↵").replace("\t", " "))[:_COLUMNS]


def _width(text: str) -> int:
    return sum(1 + (east_asian_width(character) in "WF") for character in text)


def _shade(share: float) -> str:
    """The viewer's blue to amber, on white."""
    mixed = (low + (high - low) * share for low, high in ((40, 250), (130, 175), (255, 20)))
    return "#" + "".join(f"{round(0.3 * value + 0.7 * 255):02x}" for value in mixed)


class _Panel:
    """One run, from line `top` on."""

    def __init__(self, run: Recorded, top: int) -> None:
        self._run, self._top, steps = run, top, run["steps"]
        final = dict(enumerate(run["pieces"])) | {i: t for s in steps for i, t in s["changed"]}
        end = steps[-1]["end"] + 1 if steps else len(final)
        said = run["messages"][-1]["content"] if run["messages"] else ""
        said = _shown(said if len(said) <= _COLUMNS else f"…{said[1 - _COLUMNS :]}")
        self._lead = Mark(top + 1, 0, _width(said), said, _QUIET)
        line, column = (top + 2, 0) if run["chats"] and said else (top + 1, self._lead.width)
        self._places: dict[int, Mark] = {}
        for position in range(min(end, len(final))):
            width = 4 if final[position] is None else _width(_shown(final[position]))
            if column + width > _COLUMNS:
                line, column = line + 1, 0
            if line - top >= _MOST_LINES:
                line -= 1
                break
            self._places[position] = Mark(line, column, width)
            column += width
        self.bottom = line + 1

    def marks(self, count: int) -> Iterator[Mark]:
        run, steps = self._run, self._run["steps"]
        count = min(count, len(steps))
        title = _shown(f"{run['label'] or run['model']}"[-50:] + f" · step {count} of {len(steps)}")
        yield Mark(self._top, 0, len(title), title, _ACCENT)
        yield self._lead
        texts = dict(enumerate(run["pieces"]))
        commits: dict[int, tuple[int, bool]] = {}
        for index, step in enumerate(steps[:count]):
            texts |= dict(step["changed"])
            overruled = {one["position"] for one in step["predictions"] if one["overruled"]}
            written = *step["committed"], *step["edited"]
            commits |= {position: (index, position in overruled) for position in written}
        for position, place in self._places.items():
            if not place.width:
                continue
            if texts[position] is None:
                yield place._replace(fill=_MASK)
            elif position in commits:
                index, underlined = commits[position]
                fill = _shade(index / max(1, len(steps) - 1))
                yield place._replace(
                    text=_shown(texts[position])[: place.width], fill=fill, underlined=underlined
                )
            else:
                yield place._replace(text=_shown(texts[position]), ink=_QUIET)


def _film(runs: Sequence[Recorded]) -> tuple[tuple[int, int], list[list[Mark]], list[float]]:
    """Its size, its frames, and their seconds."""
    panels: list[_Panel] = []
    for run in runs:
        panels.append(_Panel(run, panels[-1].bottom + 1 if panels else 0))
    last = max(len(run["steps"]) for run in runs)
    counts = sorted({round(i * last / _MOST_FRAMES) for i in range(_MOST_FRAMES + 1)})
    frames = [[mark for panel in panels for mark in panel.marks(count)] for count in counts]
    seconds = [min(_STEP_SECONDS, _PLAY_SECONDS / len(frames))] * (len(frames) - 1)
    size = 2 * _MARGIN + _COLUMNS * _ADVANCE, 2 * _MARGIN + panels[-1].bottom * _LINE
    return size, frames, [*seconds, _LAST_SECONDS]


def as_gif(runs: Sequence[Recorded]) -> bytes:
    from PIL import Image, ImageDraw, ImageFont

    size, frames, seconds = _film(runs)
    matplotlib = Path(getattr(find_spec("matplotlib"), "origin", "")).parent  # for its font alone
    font = ImageFont.truetype(matplotlib / "mpl-data/fonts/ttf/DejaVuSansMono.ttf", _FONT_SIZE)

    def drawn(marks: list[Mark]) -> Image.Image:
        image = Image.new("RGB", size, _PAPER)
        pen = ImageDraw.Draw(image)
        for mark in marks:
            left, top, right, bottom = mark.box
            if mark.fill:
                pen.rounded_rectangle(mark.box, 4, mark.fill)
            if mark.underlined:
                pen.rectangle((left, bottom - 2, right, bottom), _ACCENT)
            pen.text((left, top + _FONT_SIZE + 1), mark.text, mark.ink, font, anchor="ls")
        return image.quantize(128, dither=Image.Dither.NONE)

    (first, *rest), out = map(drawn, frames), io.BytesIO()
    lasting = [round(1000 * one) for one in seconds]
    first.save(out, "GIF", save_all=True, append_images=rest, duration=lasting, loop=0)
    return out.getvalue()


def as_svg(runs: Sequence[Recorded]) -> bytes:
    """A program that does not animate shows the last frame."""
    (width, height), frames, seconds = _film(runs)
    shown: dict[Mark, set[int]] = {}
    for number, marks in enumerate(frames):
        for mark in marks:
            shown.setdefault(mark, set()).add(number)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        f'font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="{_FONT_SIZE}">'
        f'<rect width="{width}" height="{height}" fill="{_PAPER}"/>'
    ]
    for mark, numbers in shown.items():
        spells = [(on, next(run)) for on, run in groupby(range(len(frames)), numbers.__contains__)]
        values = ";".join(str(int(on)) for on, _ in spells)
        times = ";".join(f"{sum(seconds[:first]) / sum(seconds):.4f}" for _, first in spells)
        parts.append(
            f'<g opacity="{int(spells[-1][0])}"><animate attributeName="opacity" values="{values}" '
            f'keyTimes="{times}" dur="{sum(seconds):.2f}s" calcMode="discrete" '
            f'repeatCount="indefinite"/>{_svg_of(mark)}</g>'
        )
    return "\n".join([*parts, "</svg>"]).encode()


def _svg_of(mark: Mark) -> str:
    left, top, right, bottom = mark.box
    across = f'x="{left}" width="{right - left}"'
    box = f'<rect {across} y="{top}" height="{bottom - top}" rx="4" fill="{mark.fill}"/>'
    line = f'<rect {across} y="{bottom - 3}" height="3" fill="{_ACCENT}"/>'
    text = (
        f'<text x="{left}" y="{top + _FONT_SIZE + 1}" fill="{mark.ink}" xml:space="preserve">'
        f"{escape(mark.text)}</text>"
    )
    return box * bool(mark.fill) + line * mark.underlined + text * bool(mark.text)
