"""Runs as an animated GIF or SVG."""

import io
from collections.abc import Sequence
from html import escape
from itertools import groupby
from pathlib import Path

from unmask.errors import UnmaskError, require_extra
from unmask.runs.feed import Recorded
from unmask.runs.film import COLUMNS, Film, Mark, film_of

_FONT_SIZE, _ADVANCE, _LINE, _MARGIN = 20, 12, 34, 20  # pixels
_PAPER = "#ffffff"


def _size(film: Film) -> tuple[int, int]:
    return 2 * _MARGIN + COLUMNS * _ADVANCE, 2 * _MARGIN + film.lines * _LINE


def _box(mark: Mark) -> tuple[int, int, int, int]:
    x, y = _MARGIN + mark.column * _ADVANCE, _MARGIN + mark.line * _LINE
    return x, y, x + max(mark.width * _ADVANCE - 2, 0), y + _LINE - 6


def as_gif(runs: Sequence[Recorded]) -> bytes:
    from PIL import Image, ImageDraw, ImageFont

    film = film_of(runs)
    font = ImageFont.truetype(_font_for(film), _FONT_SIZE)

    def drawn(marks: list[Mark]) -> Image.Image:
        image = Image.new("RGB", _size(film), _PAPER)
        pen = ImageDraw.Draw(image)
        for mark in (*marks, *film.key):
            left, top, right, bottom = box = _box(mark)
            if mark.fill:
                pen.rounded_rectangle(box, 4, mark.fill)
            if mark.underline:
                pen.rectangle((left, bottom - 2, right, bottom), mark.underline)
            pen.text((left, top + _FONT_SIZE + 1), mark.text, mark.ink, font, anchor="ls")
        return image.quantize(128, dither=Image.Dither.NONE)

    (first, *rest), out = map(drawn, film.frames), io.BytesIO()
    lasting = [round(1000 * seconds) for seconds in film.seconds]
    first.save(out, "GIF", save_all=True, append_images=rest, duration=lasting, loop=0)
    return out.getvalue()


def _font_for(film: Film) -> Path:
    """The font that comes with matplotlib, if it can draw the film."""
    require_extra("plots", "The font of a GIF")
    from matplotlib import get_data_path
    from matplotlib.ft2font import FT2Font

    path = Path(get_data_path(), "fonts/ttf/DejaVuSansMono.ttf")
    known = FT2Font(str(path)).get_charmap()
    used = {character for marks in film.frames for mark in marks for character in mark.text}
    if missing := sorted(character for character in used if ord(character) not in known):
        raise UnmaskError(
            f"The font of a GIF cannot draw {', '.join(map(repr, missing[:3]))}; save the run as "
            "SVG or HTML, which use the fonts of the reader's computer."
        )
    return path


def as_svg(runs: Sequence[Recorded]) -> bytes:
    """A program that does not animate shows the last frame."""
    film = film_of(runs)
    (width, height), seconds = _size(film), film.seconds
    shown: dict[Mark, set[int]] = {}
    for number, marks in enumerate(film.frames):
        for mark in marks:
            shown.setdefault(mark, set()).add(number)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        f'font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="{_FONT_SIZE}">'
        f'<rect width="{width}" height="{height}" fill="{_PAPER}"/>',
        *map(_svg_of, film.key),
    ]
    for mark, numbers in shown.items():
        spells = [(on, next(run)) for on, run in groupby(range(len(seconds)), numbers.__contains__)]
        values = ";".join(str(int(on)) for on, _ in spells)
        times = ";".join(f"{sum(seconds[:first]) / sum(seconds):.4f}" for _, first in spells)
        parts.append(
            f'<g opacity="{int(spells[-1][0])}"><animate attributeName="opacity" values="{values}" '
            f'keyTimes="{times}" dur="{sum(seconds):.2f}s" calcMode="discrete" '
            f'repeatCount="indefinite"/>{_svg_of(mark)}</g>'
        )
    return "\n".join([*parts, "</svg>"]).encode()


def _svg_of(mark: Mark) -> str:
    left, top, right, bottom = _box(mark)
    across = f'x="{left}" width="{right - left}"'
    box = f'<rect {across} y="{top}" height="{bottom - top}" rx="4" fill="{mark.fill}"/>'
    line = f'<rect {across} y="{bottom - 3}" height="3" fill="{mark.underline}"/>'
    text = (
        f'<text x="{left}" y="{top + _FONT_SIZE + 1}" fill="{mark.ink}" xml:space="preserve">'
        f"{escape(mark.text)}</text>"
    )
    return box * bool(mark.fill) + line * bool(mark.underline) + text * bool(mark.text)
