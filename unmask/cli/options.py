"""Flags that several commands share: what to load, and one flag for each setting."""

import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import click

from unmask.files.small import read_json
from unmask.files.stamps import content_stamp
from unmask.settings.described import Description, descriptions
from unmask.settings.parts import load_plugin
from unmask.settings.presets import PRESETS, split_preset
from unmask.settings.saved import read_settings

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
        with _without_collecting():
            from unmask.engine.loading import load_engine

            scorers = [name for name in self.scorer if name.lower() != "none"]
            arguments: dict[str, Any] = self._asdict() | {"scorer": scorers or None}
            return load_engine(**arguments)


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Imports make half a million objects that last. Looking for garbage among them, then and at
    the exit, would slow a first answer.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


class _Whole(click.types.StringParamType):
    envvar_list_splitter = ","  # not spaces, which paths may hold


def loading_options(command: Command) -> Command:
    def option(*names: str, about: str, **more: Any) -> Callable[[Command], Command]:
        variable = f"UNMASK_{names[0].strip('-').replace('-', '_').upper()}"
        more = {"default": "auto", **more}
        return click.option(*names, help=about, envvar=variable, show_envvar=True, **more)

    scorer = (
        "Tables: a file, a folder, repo@revision, starter, original, expanded or none. May repeat."
    )
    return with_options(
        command,
        [
            option(
                "--model", "-m", about="A Hub id, a folder or a .gguf file. By default, what fits."
            ),
            option("--scorer", about=scorer, multiple=True, default=["auto"], type=_Whole()),
            option("--device", about="auto, cpu, cuda, cuda:N or mps."),
            option("--dtype", about="auto, float32, bfloat16 or float16."),
            option("--adapter", about="A LoRA adapter's Hub id or folder.", default=None),
            option("--quantize", about="4bit or 8bit weights, through bitsandbytes.", default=None),
            option(
                "--gpu-layers",
                "--n-gpu-layers",
                "-ngl",
                "gpu_layers",
                about="Layers of a GGUF file that go to the GPU; -1 is all.",
                default=None,
                type=int,
            ),
            option("--tokenizer", about="Another model, whose tokenizer is used.", default=None),
            option(
                "--threads", "-t", about="By default, the usable cores.", default=None, type=int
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
    help="A Python file that registers your own orders and commit rules. May repeat.",
)


def job_options(command: Command) -> Command:
    shared = "Prompts that share a forward."
    return with_options(
        command,
        [
            click.option("--batch-size", type=click.IntRange(1), default=8, help=shared),
            click.option(
                "--workers",
                type=click.IntRange(1),
                help="Models at once, through Ray: here, or where RAY_ADDRESS says.",
            ),
            click.option(
                "--overwrite", is_flag=True, help="Drop the stored answers, and start anew."
            ),
        ],
    )


def _flag(described: Description) -> Callable[[Command], Command]:
    flag = described.name.replace("_", "-")
    if described.kind == "boolean":
        return click.option(f"--{flag}/--no-{flag}", default=None, help=described.about)
    if described.kind == "array":
        return click.option(
            f"--{flag}", metavar="TEXT", multiple=True, help=f"{described.about} May repeat."
        )
    if described.name in ("regex", "json_schema"):
        metavar = "TEXT" if described.name == "regex" else "JSON|FILE"
        return click.option(f"--{flag}", metavar=metavar, help=described.about)
    kinds = {"integer": "N", "number": "X", "string": "NAME", "object": "'NAME=VALUE ...'"}
    metavar = "|".join(map(str, described.options)) or kinds[described.kind]
    return click.option(f"--{flag}", metavar=metavar, help=described.about)


def setting_options(command: Command) -> Command:
    saved = "A JSON or TOML file of settings, or a result saved with --json. Flags win over it."
    return with_options(
        command,
        [
            click.option("--preset", metavar="NAME", help=f"One of {', '.join(PRESETS)}."),
            click.option("--settings", "settings_file", type=FILE, help=saved),
            *map(_flag, descriptions()),
        ],
    )


def settings_from(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Checked, as far as that can be done without a model."""
    settings = read_settings(flags["settings_file"]) if flags["settings_file"] else {}
    if flags["preset"] is not None:
        settings["preset"] = flags["preset"]
    for described in descriptions():
        typed = flags[described.name]
        if isinstance(typed, tuple):  # each is a text, or a JSON list of them
            typed = [text for one in typed for text in described.parse(one)] or None
        elif described.name == "json_schema" and typed and not typed.lstrip().startswith("{"):
            typed = read_json(Path(typed), typed)
        if typed is not None:
            settings[described.name] = described.parse(typed) if isinstance(typed, str) else typed
    split_preset(settings)
    return settings
