"""Drawing a run in a terminal. A model's text never acts as markup or as a control sequence."""

import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from rich.text import Text

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_FINISHES = {
    "ending": "ended",
    "length": "filled the canvas",
    "stop": "met a stop string",
    "time": "ran out of time",
}


def printable(text: str) -> str:
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def show_live(pieces: list[str | None], steps: Iterable[Mapping[str, Any]]) -> None:
    """`steps` are a trace's. In a pipe they are only consumed."""
    if not sys.stdout.isatty():
        for _ in steps:
            pass
        return
    from rich.live import Live

    pieces, overruled = [*pieces], set[int]()
    with Live(
        _canvas(pieces, len(pieces), set(), overruled, 0), transient=True, auto_refresh=False
    ) as live:
        for number, step in enumerate(steps, 1):
            for position, piece in step["changed"]:
                pieces[position] = piece
            fresh = {*step["committed"], *step["edited"]}
            overruled -= fresh
            overruled |= fresh & {
                one["position"] for one in step["predictions"] if one["overruled"]
            }
            live.update(_canvas(pieces, step["end"], fresh, overruled, number), refresh=True)


def _canvas(
    pieces: list[str | None], end: int, fresh: set[int], overruled: set[int], step: int
) -> "Text":
    from rich.text import Text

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
    """The answer goes to standard output, exactly as it is if that is a pipe."""
    terminal = sys.stdout.isatty()
    if result["reasoning"]:
        click.echo(f"Reasoning: {printable(result['reasoning'])}", err=True)
    click.echo(printable(result["text"]) if terminal else result["text"], color=True)
    if not result["text"].strip():
        click.echo(
            "The answer is empty; try more --steps or --length, or a higher --ending-delay.",
            err=True,
        )
    if terminal:
        figures = "{tokens} tokens in {forwards} forwards and {seconds:.2f} s".format_map(result)
        click.secho(
            f"{figures}; {_FINISHES[result['finish_reason']]}; seed {seed}.", dim=True, err=True
        )


@contextmanager
def progress_bar(unit: str) -> Iterator[Callable[[float, int], None]]:
    """Gives a function of the share done and the count so far. A log gets a line now and then."""
    from tqdm import tqdm

    shape = "{percentage:3.0f}%|{bar:20}| {desc}, {elapsed} gone, {remaining} left"
    interval = 0.2 if sys.stderr.isatty() else 10
    with tqdm(total=1, bar_format=shape, desc=f"0 {unit}", mininterval=interval, miniters=0) as bar:
        first: tuple[float, int] | None = None

        def report(share: float, count: int) -> None:
            nonlocal first
            first = first or (time.monotonic(), count)  # a resumed job does not start at 0
            seconds, speed = time.monotonic() - first[0], ""
            if seconds > 0 and count > first[1]:
                rate = (count - first[1]) / seconds
                speed = f", {rate:,.{0 if rate > 99 else 2}f}/s"
            bar.set_description_str(f"{count:,} {unit}{speed}", refresh=False)
            bar.update(min(share, 1) - bar.n)

        yield report
