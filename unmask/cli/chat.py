"""`unmask chat`."""

import sys
from contextlib import suppress
from typing import Any

import click

from unmask.cli.generate import answer
from unmask.cli.options import (
    Loading,
    loading_options,
    plugin_option,
    setting_options,
    settings_from,
)
from unmask.cli.terminal import printable
from unmask.errors import UnmaskError
from unmask.text.messages import Messages, with_system

_HELP = "/redo answers again, /new starts a new chat, Ctrl-C stops an answer, and /quit leaves."


@click.command()
@click.option("--system", help="A system prompt.")
@plugin_option
@loading_options
@setting_options
def chat(system: str | None, **flags: Any) -> None:
    """Hold a conversation, with the live canvas."""
    loading, settings = Loading.taken_from(flags), settings_from(flags)
    engine = loading.engine()
    with suppress(ImportError):
        import readline  # noqa: F401 (gives `input` editing and history)
    if not engine.checkpoint.chats:
        click.echo("This model does not chat, so it continues each line by itself.", err=True)
    for notice in (standing := engine.prepare("Hi", settings).notices):
        click.echo(notice, err=True)
    click.echo(_HELP, err=True)
    turns: Messages = []
    while (line := _read()) not in ("/quit", "/exit"):
        if line == "/new":
            turns = []
        elif line.startswith("/") and line[1:].isalpha() and not (line == "/redo" and turns):
            click.echo(_HELP, err=True)
        elif line:
            earlier = turns if engine.checkpoint.chats else []
            asked = turns[:-1] if line == "/redo" else [*earlier, {"role": "user", "content": line}]
            messages = with_system(system, asked)
            try:
                request = engine.prepare(messages, settings)
                for notice in (one for one in request.notices if one not in standing):
                    click.echo(f"{notice} {_HELP}", err=True)
                text = answer(engine, request, messages, None, False, None)
                turns = [*asked, {"role": "assistant", "content": text}]
            except UnmaskError as error:
                click.echo(f"Error: {printable(str(error))}", err=True)
            except KeyboardInterrupt:
                click.echo("Stopped; the chat is as it was.", err=True)


def _read() -> str:
    try:
        return input("> " * sys.stdin.isatty()).strip()
    except EOFError:
        return "/quit"
