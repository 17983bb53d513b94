"""`unmask eval` and `unmask harness`."""

import sys
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from unmask.cli.options import Loading, loading_options, setting_options, settings_from
from unmask.errors import UnmaskError

_SHIPPED = {path.stem: path for path in (Path(__file__).parent.parent / "data/prompts").iterdir()}


@click.command("eval", epilog=f"Shipped prompts: {', '.join(sorted(_SHIPPED))}.")
@click.argument("prompts", required=False, default="continuations")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    help="A folder for the answers, the table and the plot. A stopped job goes on.",
)
@click.option(
    "--compare",
    multiple=True,
    default=["independent: choice=independent", "guided", "fluent"],
    metavar="'NAME[@BUDGETS]: SETTING=VALUE ...'",
    help="Named settings, or a preset. May repeat. By default, independent, guided and fluent.",
)
@click.option("--forwards", default="2,4,8", show_default=True, help="Budgets of steps.")
@click.option("--seeds", default="0", show_default=True, help="Seeds for each prompt.")
@click.option("--against", metavar="NAME[@BUDGET]", help="The baseline. By default the first.")
@click.option(
    "--judge", default="openai-community/gpt2", show_default=True, help="A causal model, or none."
)
@click.option("--batch-size", type=click.IntRange(1), default=8, help="Prompts a forward.")
@loading_options
@setting_options
def evaluate(
    prompts: str,
    out: Path,
    compare: tuple[str, ...],
    forwards: str,
    seeds: str,
    against: str | None,
    judge: str,
    batch_size: int,
    **flags: Any,
) -> int:
    """Compare settings on PROMPTS, a file or a shipped set, at several budgets of forwards."""
    from unmask.batch import jobs, report, statistics, study
    from unmask.batch.judge import Judge
    from unmask.cli.batch import work_through

    loading, common = Loading.taken_from(flags), settings_from(flags)
    budgets = study.whole_numbers(forwards, "--forwards", least=1)
    contenders = [study.Contender.parse(text, common, budgets) for text in compare]
    baseline = study.baseline(contenders, against)
    source = Path(prompts) if Path(prompts).is_file() else _SHIPPED.get(prompts, Path(prompts))
    each_seed = study.whole_numbers(str(common.get("seed") or seeds), "--seeds", least=0)
    tasks = study.tasks_of(jobs.read_prompts(source), contenders, each_seed)

    def start(remaining: Sequence[jobs.Task]) -> Iterator[tuple[jobs.Task, jobs.Outcome]]:
        engine = loading.engine()
        scoring = None if judge.lower() == "none" else Judge(judge, engine.model.placement)
        return study.measured(engine, scoring, remaining, batch_size)

    out.mkdir(parents=True, exist_ok=True)
    with jobs.AnswerLog(out / "answers.jsonl", [*loading.identity, judge], source) as log:
        status = work_through(tasks, log, start)
        if summary := statistics.summarise(tasks, log.answered, *baseline):
            named = {one.name: one.settings for one in contenders}
            about = {"model": loading.model, "judge": judge, "seeds": each_seed, "settings": named}
            click.echo(report.write(out, summary, about), nl=False)
    return status


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def harness(arguments: tuple[str, ...]) -> None:
    """Run lm-evaluation-harness with unmask as its model. ARGUMENTS are those of `lm-eval`.

    For example: --tasks gsm8k --apply_chat_template --model_args preset=fast,length=256
    """
    if not find_spec("lm_eval"):
        raise UnmaskError("This needs lm-evaluation-harness: pip install -e '.[harness]'")
    from lm_eval.__main__ import cli_evaluate

    import unmask.batch.harness  # noqa: F401 (registers the model)

    # The harness's own default device is cuda:0.
    typed, sys.argv = sys.argv, ["lm-eval", "run", "--model=unmask", "--device=auto", *arguments]
    try:
        cli_evaluate()
    finally:
        sys.argv = typed
