"""`unmask generate --input --output`: a file of prompts, with progress and resume."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from unmask.batch.jobs import AnswerLog, Outcome, Task, answers, read_prompts
from unmask.cli.options import Loading
from unmask.cli.terminal import printable, progress_bar


def answer_file(
    source: Path,
    output: Path,
    loading: Loading,
    settings: Mapping[str, Any],
    system: str | None,
    batch_size: int,
) -> int:
    """The exit status: 1 if any row was bad."""
    prompts = read_prompts(source, system)
    with AnswerLog(output, job=[*loading.identity, system, settings], source=source) as log:
        tasks = [Task(row, row.key, {**settings, **row.settings}) for row in prompts]
        if outdated := len(log.answered.keys() - {task.key for task in tasks}):
            click.echo(
                f"{output} keeps the answers to rows that {source} no longer has ({outdated}); "
                "of two lines with one id, the later is the newer.",
                err=True,
            )
        return work_through(tasks, log, lambda rest: answers(loading.engine(), rest, batch_size))


def work_through(
    tasks: Sequence[Task],
    log: AnswerLog,
    start: Callable[[Sequence[Task]], Iterator[tuple[Task, Outcome]]],
) -> int:
    """`start` gets the tasks that the log lacks, if there are any. Returns the exit status."""
    distinct = {task.key: task for task in tasks}
    remaining = [task for key, task in distinct.items() if key not in log.answered]
    if len(remaining) < len(distinct):
        click.echo(f"{log.path} already holds {len(distinct) - len(remaining)} answers.", err=True)
    errors: set[str] = set()
    if remaining:
        outcomes = start(remaining)
        with progress_bar("answers") as report:
            report(0, 0)
            for done, (task, outcome) in enumerate(outcomes, 1):
                log.add(task, outcome)
                if "error" in outcome and outcome["error"] not in errors:
                    errors.add(outcome["error"])
                    click.echo(f"\n{printable(outcome['error'])}", err=True)
                report(done / len(remaining), done)
    answered = len(distinct.keys() & log.answered.keys())
    click.echo(f"{answered} of {len(distinct)} answers are in {log.path}.", err=True)
    return int(bool(errors))
