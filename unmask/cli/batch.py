"""Works through a file of prompts, with progress and resume."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import click

from unmask.batch.answerer import Answer, Answerer, Answering, Sample
from unmask.batch.log import AnswerLog
from unmask.batch.workers import on_ray
from unmask.cli.options import ModelArguments
from unmask.cli.terminal import printable, progress_bar
from unmask.engine.engine import Engine
from unmask.errors import explained
from unmask.files.stamps import content_stamp
from unmask.settings.parts import PLUGINS, load_plugin


def work_through(
    samples: Sequence[Sample],
    path: Path,
    model: ModelArguments,
    shared: Sequence[Any],
    shared_in_version_1: Sequence[Sequence[Any]],
    around: Callable[[Engine], Answerer] = Answerer,
    *,
    batch_size: int,
    workers: int | None,
    overwrite: bool,
) -> tuple[Mapping[str, Answer], int]:
    """Answers the samples that a log lacks. Returns its answers by key, and the exit status.

    `shared` are the forms of what all of its lines have in common, as `AnswerLog.resume` takes.
    """
    with AnswerLog(path, overwrite) as log, ExitStack() as stack:
        answerer: Answering
        if workers:
            make = partial(_on_a_worker, model, around, [one.resolve() for one in PLUGINS])
            answerer = stack.enter_context(on_ray(workers, make, model["device"] == "cpu"))
        else:
            answerer = around(model.engine())
        as_version_1 = [[*one, *more] for one in _as_typed(model) for more in shared_in_version_1]
        remaining = log.resume(samples, answerer, *shared, as_version_1=as_version_1)
        if log.answered:
            click.echo(f"{path} already holds {len(log.answered)} answers.", err=True)
        if log.outdated:
            why = "their row, preset or plugin has changed, or is not part of this run"
            click.echo(f'{log.outdated} answers in {path} are marked "outdated": {why}.', err=True)
        said: set[str] = set()
        with progress_bar("answers", shown=bool(remaining)) as report:
            for done, (sample, answer) in enumerate(answerer.answers(remaining, batch_size), 1):
                log.add(sample, answer)
                whose = f"{sample.labels['name']}: " if sample.labels else ""
                for remark in [answer["error"]] if "error" in answer else answer["notices"]:
                    if whose + remark not in said:
                        said.add(whose + remark)
                        click.echo(f"\n{printable(whose + remark)}", err=True)
                report(done / len(remaining), done)
    answered, total = len(log.answered), len({sample.key for sample in samples})
    click.echo(f"{answered} of {total} answers are in {path}.", err=True)
    return log.answered, int(answered < total)


def _on_a_worker(
    model: ModelArguments, around: Callable[[Engine], Answerer], plugins: list[Path]
) -> Answerer:
    for path in plugins:
        load_plugin(path)
    with explained():
        return around(model.engine())


def _as_typed(model: ModelArguments) -> list[list[Any]]:
    """Lists the ways in which version 1 of the answer log may have named what is loaded."""
    if model["adapter"] or model["quantize"]:
        return []
    name, scorers = model["model"], model["scorer"]
    rest = scorers, model["tokenizer"], [*map(content_stamp, [name, *scorers])]
    return [[one, *rest] for one in {name, name.rstrip("/"), name.rstrip("/") + "/"}]
