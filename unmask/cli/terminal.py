"""Draws a run in a terminal. A model's text never acts as markup or as a control sequence."""

import json
import re
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import click
from rich.live import Live
from rich.text import Text
from tqdm import tqdm

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_FINISHES = {
    "ending": "ended",
    "length": "reached the length limit",
    "stop": "reached a stop string",
    "time": "ran out of time",
}


def printable(text: str) -> str:
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def show_live(pieces: list[str | None], steps: Iterable[Any], shown: bool = True) -> None:
    """Draws a trace's steps as they come. In a pipe they are only consumed."""
    if not (shown and sys.stdout.isatty()):
        deque(steps, maxlen=0)
        return
    pieces, overruled = [*pieces], set[int]()
    with Live(transient=True, auto_refresh=False) as live:
        live.update(_canvas(pieces, len(pieces), set(), overruled, 0), refresh=True)
        for number, step in enumerate(steps, 1):
            length = len(pieces) if step.get("length") is None else step["length"]
            pieces = pieces[:length] + [None] * (length - len(pieces))
            for position, piece in step["changed"]:
                pieces[position] = piece
            fresh = {*step["committed"], *step["edited"]}
            overruled -= {*fresh, *dict(step["changed"])}
            overruled |= fresh & {
                one["position"] for one in step["predictions"] if one["overruled"]
            }
            live.update(_canvas(pieces, step["end"], fresh, overruled, number), refresh=True)


def _canvas(
    pieces: list[str | None], end: int, fresh: set[int], overruled: set[int], step: int
) -> Text:
    text = Text(f"Step {step}: ░ mask, ", "dim", overflow="fold")
    text = Text.assemble(text, ("new", "reverse"), (", ", "dim"), ("guided", "underline"), "\n")
    for position, piece in enumerate(pieces):
        styles = {
            "reverse": position in fresh,
            "underline": position in overruled,
            "dim": piece is None or position > end,
        }
        style = " ".join(name for name, applies in styles.items() if applies)
        text.append(" ░░░" if piece is None else printable(piece), style)
    return text


def show_result(result: Mapping[str, Any], seed: int | None) -> None:
    """Prints the answer to standard output, exactly as it is if that is a pipe."""
    terminal = sys.stdout.isatty()
    if result["reasoning"]:
        click.echo(f"Reasoning: {printable(result['reasoning'])}", err=True)
    calls = [json.dumps(call, ensure_ascii=False) for call in result.get("tool_calls", [])]
    for line in [result["text"]] * bool(result["text"] or not calls) + calls:
        click.echo(printable(line) if terminal else line, color=True)
    is_infill = bool(result.get("holes"))
    if not (result["text"].strip() or calls or is_infill):
        click.echo(
            "The answer is empty; try more --steps or --length, or a higher --ending-delay.",
            err=True,
        )
    if terminal:
        _show_alternatives(result.get("holes", []))
        figures = "{tokens} tokens in {forwards} forwards and {seconds:.2f} s".format_map(result)
        click.secho(
            f"{figures}; {_FINISHES[result['finish_reason']]}; seed {seed}.", dim=True, err=True
        )


def _show_alternatives(holes: list[dict[str, Any]]) -> None:
    for number, hole in enumerate(holes, 1):
        if others := ", ".join(repr(one["text"]) for one in hole["alternatives"]):
            line = f"Hole {number} took {hole['length']} token(s). Other fills: {others}."
            click.secho(printable(line), dim=True, err=True)


def show_notices(notices: Iterable[str]) -> None:
    for notice in notices:
        click.echo(printable(notice), err=True)


def show_marked(text: str, start: int, stop: int) -> None:
    """Prints the text, with text[start:stop] in bold unless that goes to a pipe."""
    if sys.stdout.isatty():
        before, marked, after = map(printable, (text[:start], text[start:stop], text[stop:]))
        text = before + click.style(marked, bold=True, underline=True) + after
    click.echo(text, color=True)


@contextmanager
def progress_bar(unit: str, shown: bool = True) -> Iterator[Callable[[float, int], None]]:
    """Gives a function of the share done and the count so far. A log gets a line now and then."""
    shape = "{percentage:3.0f}%|{bar:20}| {desc}, {elapsed} elapsed, {remaining} left"
    pace: dict[str, Any] = {"mininterval": 0.2 if sys.stderr.isatty() else 10, "miniters": 0}
    with tqdm(None, f"0 {unit}", 1, bar_format=shape, disable=not shown, **pace) as bar:

        def report(share: float, count: int) -> None:
            bar.set_description_str(f"{count:,} {unit}", refresh=False)
            bar.update(min(share, 1) - bar.n)

        yield report
