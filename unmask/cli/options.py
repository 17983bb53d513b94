"""Flags that several commands share: what to load, and one flag for each setting."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import click

from unmask.cli.flag_groups import SectionedOption
from unmask.cli.setting_flags import flag_for, value_of
from unmask.files.small import read_text
from unmask.files.stamps import content_stamp
from unmask.settings.descriptions import descriptions
from unmask.settings.parts import load_plugin
from unmask.settings.presets import PRESETS, split_preset
from unmask.settings.saved import read_settings
from unmask.settings.schema import CONSTRAINTS

if TYPE_CHECKING:
    from unmask.engine.engine import Engine

Command = TypeVar("Command", bound=Callable[..., Any])
FILE = click.Path(dir_okay=False, path_type=Path)


def with_options(command: Command, options: list[Callable[[Command], Command]]) -> Command:
    for option in reversed(options):
        command = option(command)
    return command


class Loading(NamedTuple):
    model: str
    scorer: tuple[str, ...]
    device: str
    dtype: str
    tokenizer: str | None
    threads: int | None
    adapter: str | None
    quantize: str | None
    gpu_layers: int | None
    compile: bool = False

    @classmethod
    def taken_from(cls, flags: dict[str, Any]) -> "Loading":
        return cls(*(flags.pop(name) for name in cls._fields))

    def version_1_jobs(self, *more: Any) -> list[Any]:
        """How version 1 of the answer log may have named this job: by the flags as typed."""
        if self.adapter or self.quantize:
            return []
        local = [*map(content_stamp, [self.model, *self.scorer])]
        spellings = {self.model, self.model.rstrip("/"), self.model.rstrip("/") + "/"}
        return [[model, self.scorer, self.tokenizer, local, *more] for model in spellings]

    def engine(self) -> "Engine":
        from unmask.loader import load_engine

        scorers = [name for name in self.scorer if name.lower() != "none"]
        arguments: dict[str, Any] = self._asdict() | {"scorer": scorers or None}
        return load_engine(**arguments)


class _Whole(click.types.StringParamType):
    envvar_list_splitter = ","  # not spaces, which paths may hold


def loading_options(command: Command) -> Command:
    def option(*names: str, about: str, **more: Any) -> Callable[[Command], Command]:
        variable = f"UNMASK_{names[0].strip('-').replace('-', '_').upper()}"
        more = {"default": "auto", "cls": SectionedOption, "section": "Model", **more}
        return click.option(*names, help=about, envvar=variable, show_envvar=True, **more)

    scorer = (
        "The n-gram tables that guide decoding: a file, a folder, repo@revision, starter, "
        "original, expanded or none. Can be repeated."
    )
    return with_options(
        command,
        [
            option(
                "--model",
                "-m",
                about="A Hugging Face model id, a folder or a .gguf file. By default, a model that "
                "suits this machine.",
            ),
            option("--scorer", about=scorer, multiple=True, default=["auto"], type=_Whole()),
            option("--device", about="auto, cpu, cuda, cuda:N or mps."),
            option("--dtype", about="auto, float32, bfloat16 or float16."),
            option("--adapter", about="A LoRA adapter's Hub id or folder.", default=None),
            option(
                "--quantize",
                about="4bit or 8bit. Quantizes the weights with bitsandbytes.",
                default=None,
            ),
            option(
                "--gpu-layers",
                "--n-gpu-layers",
                "-ngl",
                "gpu_layers",
                about="How many layers of a GGUF model run on the GPU; -1 means all.",
                default=None,
                type=int,
            ),
            option(
                "--compile",
                about="Compile the cached step with torch.compile, with CUDA graphs on CUDA. The "
                "first steps then take a minute or more.",
                default=False,
                is_flag=True,
            ),
            option("--tokenizer", about="Use the tokenizer of this other model.", default=None),
            option(
                "--threads",
                "-t",
                about="CPU threads. By default, one for each core.",
                default=None,
                type=int,
            ),
        ],
    )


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


def job_options(command: Command) -> Command:
    shared = "How many prompts are decoded together."
    return with_options(
        command,
        [
            click.option("--batch-size", type=click.IntRange(1), default=8, help=shared),
            click.option(
                "--workers",
                type=click.IntRange(1),
                help="Run this many copies of the model with Ray, here or at RAY_ADDRESS.",
            ),
            click.option(
                "--overwrite", is_flag=True, help="Discard the stored answers and start again."
            ),
        ],
    )


def setting_options(command: Command) -> Command:
    option = partial(click.option, cls=SectionedOption, section="Common settings")
    preset = f"A named set of settings, which other flags can change: {', '.join(PRESETS)}."
    saved = "A JSON or TOML file of settings, or a result saved with --json. Flags override it."
    return with_options(
        command,
        [
            option("--preset", metavar="NAME", help=preset),
            option("--settings", "settings_file", type=FILE, help=saved),
            *map(flag_for, descriptions()),
        ],
    )


def settings_from(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Checked, as far as that can be done without a model."""
    settings = read_settings(flags["settings_file"]) if flags["settings_file"] else {}
    if flags["preset"] is not None:
        settings["preset"] = flags["preset"]
    for described in descriptions():
        if (typed := flags[described.name]) not in (None, ()):
            settings[described.name] = value_of(described, typed)
    split_preset(settings)
    if formats := {name: settings[name] for name in CONSTRAINTS if name in settings}:
        from unmask.constraints.patterns import pattern_of

        pattern_of(split_preset(formats)[1])
    return settings


def text_or_input(argument: str) -> str:
    """A dash stands for standard input."""
    if argument != "-":
        return argument
    return read_text(None, "Standard input", newline="").rstrip("\r\n")
