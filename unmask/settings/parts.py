"""The orders and commit rules that settings can name. Ours and a user's come in the same way."""

import inspect
import re
import runpy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from unmask.errors import SettingsError, UnmaskError, failure_in

Function = TypeVar("Function", bound=Callable[..., Any])
Option = bool | int | float | str | None
REQUIRED = inspect.Parameter.empty


@dataclass(frozen=True)
class Part:
    title: str  # as errors name it
    function: Callable[..., Any]
    # Its parameters after the step, with their defaults. Ours are settings; a user's are options.
    parameters: Mapping[str, Any]

    @property
    def ours(self) -> bool:
        return getattr(self.function, "__module__", None) == "unmask.settings.samplers"

    @property
    def options(self) -> Mapping[str, Any]:
        return {} if self.ours else self.parameters


# By the setting that names them. None is a value that needs no function.
PARTS: dict[str, dict[str, Part | None]] = {"order": {}, "commit": {"schedule": None}}
PLUGINS: list[Path] = []  # those that this process has loaded


def order(name: str) -> Callable[[Function], Function]:
    """Registers `function(step, **options)` as a value of the setting `order`.

    It gives a score for each of the `StepView`'s open positions, and the highest goes first.
    """
    return _registering("order", "order", name)


def commit_rule(name: str) -> Callable[[Function], Function]:
    """Registers `function(step, **options)` as a value of the setting `commit`.

    It gives true for each of the `StepView`'s open positions that is to be committed. If that is
    too few to finish within the steps, more are taken in order.
    """
    return _registering("commit", "commit rule", name)


def _registering(setting: str, noun: str, name: str) -> Callable[[Function], Function]:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_][\w.-]{0,59}", name):
        raise UnmaskError(f'Name the {noun} with one word, such as "mine", not {name!r:.60}.')
    title, known = f"The {noun} {name!r}", PARTS[setting]

    def register(function: Function) -> Function:
        # A user's own may be replaced, as when a notebook's cell runs again.
        if name in known and ((taken := known[name]) is None or taken.ours):
            raise UnmaskError(f"{title} is one of unmask's own; choose another name.")
        try:
            signature = inspect.signature(function)
            signature.bind_partial(None)
        except (TypeError, ValueError):
            raise UnmaskError(f"{title} must be a function that takes the step.") from None
        later = [*signature.parameters.values()][1:]
        named = [p for p in later if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        known[name] = Part(title, function, {p.name: p.default for p in named})
        return function

    return register


def load_plugin(path: Path) -> None:
    """Runs the file. Only a flag of the person who starts the program leads here."""
    if not path.is_file():
        raise UnmaskError(f"The plugin {path} does not exist.")
    before = [part for known in PARTS.values() for part in known.values()]
    try:
        runpy.run_path(str(path), run_name=f"unmask_plugin_{path.stem}")
    except Exception as error:
        raise UnmaskError(f"The plugin {path} {failure_in(error)}.") from error
    if before == [part for known in PARTS.values() for part in known.values()]:
        raise UnmaskError(f"The plugin {path} uses neither @unmask.order nor @unmask.commit_rule.")
    PLUGINS.append(path)


def chosen(settings: Mapping[str, Any]) -> list[Part]:
    return [part for setting, known in PARTS.items() if (part := known.get(settings[setting]))]


def complete_options(settings: Mapping[str, Any]) -> dict[str, Option]:
    """The given options, checked against the chosen parts, and the parts' plain defaults."""
    given, parts = settings["options"], chosen(settings)
    taken = {name for part in parts for name in part.options}
    for name in given.keys() - taken:
        mode = f"order={settings['order']} and commit={settings['commit']}"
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
