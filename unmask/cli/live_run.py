"""Runs one request for a command: shows it live, prints its result and saves its trace."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from unmask.cli import terminal
from unmask.runs.recorder import Recorder

if TYPE_CHECKING:
    from unmask.engine.engine import Engine
    from unmask.engine.requests import Request


def answer(
    engine: "Engine",
    request: "Request",
    chat: Any,
    infill: str | None = None,
    as_json: bool = False,
    trace: Path | None = None,
) -> dict[str, Any]:
    """Runs a request whose own notices have been shown, and returns its result."""
    from unmask.engine.plain_frames import plain_frames, run_header
    from unmask.runs import traces

    recorder = Recorder(run_header(engine, request, chat, infill, label=""))
    result: dict[str, Any] = {}

    def steps() -> Iterator[dict[str, Any]]:
        yield from [*recorder.run["steps"]]  # those that a branch keeps
        for frame in plain_frames(engine, request):
            result.update(frame["result"] or {})
            yield recorder.add(frame)

    terminal.show_live(recorder.run["pieces"], steps(), shown=not as_json)
    show_answer(result, request, as_json)
    if trace:
        traces.write([recorder.run], trace)
    return result


def show_answer(result: dict[str, Any], request: "Request", as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(result))
    else:
        terminal.show_result(result, result["settings"]["seed"])
    terminal.show_notices(one for one in result["notices"] if one not in request.notices)
