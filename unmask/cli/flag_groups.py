"""Groups of flags. A group has a heading in --help, and reaches its command as one argument."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any

import click

Decorator = Callable[[Any], Any]  # adds a flag to a command


class SectionedOption(click.Option):
    def __init__(self, *args: Any, section: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.section = section


class SectionedCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                sections.setdefault(getattr(parameter, "section", "Options"), []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)


def flag(section: str, *names: str, **options: Any) -> Decorator:
    return click.option(*names, cls=SectionedOption, section=section, **options)


def flag_group(
    argument: str, collect: Callable[[dict[str, Any]], Any], flags: Mapping[str, Decorator]
) -> Decorator:
    """Adds flags to a command, which gets what `collect` makes of their values as `argument`."""

    def decorate(command: Callable[..., Any]) -> Any:
        @wraps(command)
        def collected(**values: Any) -> Any:
            own = collect({name: values.pop(name) for name in flags})
            return command(**values, **{argument: own})

        for one in reversed([*flags.values()]):
            collected = one(collected)
        return collected

    return decorate
