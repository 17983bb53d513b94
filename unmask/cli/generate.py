"""`unmask generate`."""

import json
import sys
from collections import deque
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from unmask.cli import terminal
from unmask.cli.llama_flags import LlamaFlags, llama_options
from unmask.cli.options import (
    FILE,
    Loading,
    job_options,
    loading_options,
    plugin_option,
    setting_options,
    settings_from,
)
from unmask.errors import UnmaskError
from unmask.settings.presets import for_sampling
from unmask.text.messages import as_messages, with_system

if TYPE_CHECKING:
    from unmask.engine.engine import Engine
    from unmask.engine.requests import Request


@click.command()
@click.argument("prompt", required=False)
@click.option("--prompt", "-p", "prompt_flag", help="The same as PROMPT.")
@click.option("--system", help="A system prompt.")
@click.option("--messages", help="A chat as JSON, in place of PROMPT.")
@click.option("--infill", help="Text whose [MASK] and [MASK*n] holes are filled.")
@click.option(
    "--input", "input_file", type=FILE, help="Prompts as JSON Lines, CSV, Parquet or text."
)
@click.option("--output", type=FILE, help="Their answers, as JSON Lines. A stopped job goes on.")
@job_options
@plugin_option
@click.option(
    "--samples",
    "-n",
    type=click.IntRange(1, 1024),
    help="Different answers to PROMPT, with consecutive seeds.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@click.option("--trace", type=FILE, help="Save the run, for the page or `unmask replay`.")
@loading_options
@setting_options
@llama_options
def generate(
    prompt: str | None,
    prompt_flag: str | None,
    system: str | None,
    messages: str | None,
    infill: str | None,
    input_file: Path | None,
    output: Path | None,
    batch_size: int,
    overwrite: bool,
    workers: int | None,
    samples: int | None,
    as_json: bool,
    trace: Path | None,
    **flags: Any,
) -> int:
    """Answer PROMPT (- reads standard input), fill holes, or answer a file of prompts."""
    loading, settings = Loading.taken_from(flags), settings_from(flags)
    llama = LlamaFlags.taken_from(flags)
    copies = samples or llama.typed.get("copies", 1)
    settings = for_sampling(settings) if samples and samples > 1 else settings
    if prompt is not None and prompt_flag is not None:
        raise click.UsageError("Give PROMPT or --prompt, not both.")
    prompt = prompt_flag if prompt is None else prompt
    if input_file or output:
        if (
            not (input_file and output)
            or prompt
            or messages
            or infill
            or trace
            or samples
            or llama.typed
        ):
            raise click.UsageError(
                "--input and --output go together, without PROMPT, --messages, --infill, --trace, "
                "--samples or llama.cpp's flags."
            )
        from unmask.cli.batch import answer_file

        return answer_file(
            input_file, output, loading, settings, system, batch_size, overwrite, workers
        )

    chat = _chat(prompt, system, messages)
    if overwrite or workers:
        raise click.UsageError("--overwrite and --workers go with --input and --output.")
    if chat is None and infill is None:
        raise click.UsageError("Give a PROMPT, --messages, --infill or --input.")
    if trace and not trace.parent.is_dir():
        raise UnmaskError(f"The folder of {trace} does not exist.")
    if trace and copies > 1:
        raise click.UsageError("--trace saves one answer, so it does not go with several.")
    engine = loading.engine()
    request = engine.prepare(chat, llama.settings(settings, engine, chat), infill)
    for notice in [*llama.notices(settings), *request.notices]:
        click.echo(notice, err=True)
    if copies > 1:
        _answer_often(engine, request.copies(copies), batch_size, as_json)
    else:
        answer(engine, request, chat, infill, as_json, trace)
    return 0


def _chat(
    prompt: str | None, system: str | None, messages: str | None
) -> list[dict[str, str]] | None:
    if prompt is not None and messages is not None:
        raise click.UsageError("Give PROMPT or --messages, not both.")
    if messages is not None:
        try:
            return with_system(system, as_messages(json.loads(messages)))
        except (json.JSONDecodeError, RecursionError) as error:
            raise UnmaskError(f"--messages is not valid JSON: {error}.") from None
    if prompt == "-":
        prompt = sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape").rstrip("\r\n")
    return None if prompt is None else with_system(system, as_messages(prompt))


def _answer_often(engine: "Engine", requests: list["Request"], size: int, as_json: bool) -> None:
    for result in engine.in_batches(requests, size):
        if as_json:
            click.echo(json.dumps(result.to_dict()))
        else:
            terminal.show_result(result.to_dict(), result.settings["seed"])


def answer(
    engine: "Engine",
    request: "Request",
    chat: Any,
    infill: str | None,
    as_json: bool,
    trace: Path | None,
) -> str:
    """Shows the run, and returns its text."""
    from unmask.engine import serializing
    from unmask.runs import traces

    recorder = traces.Recorder(serializing.run_header(engine, request, chat, infill, label=""))
    steps = map(recorder.add, serializing.plain_frames(engine, request))
    if as_json:
        deque(steps, maxlen=0)
        click.echo(
            json.dumps({**recorder.run["result"], "settings": request.settings.model_dump()})
        )
    else:
        terminal.show_live(recorder.run["pieces"], steps)
        terminal.show_result(recorder.run["result"], request.settings.seed)
    if trace:
        traces.write([recorder.run], trace)
    return str(recorder.run["result"]["text"])
