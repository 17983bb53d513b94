"""Checks of what a Python caller passes."""

import operator
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from unmask.errors import UnmaskError


def check_count(name: str, value: Any) -> None:
    if type(value) is not int or value < 1:
        raise UnmaskError(f"{name} must be 1 or more, not {value!r:.60}.")


def token_ids(name: str, values: Iterable[int]) -> tuple[int, ...]:
    try:
        ids = tuple(map(operator.index, values))
    except TypeError:
        ids = (-1,)
    if not all(0 <= token < 2**31 for token in ids):
        raise UnmaskError(f"{name} must hold token ids: whole numbers, 0 or more.")
    return ids


def listed(name: str, values: Any, kind: str) -> list[Any]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise UnmaskError(f"{name} must be a list of {kind}.")
    return [*values]


def rows_of(
    prompts: Any, infill: Any, own: Any, common: Mapping[str, Any]
) -> list[tuple[Any, dict[str, Any], Any]]:
    """Gives each row of a batch its prompt, its settings and its text with holes."""
    pairs = _paired(prompts, infill)
    own = [{}] * len(pairs) if own is None else listed("settings", own, "dicts")
    if len(own) != len(pairs) or not all(isinstance(one, Mapping) for one in own):
        raise UnmaskError(f"settings must be a list with a dict for each of the {len(pairs)} rows.")
    return [
        (prompt, {**common, **one}, text) for (prompt, text), one in zip(pairs, own, strict=True)
    ]


def _paired(prompts: Any, infill: Any) -> list[tuple[Any, Any]]:
    if prompts is None and infill is not None:
        return [(None, text) for text in listed("infill", infill, "texts, if there are no prompts")]
    prompts = listed("prompts", prompts, "prompts")
    if infill is None or isinstance(infill, str):
        return [(prompt, infill) for prompt in prompts]
    if len(texts := listed("infill", infill, "texts")) != len(prompts):
        raise UnmaskError(f"infill has {len(texts)} texts, but there are {len(prompts)} prompts.")
    return [*zip(prompts, texts, strict=True)]


def warn(notices: Iterable[str], depth: int) -> None:
    """Warns at the user's own line, which is `depth` calls above this one's caller."""
    for notice in notices:
        warnings.warn(notice, stacklevel=depth + 2)
