"""The functions that settings can name. Ours and a user's are registered in the same way."""

import inspect
import re
import runpy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from unmask.errors import UnmaskError, failure_in

Function = TypeVar("Function", bound=Callable[..., Any])
Option = bool | int | float | str | None
REQUIRED = inspect.Parameter.empty


@dataclass(frozen=True)
class Part:
    """A function, and all that the rest of the program has to know about it."""

    title: str  # as errors name it
    function: Callable[..., Any]
    # Its parameters after the step, with their defaults. Ours are settings; a user's are options.
    parameters: Mapping[str, Any]
    ours: bool = False

    requires: Literal["causal base", "shadows", "no lead"] | None = None  # of the model
    uses: tuple[str, ...] = ()  # settings that it reads, beyond its function's parameters
    needs_lattice: bool = False
    is_probability: bool = False  # an order whose scores left_bias can discount
    reopens: bool = False  # it may turn a token back into a mask
    replaces: bool = False  # it may put one token in another's place
    under_a_constraint: str | None = None  # the rule to use instead, if it could break one

    # What it costs: more forwards, given the ordinary forwards and the blocks, and more passes
    # over the block in each forward.
    extra_forwards: Callable[..., int] = lambda forwards, blocks, **settings: 0
    extra_passes: int = 0

    level: Callable[..., float | None] = lambda *_, **__: None  # the threshold to report

    @property
    def options(self) -> Mapping[str, Any]:
        return {} if self.ours else self.parameters

    @property
    def reads_entropy(self) -> bool:
        """Guesses whether the sampler should compute it at once. A wrong guess only costs time."""
        return "entropy" in getattr(getattr(self.function, "__code__", None), "co_names", ())


# By the setting that names them. None is a value that needs no function.
REGISTRY: dict[str, dict[str, Part | None]] = {
    "order": {},
    "commit": {"schedule": None},
    "reopen_rule": {"off": None},
    "pair_score": dict.fromkeys(("pmi", "conditional", "smoothed", "coupled")),
    "processors": {},
}
PLUGINS: list[Path] = []  # those that this process has loaded
_NOUNS = {
    "order": "order",
    "commit": "commit rule",
    "reopen_rule": "reopen rule",
    "pair_score": "pair score",
    "processors": "logits processor",
}
_ARGUMENTS = {"pair_score": ("first", "second"), "processors": ("logits", "step")}


def order(name: str) -> Callable[[Function], Function]:
    """Registers `function(step, **options)` as a value of the setting `order`.

    It gives a score for each of the `StepView`'s open positions, and the highest goes first.
    """
    return registering("order", name)


def commit_rule(name: str) -> Callable[[Function], Function]:
    """Registers `function(step, **options)` as a value of the setting `commit`.

    It gives true for each of the `StepView`'s open positions that is to be committed. If that is
    too few to finish within the steps, more are taken in order.
    """
    return registering("commit", name)


def reopen_rule(name: str) -> Callable[[Function], Function]:
    """Registers `function(step, **options)` as a value of the setting `reopen_rule`.

    Before each later step of a window it sees the committed `positions`, their `tokens` and their
    `confidence`, and gives true for those that become masks again. The commit rule then commits
    enough to finish within the steps.
    """
    return registering("reopen_rule", name, reopens=True)


def logits_processor(name: str) -> Callable[[Function], Function]:
    """Registers `function(logits, step, **options)` for the setting `processors`.

    `logits` is a float32 tensor [open, V] on the model's device, with a row for each of
    `step.positions`. The function may change it, and returns one like it.
    """
    return registering("processors", name)


def pair_score(name: str) -> Callable[[Function], Function]:
    """Registers `function(first, second, **options)` as a value of the setting `pair_score`.

    It gets two arrays of token ids that broadcast, and gives a score for each pair of neighbours.
    The lattice adds `ngram_weight` times that to the model's log-probabilities.
    """
    return registering("pair_score", name)


def registering(setting: str, name: str, **declared: Any) -> Callable[[Function], Function]:
    noun, known, leading = _NOUNS[setting], REGISTRY[setting], _ARGUMENTS.get(setting, ("step",))
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_][\w.-]{0,59}", name):
        raise UnmaskError(f'Name the {noun} with one word, such as "mine", not {name!r:.60}.')
    title = f"The {noun} {name!r}"

    def register(function: Function) -> Function:
        # A user's own may be replaced, as when a notebook's cell runs again.
        if name in known and ((taken := known[name]) is None or taken.ours):
            raise UnmaskError(f"{title} is one of unmask's own; choose another name.")
        try:
            signature = inspect.signature(function)
            signature.bind_partial(*leading)
        except (TypeError, ValueError):
            wanted = " and the ".join(leading)
            raise UnmaskError(f"{title} must be a function that takes the {wanted}.") from None
        later = [*signature.parameters.values()][len(leading) :]
        named = [p for p in later if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        known[name] = Part(title, function, {p.name: p.default for p in named}, **declared)
        return function

    return register


def load_plugin(path: Path) -> None:
    """Runs the file. Only a flag of the person who starts the program leads here."""
    if not path.is_file():
        raise UnmaskError(f"The plugin {path} does not exist.")
    before = {setting: dict(known) for setting, known in REGISTRY.items()}
    try:
        runpy.run_path(str(path), run_name=f"unmask_plugin_{path.stem}")
    except Exception as error:
        raise UnmaskError(f"The plugin {path} {failure_in(error)}.") from error
    if before == REGISTRY:
        raise UnmaskError(
            f"The plugin {path} registers nothing; use @unmask.order, @unmask.commit_rule, "
            "@unmask.reopen_rule, @unmask.logits_processor or @unmask.pair_score."
        )
    PLUGINS.append(path)


def named(settings: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yields each setting that names a part, with each name that it has."""
    for setting in REGISTRY:
        value = settings.get(setting, [])
        yield from ((setting, name) for name in (value if isinstance(value, list) else [value]))


def chosen(settings: Mapping[str, Any]) -> list[Part]:
    return [part for setting, name in named(settings) if (part := REGISTRY[setting].get(name))]


def users_own(settings: Mapping[str, Any]) -> list[str]:
    """Names the parts that are not ours, whether or not they are registered here."""
    return [
        name
        for setting, name in named(settings)
        if name not in REGISTRY[setting] or ((part := REGISTRY[setting][name]) and not part.ours)
    ]


def only_with(name: str) -> dict[str, tuple[str, ...]]:
    """Finds our parts that read the setting `name`, by the setting that chooses them."""
    readers = {
        setting: tuple(
            title
            for title, part in known.items()
            if part and part.ours and name in (*part.parameters, *part.uses)
        )
        for setting, known in REGISTRY.items()
    }
    return {setting: titles for setting, titles in readers.items() if titles}
