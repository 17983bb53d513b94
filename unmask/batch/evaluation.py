"""`unmask.evaluate`, behind its public signature."""

import warnings
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from unmask.batch.answerer import Answer
from unmask.batch.functions import takes
from unmask.batch.log import AnswerLog
from unmask.batch.prompts import Entry, given_prompts, located, read_prompts
from unmask.batch.report import Report
from unmask.batch.study import Contender, Study, measuring_answerer, whole_numbers
from unmask.engine.engine import Engine
from unmask.errors import UnmaskError, require_extra


def entries_of(prompts: Any) -> list[Entry]:
    is_file = isinstance(prompts, str | Path)
    entries = read_prompts(located(str(prompts))) if is_file else given_prompts(prompts)
    for error in filter(None, (entry.error for entry in entries)):
        raise UnmaskError(error)
    return entries


def contenders_of(compare: Any, common: Mapping[str, Any], forwards: Any) -> list[Contender]:
    compare = {"default": {}} if compare is None else compare
    entries = compare.values() if isinstance(compare, Mapping) else ()
    if not entries or not all(isinstance(one, Mapping) or callable(one) for one in entries):
        raise UnmaskError('compare must give names their settings, as in {"a": {"steps": 4}}.')
    budgets: list[int | None] = [None] if forwards is None else [*numbers(forwards, "forwards", 1)]
    return [_contender(str(name), own, common, budgets) for name, own in compare.items()]


def _contender(
    name: str, own: Any, common: Mapping[str, Any], budgets: list[int | None]
) -> Contender:
    if callable(own):
        contender = Contender.of(name, common, budgets if takes(own, "steps") else [None])
        return replace(contender, function=own)
    settings = {**common, **own}
    if "pipeline" not in settings:
        return Contender.of(name, settings, budgets)
    engine = getattr(settings.pop("pipeline"), "_engine", None)  # `Pipeline` is a layer above
    if not isinstance(engine, Engine):
        raise UnmaskError(f"{name}: pipeline must be a pipeline that unmask.load returned.")
    return replace(Contender.of(name, settings, budgets), engine=engine)


def numbers(values: Any, what: str, least: int) -> list[int]:
    listed = values if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    return whole_numbers(" ".join(map(str, listed)), what, least)


def run(
    engine: Engine,
    study: Study,
    judge: str | None,
    out: Path | None,
    overwrite: bool,
    batch_size: int,
) -> Report:
    """Checks every sample, and then answers them. `out` keeps what precedes a failure."""
    if out:
        require_extra("plots", "A study's folder")
    answerer, notices = measuring_answerer(engine, judge, study.contenders), set()
    answered: dict[str, Answer] = {}
    remaining = [*{sample.key: sample for sample in study.samples}.values()]
    for sample in remaining:
        try:
            answerer.request(sample)
        except UnmaskError as error:
            raise type(error)(f"{sample.labels['name']}, {sample.entry.where}: {error}") from None
    with ExitStack() as stack:
        log = out and stack.enter_context(AnswerLog(out / "answers.jsonl", overwrite))
        if log:
            remaining, answered = log.resume(remaining, answerer, judge), log.answered
        for sample, answer in answerer.answers(remaining, batch_size):
            if "error" in answer:
                raise UnmaskError(f"{sample.labels['name']}, {answer['error']}")
            if log:
                log.add(sample, answer)
            answered[sample.key] = answer
            notices |= {f"{sample.labels['name']}: {notice}" for notice in answer["notices"]}
    for notice in sorted(notices):
        warnings.warn(notice, stacklevel=3)
    return study.report(answered, out, model=engine.checkpoint.name, judge=judge or "none")
