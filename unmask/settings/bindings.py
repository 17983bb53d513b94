"""Registered functions, bound to their options and with a check of what they return."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from decoding import DecodingError
from decoding.canvas import Canvas
from decoding.choosing.lattice.guidance import NO_TOKEN, NgramScorer
from decoding.choosing.lattice.kernels import Triples
from decoding.rules.step_view import PositionsView
from decoding.sampler.query import Query
from decoding.types import Floats, Ints, StepPlan
from unmask.errors import SettingsError, failure_in
from unmask.settings.parts import REQUIRED, Option, Part, chosen
from unmask.settings.schema import Settings

_WIDEST_PAIR_SCORE = 1e6  # stands in for infinity, with which a lattice's sums would be NaN


def complete_options(settings: Mapping[str, Any]) -> dict[str, Option]:
    """Checks the given options against the chosen parts, and adds the parts' plain defaults."""
    given, parts = settings["options"], chosen(settings)
    taken = {name for part in parts for name in part.options}
    for name in given.keys() - taken:
        mode = f"order={settings['order']}, commit={settings['commit']} or any other part in use"
        hint = f"they take {', '.join(sorted(taken))}" if taken else "they take none"
        hint += f", and {name} is a setting" if name in settings else ""
        raise SettingsError(f"options has {name!r:.60}, which is no option of {mode}: {hint}.")
    defaults: dict[str, list[Any]] = {name: [] for name in sorted(taken)}
    for part in parts:
        for name, default in part.options.items():
            defaults[name].append(default)
            if default is REQUIRED and name not in given:
                raise SettingsError(f"{part.title} needs {name} in options.")
            kind = _kind(default)
            if name in given and kind and _kind(given[name]) not in (kind, None):
                raise SettingsError(f"The option {name} must be {kind}, not {given[name]!r:.60}.")
    agreed = {k: v[0] for k, v in defaults.items() if _kind(v[0]) and v.count(v[0]) == len(v)}
    return agreed | given


def _kind(value: Any) -> str | None:
    if isinstance(value, float) and value - value != 0:  # JSON has no infinity or NaN
        return None
    return {bool: "true or false", int: "a number", float: "a number", str: "text"}.get(type(value))


def arguments_of(part: Part, settings: Settings) -> dict[str, Any]:
    values = vars(settings) if part.ours else settings.options
    return {name: values[name] for name in part.parameters if name in values}


def _with_options(part: Part, settings: Settings) -> Callable[..., Any]:
    options = arguments_of(part, settings)

    def call(*arguments: Any, convert: Callable[[Any], Any] = np.asarray) -> Any:
        try:
            return convert(part.function(*arguments, **options))
        except Exception as error:
            raise DecodingError(f"{part.title} {failure_in(error)}.") from error

    return call


def by_position(
    part: Part, settings: Settings, dtype: type, which: str = "open"
) -> Callable[[PositionsView], Any]:
    """Binds an order, a commit rule or a reopen rule, and checks what it returns."""
    function = _with_options(part, settings)
    kinds, wanted = ("b", "true or false") if dtype is np.bool_ else ("biuf", "a number")

    def call(step: PositionsView) -> Any:
        found = function(step)
        if found.shape != step.positions.shape or found.dtype.kind not in kinds:
            raise DecodingError(
                f"{part.title} must return {wanted} for each of the {len(step.positions)} {which} "
                f"positions, not {found.dtype} of shape {[*found.shape]}."
            )
        if np.isnan(found).any():
            raise DecodingError(f"{part.title} returned NaN.")
        return found.astype(dtype)

    return call


def processor(part: Part, settings: Settings) -> Callable[[Query, Canvas, StepPlan], None]:
    function = _with_options(part, settings)

    def adjust(query: Query, canvas: Canvas, plan: StepPlan) -> None:
        logits = query.logits.float()
        step = PositionsView(canvas, plan, canvas.open_positions(plan.block))
        found = function(logits, step, convert=lambda value: value)
        is_tensor = isinstance(found, torch.Tensor)
        if not is_tensor or (found.shape, found.device) != (logits.shape, logits.device):
            got = f"{[*found.shape]} on {found.device}" if is_tensor else type(found).__name__
            raise DecodingError(
                f"{part.title} must return a tensor of shape {[*logits.shape]} on "
                f"{logits.device}, not {got}."
            )
        # Later changes are made in place, and a tensor of the user's own must not see them.
        query.logits = logits if found is logits else found.to(logits.dtype, copy=True)

    return adjust


@dataclass(frozen=True)
class OwnPairScore:
    """Takes the place of the tables' pair scores. Their triples still count."""

    part: Part
    settings: Settings
    tables: NgramScorer

    def __call__(self, ids: Ints) -> tuple[Floats, Triples]:
        absent = ids == NO_TOKEN
        shown = np.where(absent, 0, ids)  # so that the function may index a table with them
        shown.flags.writeable = False
        found = _with_options(self.part, self.settings)(shown[:-1, :, None], shown[1:, None, :])
        unscored = absent[:-1, :, None] | absent[1:, None, :]
        try:
            scores = np.where(
                unscored, 0, np.broadcast_to(found, unscored.shape).astype(np.float64)
            )
        except (ValueError, TypeError):
            scores = np.full(1, np.nan)
        if np.isnan(scores).any():
            raise DecodingError(
                f"{self.part.title} must return a number for each pair, in an array that "
                f"broadcasts to {[*unscored.shape]} and holds no NaN."
            )
        pairs = self.settings.ngram_weight * scores.clip(-_WIDEST_PAIR_SCORE, _WIDEST_PAIR_SCORE)
        return pairs, self.tables(ids)[1]
