"""The check that a command makes before it writes."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import click

from unmask.errors import UnmaskError
from unmask.settings.parts import PLUGINS

# Parameters whose text may be a path. Those of the type `Path` need not be listed.
_MAY_BE_PATHS = {"model", "adapter", "tokenizer", "source_model", "scorer", "json_schema", "tools"}
_MAY_BE_PATHS |= {"prompts", "judge", "source", "sources", "recipe", "table", "parts"}
# What is read from a folder that holds a model or tables.
_LOADED = re.compile(
    r".*config\.json|.*\.(bin|pt|jinja|model)|(adapter_|ngrams|model).*safetensors.*"
    r"|(tokenizer|vocab|merges|special_tokens_map|added_tokens)\.(json|txt)"
)


def check_output(output: Path | None, more_inputs: Iterable[str | Path] = ()) -> None:
    """Refuses an output that would replace a file which the running command reads."""
    if output is None or not output.is_file():
        return
    for given in map(os.path.expanduser, [*_inputs(output), *PLUGINS, *more_inputs]):
        with suppress(OSError):  # it is no path
            in_folder = _LOADED.fullmatch(output.name) and output.parent.samefile(given)
            if in_folder or output.samefile(given):
                raise UnmaskError(f"{output} is both an input and the output; name another output.")


def check_trace(trace: Path | None) -> None:
    """Refuses a trace that could not be saved, before the model is loaded."""
    check_output(trace)
    if trace and not trace.parent.is_dir():
        raise UnmaskError(f"The folder of {trace} does not exist.")


def _inputs(output: Path) -> Iterator[str | Path]:
    for name, value in click.get_current_context().params.items():
        for one in value if isinstance(value, tuple) else [value]:
            if one and one is not output and (isinstance(one, Path) or name in _MAY_BE_PATHS):
                yield one
