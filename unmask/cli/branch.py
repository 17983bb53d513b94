"""`unmask branch`."""

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from unmask.cli import terminal
from unmask.cli.flag_groups import SectionedCommand
from unmask.cli.live_run import answer
from unmask.cli.options import (
    FILE,
    ModelArguments,
    model_options,
    plugin_option,
)
from unmask.cli.outputs import check_trace
from unmask.cli.setting_flags import setting_options
from unmask.errors import UnmaskError


@click.command(cls=SectionedCommand)
@click.argument("source", metavar="TRACE", type=FILE)
@click.option("--step", type=int, required=True, help="How many of the run's steps to keep.")
@click.option("--reopen", type=int, multiple=True, help="A position to mask again. Repeatable.")
@click.option("--run", "number", type=click.IntRange(1), help="Which of several runs, from 1.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@click.option("--trace", type=FILE, help="Save the new run, with the steps that it kept.")
@plugin_option
@model_options
@setting_options
def branch(
    source: Path,
    step: int,
    reopen: tuple[int, ...],
    number: int | None,
    as_json: bool,
    trace: Path | None,
    model: ModelArguments,
    settings: dict[str, Any],
) -> None:
    """Go on from a step of a saved run, with changes.

    TRACE is a file that --trace or the page saved. Its model, tables and settings are used, unless
    flags name others. Positions count tokens from the start of the answer, from 0.

    \b
      unmask branch run.json --step 3 --pin "5= bread" --reopen 2 --temperature 0.8
    """
    from unmask.editing.branches import prepare_branch
    from unmask.runs import traces

    runs = traces.read(source)
    if (number or len(runs)) > (len(runs) if number else 1):
        raise UnmaskError(f"{source} holds {len(runs)} run(s); give --run 1 to {len(runs)}.")
    run = runs[(number or 1) - 1]
    check_trace(trace)
    engine = _as_recorded(model, run).engine()
    request = prepare_branch(engine, run, step, settings.pop("pins", {}), [*reopen], settings)
    terminal.show_notices(request.notices)
    answer(engine, request, run["messages"] or None, run["infill"], as_json, trace)


def _as_recorded(model: ModelArguments, run: dict[str, Any]) -> ModelArguments:
    """Takes from the run what no flag gives. Another model does not get this one's parts."""
    source_of = click.get_current_context().get_parameter_source
    left_out = {name for name in model if source_of(name) is ParameterSource.DEFAULT}
    parts = ("model", "tokenizer", "adapter", "quantize") if "model" in left_out else ()
    recorded = {name: run[name] for name in parts} | {"scorer": run["scorers"]}
    return ModelArguments(model | {name: recorded[name] for name in left_out & recorded.keys()})
