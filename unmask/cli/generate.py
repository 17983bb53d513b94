"""`unmask generate`."""

import json
from pathlib import Path
from typing import Any

import click

from unmask.cli import terminal
from unmask.cli.flag_groups import SectionedCommand
from unmask.cli.live_run import answer, show_answer
from unmask.cli.llama_flags import as_llama_cpp, llama_notices, llama_options
from unmask.cli.options import (
    FILE,
    ModelArguments,
    job_options,
    model_options,
    plugin_option,
    text_or_input,
)
from unmask.cli.outputs import check_output, check_trace
from unmask.cli.setting_flags import setting_options
from unmask.errors import UnmaskError
from unmask.settings.presets import for_sampling
from unmask.text.messages import Messages, as_messages, with_system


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
@click.option("--output", type=FILE, help="Their answers, as JSON Lines. Run again to resume.")
@job_options
@plugin_option
@click.option("--samples", "-n", type=click.IntRange(1, 1024), help="How many different answers.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@click.option("--trace", type=FILE, help="Save every step, for the page, `replay` or `branch`.")
@model_options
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
    job: dict[str, Any],
    samples: int | None,
    as_json: bool,
    trace: Path | None,
    model: ModelArguments,
    settings: dict[str, Any],
    llama: dict[str, Any],
) -> int:
    """Answer a prompt or a file of prompts, or fill holes in a text.

    If PROMPT is -, standard input is read.

    \b
      unmask generate "Tell me a story." --pin "0= Once" --ban dragon
      unmask generate --infill "It rained, so [MASK*?] at home."
      unmask generate --input prompts.csv --output answers.jsonl
    """
    if sum(one is not None for one in (prompt, prompt_flag, messages)) > 1:
        raise click.UsageError("Give only one of PROMPT, --prompt and --messages.")
    prompt = prompt_flag if prompt is None else prompt
    if input_file or output:
        if not (input_file and output) or any([prompt, messages, infill, trace, samples, llama]):
            raise click.UsageError(
                "--input and --output go together, without PROMPT, --messages, --infill, --trace, "
                "--samples or llama.cpp's flags."
            )
        return _answer_file(input_file, output, system, model, settings, job)

    chat, copies = _chat(prompt, system, messages), samples or llama.get("samples", 1)
    if job["overwrite"] or job["workers"]:
        raise click.UsageError("--overwrite and --workers need --input and --output.")
    if chat is None and infill is None:
        raise click.UsageError("Give a PROMPT, --messages, --infill or --input.")
    if trace and copies > 1:
        raise click.UsageError("--trace saves one answer, so it cannot be used with several.")
    check_trace(trace)
    if samples and samples > 1 and "temperature" not in llama:
        settings = {**for_sampling(settings)}
    engine = model.engine()
    asked = as_llama_cpp(llama, settings, engine, chat) if llama else settings
    request = engine.prepare(chat, asked, infill)
    terminal.show_notices([*llama_notices(llama, settings, samples), *request.notices])
    if copies == 1:
        answer(engine, request, chat, infill, as_json, trace)
        return 0
    for one in engine.run(request.copies(copies), job["batch_size"]):
        show_answer(one.finished().to_dict(), request, as_json)
    return 0


def _chat(prompt: str | None, system: str | None, messages: str | None) -> Messages | None:
    if prompt is None and messages is None:
        if system:
            raise click.UsageError("--system needs a PROMPT or --messages to go with.")
        return None
    try:
        chat = json.loads(messages or "") if prompt is None else text_or_input(prompt)
    except (json.JSONDecodeError, RecursionError) as error:
        raise UnmaskError(f"--messages is not valid JSON: {error}.") from None
    return with_system(system, as_messages(chat))


def _answer_file(
    source: Path,
    output: Path,
    system: str | None,
    model: ModelArguments,
    settings: dict[str, Any],
    job: dict[str, Any],
) -> int:
    from unmask.batch.answerer import Sample
    from unmask.batch.prompts import read_prompts
    from unmask.cli.batch import work_through

    check_output(output)
    samples = [Sample(e, e.key, {**settings, **e.settings}) for e in read_prompts(source, system)]
    # A job that named no preset may go on under the one that was then the default.
    unnamed = {name: value for name, value in settings.items() if name != "preset"}
    shared = [system, settings], [system, unnamed]
    return work_through(samples, output, model, shared, shared, **job)[1]
