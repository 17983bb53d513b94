"""`unmask chat`."""

import sys
from contextlib import suppress
from typing import Any

import click

from unmask.cli.flag_groups import SectionedCommand
from unmask.cli.live_run import answer
from unmask.cli.options import (
    ModelArguments,
    model_options,
    plugin_option,
)
from unmask.cli.setting_flags import setting_options
from unmask.cli.terminal import printable, show_notices
from unmask.errors import UnmaskError
from unmask.text.messages import Messages, with_system

_HELP = "/redo answers again, /new starts a new chat, Ctrl-C stops an answer, and /quit leaves."


@click.command(cls=SectionedCommand)
@click.option("--system", help="A system prompt.")
@plugin_option
@model_options
@setting_options
def chat(system: str | None, model: ModelArguments, settings: dict[str, Any]) -> None:
    """Chat with the model, and watch each answer being decoded.

    With --tool, the model may answer with tool calls. You then type the result of each.
    """
    engine = model.engine()
    with suppress(ImportError):
        import readline  # noqa: F401 (gives `input` editing and history)
    if not engine.checkpoint.chats:
        click.echo("This model does not chat, so it continues each line by itself.", err=True)
    show_notices(standing := engine.prepare("Hi", settings).notices)
    click.echo(_HELP, err=True)
    turns: Messages = []
    while (line := _read()) not in ("/quit", "/exit"):
        if line == "/new":
            turns = []
        elif line.startswith("/") and line[1:].isalpha() and not (line == "/redo" and turns):
            click.echo(_HELP, err=True)
        elif line:
            earlier = turns if engine.checkpoint.chats else []
            if line == "/redo":
                asked = turns[: _last_answer(turns)]
            else:
                asked = [*earlier, {"role": "tool" if _waiting(turns) else "user", "content": line}]
            try:
                if not _waiting(asked):
                    request = engine.prepare(messages := with_system(system, asked), settings)
                    show_notices(one for one in request.notices if one not in standing)
                    result = answer(engine, request, messages)
                    said = {"content": result["text"], "tool_calls": result["tool_calls"]}
                    asked = [*asked, {"role": "assistant", **said}]
                turns = asked
                if call := _waiting(turns):
                    click.echo(f"Type the result of {printable(call['name'])}.", err=True)
            except UnmaskError as error:
                click.echo(f"Error: {printable(str(error))}", err=True)
            except KeyboardInterrupt:
                click.echo("Stopped. That message was not added to the chat.", err=True)


def _last_answer(turns: Messages) -> int:
    return max((i for i, turn in enumerate(turns) if turn["role"] == "assistant"), default=-1)


def _waiting(turns: Messages) -> dict[str, Any] | None:
    """Finds the first of the last answer's tool calls that has no result yet."""
    at = _last_answer(turns)
    calls = turns[at]["tool_calls"] if at >= 0 else []
    return next(iter(calls[len(turns) - at - 1 :]), None)


def _read() -> str:
    try:
        return input("> " * sys.stdin.isatty()).strip()
    except EOFError:
        return "/quit"
