"""Working through a file of prompts, with progress and resume."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import click

from unmask.batch.answerer import Answerer, Answering, Sample
from unmask.batch.log import AnswerLog
from unmask.batch.prompts import read_prompts
from unmask.cli.options import Loading
from unmask.cli.terminal import printable, progress_bar
from unmask.engine.engine import Engine
from unmask.errors import explained
from unmask.settings.parts import PLUGINS, load_plugin


def answer_file(
    source: Path,
    output: Path,
    loading: Loading,
    settings: Mapping[str, Any],
    system: str | None,
    batch_size: int,
    overwrite: bool,
    workers: int | None,
) -> int:
    """Answers a file of prompts. Returns the exit status: 1 if any row was bad."""
    samples = [Sample(e, e.key, {**settings, **e.settings}) for e in read_prompts(source, system)]
    with (
        AnswerLog(output, overwrite) as log,
        answering(loading, Answerer, workers) as answerer,
    ):
        # A job that named no preset may go on under the one that was then the default.
        unnamed = {name: value for name, value in settings.items() if name != "preset"}
        jobs = [system, settings], [system, unnamed]
        as_version_1 = [one for job in jobs for one in loading.version_1_jobs(*job)]
        remaining = log.resume(samples, answerer, *jobs, as_version_1=as_version_1)
        return work_through(samples, remaining, log, answerer, batch_size)


@contextmanager
def answering(
    loading: Loading, around: Callable[[Engine], Answerer], workers: int | None
) -> Iterator[Answering]:
    if not workers:
        yield around(loading.engine())
        return
    from unmask.batch.workers import on_ray

    make = partial(_on_a_worker, loading, around, [path.resolve() for path in PLUGINS])
    with on_ray(workers, make, on_cpu=loading.device == "cpu") as pool:
        yield pool


def _on_a_worker(
    loading: Loading, around: Callable[[Engine], Answerer], plugins: list[Path]
) -> Answerer:
    for path in plugins:
        load_plugin(path)
    with explained():
        return around(loading.engine())


def work_through(
    samples: Sequence[Sample],
    remaining: Sequence[Sample],
    log: AnswerLog,
    answerer: Answering,
    batch_size: int,
) -> int:
    """Answers and logs the remaining samples, with a progress bar. Returns the exit status."""
    keys = {sample.key for sample in samples}
    if len(remaining) < len(keys):
        click.echo(f"{log.path} already holds {len(keys) - len(remaining)} answers.", err=True)
    if log.outdated:
        why = "their row, preset or plugin has changed, or is not part of this run"
        click.echo(f'{log.outdated} answers in {log.path} are marked "outdated": {why}.', err=True)
    said: set[str] = set()
    if remaining:
        with progress_bar("answers") as report:
            report(0, 0)
            for done, (sample, answer) in enumerate(answerer.answers(remaining, batch_size), 1):
                log.add(sample, answer)
                whose = f"{sample.labels['name']}: " if sample.labels else ""
                for remark in [answer["error"]] if "error" in answer else answer["notices"]:
                    if whose + remark not in said:
                        said.add(whose + remark)
                        click.echo(f"\n{printable(whose + remark)}", err=True)
                report(done / len(remaining), done)
    answered = len(keys & log.answered.keys())
    click.echo(f"{answered} of {len(keys)} answers are in {log.path}.", err=True)
    return int(answered < len(keys))
