"""Flags that several commands share: what to load, and how to work through a file."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from unmask.cli.flag_groups import Decorator, flag, flag_group
from unmask.files.small import read_text
from unmask.settings.parts import load_plugin

if TYPE_CHECKING:
    from unmask.engine.engine import Engine

FILE = click.Path(dir_okay=False, path_type=Path)


class ModelArguments(dict[str, Any]):
    """The arguments of `unmask.load`, as typed."""

    def engine(self) -> "Engine":
        from unmask.loader import load_engine

        scorers = [name for name in self["scorer"] if name.lower() != "none"]
        arguments: dict[str, Any] = self | {"scorer": scorers or None}
        return load_engine(**arguments)


class _Whole(click.types.StringParamType):
    envvar_list_splitter = ","  # not spaces, which paths may hold


_MODEL_HELP = {
    "model": "A Hugging Face id, a folder or a .gguf file. By default, one that fits this machine.",
    "scorer": "The n-gram tables that guide decoding: a file, a folder, repo@revision, starter, "
    "original, expanded or none. Can be repeated.",
    "device": "auto, cpu, cuda, cuda:N or mps.",
    "dtype": "auto, float32, bfloat16 or float16.",
    "adapter": "A LoRA adapter's Hub id or folder.",
    "quantize": "4bit or 8bit. Quantizes the weights with bitsandbytes.",
    "gpu_layers": "How many layers of a GGUF model run on the GPU; -1 means all.",
    "compile": "Fuse small operations with torch.compile. Loading takes a minute or more.",
    "tokenizer": "Use the tokenizer of this other model.",
    "threads": "CPU threads. By default, one for each core.",
}
_ALIASES = {"model": ["-m"], "gpu_layers": ["--n-gpu-layers", "-ngl"], "threads": ["-t"]}
_KINDS: dict[str, dict[str, Any]] = {
    **{name: {"default": "auto"} for name in ("model", "device", "dtype")},
    **{name: {"type": int} for name in ("gpu_layers", "threads")},
    "scorer": {"multiple": True, "default": ["auto"], "type": _Whole()},
    "compile": {"is_flag": True},
}


def _model_flag(name: str) -> Decorator:
    names = f"--{name.replace('_', '-')}", *_ALIASES.get(name, []), name
    variable = {"envvar": f"UNMASK_{name.upper()}", "show_envvar": True}
    return flag("Model", *names, help=_MODEL_HELP[name], **variable, **_KINDS.get(name, {}))


model_options = flag_group("model", ModelArguments, {n: _model_flag(n) for n in _MODEL_HELP})

_JOB_FLAGS = {
    "batch_size": click.option(
        "--batch-size", type=click.IntRange(1), default=8, help="Prompts decoded together."
    ),
    "workers": click.option(
        "--workers", type=click.IntRange(1), help="Copies of the model on Ray, or at RAY_ADDRESS."
    ),
    "overwrite": click.option("--overwrite", is_flag=True, help="Discard the stored answers."),
}
job_options = flag_group("job", dict, _JOB_FLAGS)


def _load_plugins(context: click.Context, option: click.Parameter, paths: Sequence[Path]) -> None:
    for path in paths:
        load_plugin(path)


# It runs code, so it is a flag alone: no file, variable or request can name one.
plugin_option = click.option(
    "--plugin",
    type=FILE,
    multiple=True,
    expose_value=False,
    callback=_load_plugins,
    help="A Python file that registers your own rules or logits processors. Can be repeated.",
)


def text_or_input(argument: str) -> str:
    """Gives the argument, or standard input for a dash."""
    if argument != "-":
        return argument
    return read_text(None, "Standard input", newline="").rstrip("\r\n")
