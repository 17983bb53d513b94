"""`unmask replay`."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from unmask.cli import terminal
from unmask.cli.options import FILE
from unmask.cli.outputs import check_output


@click.command()
@click.argument("trace", type=FILE)
@click.option("--delay", type=click.FloatRange(0, 60), default=0.15, help="Seconds per step.")
@click.option("--out", type=FILE, help="Save it as a .gif, .svg or .html file instead.")
def replay(trace: Path, delay: float, out: Path | None) -> None:
    """Play a saved run again, without loading a model."""
    from unmask.runs import traces

    if out:
        from unmask.runs import exports

        check_output(out)
        return exports.save(traces.read(trace), out)

    def paced(steps: list[Any]) -> Iterator[Any]:
        for step in steps:
            yield step
            time.sleep(delay if sys.stdout.isatty() else 0)

    for run in traces.read(trace):
        said = [message["content"] for message in run["messages"]][-1:]
        about = filter(None, [run["model"], run["label"], *said, run["infill"]])
        click.secho(terminal.printable(" · ".join(about)), dim=True, err=True)
        terminal.show_live(run["pieces"], paced(run["steps"]))
        if run["result"]:
            terminal.show_result(run["result"], run["settings"]["seed"])
            terminal.show_notices(run["result"]["notices"])
        else:
            click.echo(f"This run was stopped after {len(run['steps'])} steps.", err=True)
