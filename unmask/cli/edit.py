"""`unmask rewrite` and `unmask proofread`."""

import json
import re
from bisect import bisect_right
from pathlib import Path
from typing import Any

import click

from unmask.cli import terminal
from unmask.cli.help import SectionedCommand
from unmask.cli.options import (
    Loading,
    loading_options,
    plugin_option,
    setting_options,
    settings_from,
    text_or_input,
)
from unmask.errors import UnmaskError
from unmask.files.small import read_text


@click.command(cls=SectionedCommand)
@click.argument("text")
@click.argument("span", nargs=-1, required=True, metavar="WORDS | START END")
@click.option("-n", "--versions", "n", type=int, default=4, show_default=True, help="How many.")
@click.option("--prompt", "-p", help='An instruction for a chat model, such as "more formal".')
@click.option("--json", "as_json", is_flag=True, help="Print each version's result as JSON.")
@plugin_option
@loading_options
@setting_options
def rewrite(
    text: str, span: tuple[str, ...], n: int, prompt: str | None, as_json: bool, **flags: Any
) -> None:
    """Suggest other words for a part of a text.

    Name the part by its WORDS, or by the START and END of its characters, counted from 0. The rest
    of TEXT stays as it is. The best version comes first. If TEXT is -, standard input is read.

    \b
      unmask rewrite "It rained, so we stayed at home." "stayed at home"
    """
    loading, settings = Loading.taken_from(flags), settings_from(flags)
    text = text_or_input(text)
    start, end = _span_in(text, span)
    engine = loading.engine()
    from unmask.editing.rewriting import Rewritten, prepare_rewrite

    (result,) = engine.finish([prepare_rewrite(engine, text, start, end, n, prompt, settings)])
    assert isinstance(result, Rewritten)
    terminal.show_notices(result.notices)
    for version in result.versions:
        if as_json:
            click.echo(json.dumps(version.to_dict()))
        else:
            stop = len(version.text) - len(text[end:])
            terminal.show_marked(version.text, start, stop)


def _span_in(text: str, span: tuple[str, ...]) -> tuple[int, int]:
    if len(span) == 2 and all(one.isdecimal() and len(one) < 12 for one in span):
        return int(span[0]), int(span[1])
    if len(span) > 1:
        raise click.UsageError("Put the WORDS to rewrite in quotes, or give START and END.")
    (words,) = span
    anywhere = [found.span() for found in re.finditer(re.escape(words), text)] if words else []
    whole = [found.span() for found in re.finditer(rf"(?<!\w){re.escape(words)}(?!\w)", text)]
    if not anywhere:
        raise UnmaskError(f"The text does not contain {words!r:.80}.")
    if len(places := whole or anywhere) > 1:
        choices = " or ".join(f"{start} {end}" for start, end in places[:3])
        raise UnmaskError(
            f"The text contains {words!r:.80} {len(places)} times; give the START and END of the "
            f"one to rewrite, such as {choices}."
        )
    return places[0]


@click.command(cls=SectionedCommand)
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True))
@click.option(
    "--threshold",
    type=float,
    help="The lowest score that is shown. Lower it to see more suggestions, raise it for fewer.",
)
@click.option("--json", "as_json", is_flag=True, help="Print each suggestion as JSON.")
@loading_options
def proofread(file: str, threshold: float | None, as_json: bool, **flags: Any) -> None:
    """Point out doubtful words in a text file.

    It prints each with its line, its column and replacements, the most doubtful first. FILE is
    never changed. If FILE is -, standard input is read.
    """
    text = text_or_input(file) if file == "-" else read_text(Path(file), file)
    if not text.strip():
        raise UnmaskError(f"{'Standard input' if file == '-' else file} holds no text.")
    engine = Loading.taken_from(flags).engine()
    from unmask.editing.cost import cost_of
    from unmask.editing.proofreading import Proofread, prepare_proofread

    request = prepare_proofread(engine, text, threshold)
    calls = cost_of(request).probe_calls
    with terminal.progress_bar("windows", shown=calls > 2) as report:
        for frame in engine.frames(request):
            report(frame.forwards / max(1, calls), frame.forwards)
    assert isinstance(frame.result, Proofread)
    line_starts = [0, *(found.end() for found in re.finditer(r"\r\n?|\n", text))]
    for one in frame.result.suggestions:
        line = bisect_right(line_starts, one.start)
        place = {"line": line, "column": one.start - line_starts[line - 1] + 1}
        if as_json:
            click.echo(json.dumps(place | vars(one)))
        else:
            instead = ", ".join(new or "(delete)" for new in one.replacements)
            said = f"{file}:{line}:{place['column']}: {one.text.strip()} -> {instead}"
            click.echo(terminal.printable(f"{said}  (score {one.score:.1f})"))
    if not frame.result.suggestions:
        click.echo("No doubtful word was found.", err=True)
