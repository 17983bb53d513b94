"""Runs one request for a command: shows it live, prints its result and saves its trace."""

import json
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from unmask.cli import terminal
from unmask.runs.recording import Recorder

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
    """The request's own notices have been shown. It returns the result."""
    from unmask.engine.serializing import plain_frames, run_header

    recorder = Recorder(run_header(engine, request, chat, infill, label=""))
    result: dict[str, Any] = {}

    def steps() -> Iterator[dict[str, Any]]:
        yield from [*recorder.run["steps"]]  # those that a branch keeps
        for frame in plain_frames(engine, request):
            result.update(frame["result"] or {})
            yield recorder.add(frame)

    if as_json:
        deque(steps(), maxlen=0)
        click.echo(json.dumps(result))
    else:
        terminal.show_live(recorder.run["pieces"], steps())
        terminal.show_result(result, request.settings.seed)
    terminal.show_notices(one for one in result["notices"] if one not in request.notices)
    if trace:
        from unmask.runs import traces

        traces.write([recorder.run], trace)
    return result
