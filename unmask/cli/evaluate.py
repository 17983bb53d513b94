"""`unmask eval` and `unmask harness`."""

import sys
from functools import partial
from pathlib import Path
from typing import Any

import click

from unmask.cli.flag_groups import SectionedCommand
from unmask.cli.options import (
    ModelArguments,
    job_options,
    model_options,
    plugin_option,
)
from unmask.cli.outputs import check_output
from unmask.cli.setting_flags import setting_options
from unmask.errors import require_extra

_SHIPPED = [path.stem for path in (Path(__file__).parent.parent / "data/prompts").iterdir()]


@click.command(
    "eval", cls=SectionedCommand, epilog=f"Built-in prompts: {', '.join(sorted(_SHIPPED))}."
)
@click.argument("prompts", required=False, default="continuations")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    help="A folder for the answers, the table and the plot. Run again to resume.",
)
@click.option(
    "--compare",
    multiple=True,
    default=["independent: choice=independent", "guided", "fluent"],
    metavar="'NAME[@BUDGETS]: SETTING=VALUE ...'",
    help="A name with settings, or a preset. Repeatable. Default: independent, guided and fluent.",
)
@click.option("--forwards", default="2,4,8", help="Numbers of steps to try, or own: the presets'.")
@click.option("--seeds", default="0", help="Seeds for each prompt, added to any that is set.")
@click.option("--against", metavar="NAME[@BUDGET]", help="The baseline. Default: the first.")
@click.option("--judge", default="openai-community/gpt2", help="A causal model, or none.")
@job_options
@plugin_option
@model_options
@setting_options
def evaluate(
    prompts: str,
    out: Path,
    compare: tuple[str, ...],
    forwards: str,
    seeds: str,
    against: str | None,
    judge: str,
    job: dict[str, Any],
    model: ModelArguments,
    settings: dict[str, Any],
) -> int:
    """Compare settings at several numbers of forwards.

    PROMPTS is a file, or the name of a built-in set.
    """
    from unmask.batch.prompts import located, read_prompts
    from unmask.batch.study import Contender, Study, measuring_answerer, whole_numbers
    from unmask.cli.batch import work_through

    budgets = [None] if forwards == "own" else whole_numbers(forwards, "--forwards", 1)
    offsets = whole_numbers(seeds, "--seeds", 0)
    contenders = [Contender.parse(text, settings, budgets) for text in compare]
    study = Study(read_prompts(located(prompts)), contenders, offsets, against)
    require_extra("plots", "A study's folder")
    for name in ("answers.jsonl", "summary.json", "table.md", "plot.png"):
        check_output(out / name)
    named = None if judge.lower() == "none" else judge
    measuring = partial(measuring_answerer, judge=named)
    answered, status = work_through(
        study.samples, out / "answers.jsonl", model, [named], [[judge]], measuring, **job
    )
    report = study.report(answered, out, model=model["model"], judge=judge)
    if report.answers:
        click.echo(report, nl=False)
    return status


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def harness(arguments: tuple[str, ...]) -> None:
    """Run lm-evaluation-harness with unmask as its model. ARGUMENTS are those of `lm-eval`.

    Forwards, tokens per forward and seconds are added to its table and to its output files.

    For example: --tasks gsm8k --apply_chat_template --model_args preset=fast,length=256
    """
    require_extra("harness", "This command")
    from lm_eval.__main__ import cli_evaluate

    import unmask.batch.harness  # noqa: F401 (registers the model)
    from unmask.batch.harness_costs import costs_in_results

    # The harness's own default device is cuda:0.
    typed, sys.argv = sys.argv, ["lm-eval", "run", "--model=unmask", "--device=auto", *arguments]
    try:
        with costs_in_results():
            cli_evaluate()
    finally:
        sys.argv = typed
