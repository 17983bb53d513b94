"""`unmask generate`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from unmask.cli import terminal
from unmask.cli.flag_groups import SectionedCommand
from unmask.cli.live_run import answer
from unmask.cli.llama_flags import LlamaFlags, llama_options
from unmask.cli.options import (
    FILE,
    Loading,
    job_options,
    loading_options,
    plugin_option,
    setting_options,
    settings_from,
    text_or_input,
)
from unmask.cli.outputs import check_output, check_trace
from unmask.errors import UnmaskError
from unmask.settings.presets import for_sampling
from unmask.text.messages import Messages, as_messages, with_system

if TYPE_CHECKING:
    from unmask.engine.engine import Engine
    from unmask.engine.requests import Request


@click.command(cls=SectionedCommand)
@click.argument("prompt", required=False)
@click.option("--prompt", "-p", "prompt_flag", help="The same as PROMPT.")
@click.option("--system", help="A system prompt.")
@click.option(
    "--messages", help="A chat in place of PROMPT, as a JSON list of OpenAI-style messages."
)
@click.option(
    "--infill",
    help="A text with holes to fill: [MASK] is one token, [MASK*4] is four, [MASK*0-6] is a range, "
    "and [MASK*?] is 1 to 12. Write [\\MASK] for the word itself.",
)
@click.option(
    "--input", "input_file", type=FILE, help="A file of prompts: JSON Lines, CSV, Parquet or text."
)
@click.option(
    "--output",
    type=FILE,
    help="Where to write their answers, as JSON Lines. Run a stopped job again to resume it.",
)
@job_options
@plugin_option
@click.option(
    "--samples",
    "-n",
    type=click.IntRange(1, 1024),
    help="Generate this many different answers, with consecutive seeds.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@click.option(
    "--trace",
    type=FILE,
    help="Save every step, for the web page, `unmask replay` or `unmask branch`.",
)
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
    """Answer a prompt or a file of prompts, or fill holes in a text.

    If PROMPT is -, standard input is read.

    \b
      unmask generate "Tell me a story." --pin "0= Once" --ban dragon
      unmask generate --infill "It rained, so [MASK*?] at home."
      unmask generate --input prompts.csv --output answers.jsonl
    """
    loading, settings = Loading.taken_from(flags), settings_from(flags)
    llama = LlamaFlags.taken_from(flags)
    copies = samples or llama.typed.get("copies", 1)
    if samples and samples > 1 and "temp" not in llama.typed:
        settings = {**for_sampling(settings)}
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

        check_output(output)
        return answer_file(
            input_file, output, loading, settings, system, batch_size, overwrite, workers
        )

    chat = _chat(prompt, system, messages)
    if overwrite or workers:
        raise click.UsageError("--overwrite and --workers need --input and --output.")
    if chat is None and infill is None:
        raise click.UsageError("Give a PROMPT, --messages, --infill or --input.")
    check_trace(trace)
    if trace and copies > 1:
        raise click.UsageError("--trace saves one answer, so it cannot be used with several.")
    engine = loading.engine()
    request = engine.prepare(chat, llama.settings(settings, engine, chat), infill)
    terminal.show_notices([*llama.notices(settings, samples), *request.notices])
    if copies > 1:
        _answer_often(engine, request.copies(copies), batch_size, as_json)
    else:
        answer(engine, request, chat, infill, as_json, trace)
    return 0


def _chat(prompt: str | None, system: str | None, messages: str | None) -> Messages | None:
    if prompt is not None and messages is not None:
        raise click.UsageError("Give PROMPT or --messages, not both.")
    if messages is not None:
        try:
            return with_system(system, as_messages(json.loads(messages)))
        except (json.JSONDecodeError, RecursionError) as error:
            raise UnmaskError(f"--messages is not valid JSON: {error}.") from None
    return None if prompt is None else with_system(system, as_messages(text_or_input(prompt)))


def _answer_often(engine: "Engine", requests: list["Request"], size: int, as_json: bool) -> None:
    for result in (output.finished() for output in engine.run(requests, size)):
        if as_json:
            click.echo(json.dumps(result.to_dict()))
        else:
            terminal.show_result(result.to_dict(), result.settings["seed"])
        terminal.show_notices(one for one in result.notices if one not in requests[0].notices)
