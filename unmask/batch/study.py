"""Which runs a comparison needs, and making them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from unmask.batch.jobs import Outcome, PromptRow, Task, answers, digest
from unmask.batch.judge import Judge
from unmask.batch.measures import measure
from unmask.engine.engine import Engine
from unmask.errors import SettingsError, UnmaskError
from unmask.settings.presets import split_preset
from unmask.settings.schema import parse_assignments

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
    budgets: Sequence[int]

    @classmethod
    def parse(cls, text: str, common: Mapping[str, Any], budgets: Sequence[int]) -> Self:
        """`NAME[@BUDGETS]: name=value ...`, or a preset's name."""
        written = _WRITTEN.fullmatch(text)
        if not written:
            raise SettingsError(f"Write --compare as 'NAME: setting=value ...', not {text!r:.60}.")
        name, own_budgets, assignments = written.groups()
        own = {"preset": name} if assignments is None else parse_assignments(assignments)
        settings = {**common, **own}
        split_preset(settings)
        if own_budgets is not None:
            budgets = whole_numbers(own_budgets, f"The budgets of {name}", least=1)
        elif "steps" in settings:
            budgets = [int(settings["steps"])]
        return cls(name, settings, budgets)


def baseline(contenders: Sequence[Contender], against: str | None) -> tuple[str, int | None]:
    """From `NAME[@BUDGET]`. Without a budget, each is compared with its like."""
    budgets = {one.name: [*map(str, one.budgets)] for one in contenders}
    if len(budgets) < len(contenders):
        raise UnmaskError("Each --compare needs a name of its own.")
    name, _, budget = (against or contenders[0].name).partition("@")
    if name not in budgets or budget not in ("", *budgets[name]):
        raise UnmaskError(
            f"--against must name one of {', '.join(budgets)}, at one of its budgets."
        )
    return name, int(budget) if budget else None


def tasks_of(
    rows: Sequence[PromptRow], contenders: Sequence[Contender], seeds: Sequence[int]
) -> list[Task]:
    """A key follows a run's content, so contenders can be added or renamed without a rerun."""
    tasks = []
    for contender in contenders:
        for budget in contender.budgets:
            for seed in seeds:
                for row in rows:
                    settings = {**row.settings, **contender.settings, "steps": budget, "seed": seed}
                    labels = {"name": contender.name, "budget": budget}
                    tasks.append(Task(row, f"{row.key}-{digest(settings)}", settings, labels))
    return tasks


def measured(
    engine: Engine, judge: Judge | None, tasks: Sequence[Task], batch_size: int
) -> Iterator[tuple[Task, Outcome]]:
    for task, outcome in answers(engine, tasks, batch_size):
        try:
            if "error" not in outcome:
                outcome["measures"] = measure(task.row, outcome, engine.checkpoint, judge)
        except UnmaskError as error:
            outcome = {"error": f"{task.row.where}: {error}"}
        yield task, outcome
