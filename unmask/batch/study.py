"""Which runs a comparison needs, and what is made of their answers."""

import inspect
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

from unmask.batch import report
from unmask.batch.answerer import Answer, Answerer, Sample
from unmask.batch.fingerprints import code_stamp, loaded_identity
from unmask.batch.functions import Function
from unmask.batch.judge import Judge
from unmask.batch.measures import TITLES, measure, text_measures
from unmask.batch.prompts import Entry
from unmask.batch.statistics import summarise
from unmask.engine.engine import Engine
from unmask.errors import SettingsError, UnmaskError, failure_in
from unmask.files.stamps import digest
from unmask.runs.results import Result
from unmask.settings.descriptions import parse_assignments
from unmask.settings.presets import split_preset
from unmask.tools.calls import ToolCall

Metric = Callable[..., Any]
_WRITTEN = re.compile(r"\s*([\w.+ -]*[\w.+-])\s*(?:@([^:]*))?(?::(.*))?", re.DOTALL)


def whole_numbers(text: str, what: str, least: int) -> list[int]:
    words = text.replace(",", " ").split()
    if not words or not all(re.fullmatch(r"\d{1,9}", w) and int(w) >= least for w in words):
        raise UnmaskError(f"{what} must be whole numbers from {least}, such as 2,4,8.")
    return sorted({*map(int, words)})


@dataclass(frozen=True)
class Contender:
    name: str
    settings: Mapping[str, Any]
    budgets: Sequence[int | None]  # of steps; None leaves them to the preset
    engine: Engine | None = None  # where it is not the study's main one
    function: Function | None = None  # that answers in the engine's place

    @cached_property
    def code(self) -> str:
        return code_stamp(self.function) if self.function else ""

    @cached_property
    def model(self) -> str:
        """Changes with its own engine's weights, type and tables."""
        return digest([self.name, loaded_identity(self.engine)]) if self.engine else ""

    @classmethod
    def of(cls, name: str, settings: Mapping[str, Any], budgets: Sequence[int | None]) -> Self:
        try:
            _, given = split_preset(settings)
        except SettingsError as error:
            raise SettingsError(f"{name}: {error}") from None
        return cls(name, settings, [given["steps"]] if "steps" in given else budgets)

    @classmethod
    def parse(cls, text: str, common: Mapping[str, Any], budgets: Sequence[int | None]) -> Self:
        """Reads `NAME[@BUDGETS]: name=value ...`, or a preset's name."""
        written = _WRITTEN.fullmatch(text)
        if not written:
            raise SettingsError(f"Write --compare as 'NAME: setting=value ...', not {text!r:.60}.")
        name, own_budgets, assignments = written.groups()
        own = {"preset": name} if assignments is None else parse_assignments(assignments)
        contender = cls.of(name, {**common, **own}, budgets)
        if own_budgets is None:
            return contender
        return cls(
            name, contender.settings, whole_numbers(own_budgets, f"The budgets of {name}", 1)
        )


@dataclass
class Study:
    entries: Sequence[Entry]
    contenders: Sequence[Contender]
    seeds: Sequence[int]
    against: str | None = None  # NAME[@BUDGET]. Without a budget, each is compared with its like
    metrics: Mapping[str, Metric] = field(default_factory=dict)

    def __post_init__(self) -> None:
        budgets = {one.name: [*map(str, one.budgets)] for one in self.contenders}
        if len(budgets) < len(self.contenders):
            raise UnmaskError("Each --compare needs a name of its own.")
        named = self.against or self.contenders[0].name
        name, _, budget = (named, "", "") if named in budgets else named.partition("@")
        if name not in budgets or budget not in ("", *budgets[name]):
            raise UnmaskError(
                f"--against must name one of {', '.join(budgets)}, at one of its budgets."
            )
        self._baseline = name, int(budget) if budget else None
        for name, metric in self.metrics.items():
            if name in (*TITLES, "name", "budget", "prompts", "against") or not callable(metric):
                raise UnmaskError(f"The metric {name!r} must be a function with a name of its own.")
        self.samples = [
            _sample(entry, contender, budget, seed)
            for contender in self.contenders
            for budget in contender.budgets
            for seed in self.seeds
            for entry in self.entries
        ]

    def report(
        self, answered: Mapping[str, Answer], out: Path | None, **about: Any
    ) -> report.Report:
        """Summarises the answers. The user's metrics are computed anew, so none is stale."""
        done = [sample for sample in self.samples if sample.key in answered]
        measured = {sample.key: self._measured(sample, answered[sample.key]) for sample in done}
        summary = summarise(done, measured, *self._baseline)
        if out and summary:
            named = {one.name: one.settings for one in self.contenders}
            if models := {c.name: c.engine.checkpoint.name for c in self.contenders if c.engine}:
                about["models"] = models
            report.write(out, summary, {**about, "seeds": self.seeds, "settings": named})
        listed = [{**t.entry.fields, **measured[t.key], **t.labels} for t in done]
        return report.Report(summary, listed)

    def _measured(self, sample: Sample, answer: Answer) -> Answer:
        result = Result(**{f.name: answer[f.name] for f in fields(Result) if f.name in answer})
        result = replace(result, tool_calls=[ToolCall(**c) for c in answer.get("tool_calls", [])])
        theirs = {
            name: _score(name, one, result, sample.entry) for name, one in self.metrics.items()
        }
        theirs["tokens_read"] = answer.get("tokens_read")
        measures = answer["measures"] | text_measures(sample.entry, result.text) | theirs
        return answer | {"measures": measures}


def _sample(entry: Entry, contender: Contender, budget: int | None, seed: int) -> Sample:
    """Makes a sample. Its key follows its content, so a renamed contender needs no rerun."""
    settings = {**entry.settings, **contender.settings}
    given = settings.get("seed") or 0
    settings["seed"] = seed + given if isinstance(given, int | float) else given  # left to refuse
    settings |= {"steps": budget} if budget else {}
    labels = {"name": contender.name, "budget": budget}
    schemas = [settings[name] for name in ("json_schema", "tools") if name in settings]
    ordered = digest(str(schemas)) if schemas else ""  # the order of keys changes an answer
    key = "-".join(
        filter(None, [entry.key, digest(settings), ordered, contender.model, contender.code])
    )
    return Sample(entry, key, settings, labels, contender.model, contender.function)


def _score(name: str, metric: Metric, result: Result, entry: Entry) -> float | None:
    try:
        needed = [p for p in inspect.signature(metric).parameters.values() if p.default is p.empty]
        value = metric(result, dict(entry.fields)) if len(needed) > 1 else metric(result)
        score = None if value is None else float(value)
    except Exception as error:
        raise UnmaskError(
            f"The metric {name!r} {failure_in(error)}. A metric takes a Result, and perhaps the "
            "prompt's fields, and gives a number."
        ) from error
    if score is not None and not math.isfinite(score):
        raise UnmaskError(f"The metric {name!r} gave {score} for {entry.where}; give None to skip.")
    return score


def measuring_answerer(
    engine: Engine, judge: str | None, contenders: Sequence[Contender] = ()
) -> Answerer:
    """Answers with the main engine and the contenders' own, and measures with one judge."""
    scoring = Judge(judge, engine.model.placement) if judge else None
    others = {one.model: one.engine for one in contenders if one.engine}
    return Answerer(engine, partial(measure, judge=scoring), others)
