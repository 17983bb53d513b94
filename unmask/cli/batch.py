"""`unmask generate --input --output`: a file of prompts, with progress and resume."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from unmask.cli.options import Loading
from unmask.cli.terminal import printable, progress_bar
from unmask.jobs import AnswerLog, Task, answers, read_prompts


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
    with AnswerLog(
        output, job=[loading.model, loading.scorer, system, settings], source=source
    ) as log:
        tasks = [Task(row, row.key, {**settings, **row.settings}) for row in prompts]
        remaining = [task for task in tasks if task.key not in log.answered]
        if len(remaining) < len(tasks):
            click.echo(f"{output} already holds {len(tasks) - len(remaining)} answers.", err=True)
        failures = 0
        if remaining:
            engine = loading.engine()
            with progress_bar("prompts") as report:
                for done, (task, outcome) in enumerate(answers(engine, remaining, batch_size), 1):
                    log.add(task, outcome)
                    if "error" in outcome:
                        failures += 1
                        click.echo(f"\n{printable(outcome['error'])}", err=True)
                    report(done / len(remaining), done)
    click.echo(
        f"{len(tasks) - failures} of {len(tasks)} prompts are answered in {output}.", err=True
    )
    return int(failures > 0)
