"""`unmask rewrite` and `unmask proofread`."""

import json
import re
import sys
from typing import TYPE_CHECKING, Any

import click

from unmask.cli import terminal
from unmask.cli.document import Change, Document
from unmask.cli.flag_groups import SectionedCommand
from unmask.cli.options import (
    ModelArguments,
    model_options,
    plugin_option,
    text_or_input,
)
from unmask.cli.setting_flags import setting_options
from unmask.errors import UnmaskError
from unmask.text.holes import find_phrase

if TYPE_CHECKING:
    from unmask.editing.doubts import Suggestion
    from unmask.engine.engine import Engine


@click.command(cls=SectionedCommand)
@click.argument("text")
@click.argument("span", nargs=-1, required=True, metavar="WORDS | START END")
@click.option("-n", "--versions", "n", type=int, default=4, show_default=True, help="How many.")
@click.option("--prompt", "-p", help='An instruction for a chat model, such as "more formal".')
@click.option("--json", "as_json", is_flag=True, help="Print each version's result as JSON.")
@plugin_option
@model_options
@setting_options
def rewrite(
    text: str,
    span: tuple[str, ...],
    n: int,
    prompt: str | None,
    as_json: bool,
    model: ModelArguments,
    settings: dict[str, Any],
) -> None:
    """Suggest other words for a part of a text.

    Name the part by its WORDS, or by the START and END of its characters, counted from 0. The rest
    of TEXT stays as it is. The best version comes first. If TEXT is -, standard input is read.

    \b
      unmask rewrite "It rained, so we stayed at home." "stayed at home"
    """
    text = text_or_input(text)
    start, end = _span_in(text, span)
    engine = model.engine()
    from unmask.editing.rewrites import Rewritten, prepare_rewrite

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
    return find_phrase(text, span[0])


@click.command(cls=SectionedCommand)
@click.argument("files", nargs=-1, required=True, type=click.Path(dir_okay=False, allow_dash=True))
@click.option(
    "--threshold",
    type=float,
    help="The lowest score that is shown. Lower it to see more suggestions, raise it for fewer.",
)
@click.option("--json", "as_json", is_flag=True, help="Print each suggestion as JSON.")
@click.option("--diff", is_flag=True, help="Print a patch that makes every first replacement.")
@click.option("--fix", is_flag=True, help="Ask about each suggestion, and then change the file.")
@model_options
def proofread(
    files: list[str],
    threshold: float | None,
    as_json: bool,
    diff: bool,
    fix: bool,
    model: ModelArguments,
) -> None:
    """Point out doubtful words in text or Markdown files.

    It prints each with its line, its column, replacements and the words around it. Only --fix
    changes a file. If a file is -, standard input is read.
    """
    if as_json + diff + fix > 1:
        raise click.UsageError("Give only one of --json, --diff and --fix.")
    if fix and "-" in files:
        raise click.UsageError("--fix needs a file; for standard input, use --diff.")
    documents = [Document(name, is_changed=diff or fix) for name in dict.fromkeys(files)]
    if not any(document.text.strip() for document in documents):
        raise UnmaskError(f"{documents[0].label} holds no text.")
    engine = model.engine()
    for document in documents:
        found = _suggestions(engine, document.text, threshold) if document.text.strip() else []
        if not found:
            click.echo(terminal.printable(f"{document.label}: no doubtful word."), err=True)
        elif diff:
            patch = document.patch([(one.start, one.end, one.replacements[0]) for one in found])
            shown = patch.decode(errors="replace").replace("\r\n", "\n")
            click.echo(terminal.printable(shown) if sys.stdout.isatty() else patch, nl=False)
        elif fix:
            document.save([change for one in found if (change := _chosen(document, one))])
        else:
            for one in found:
                plain = {"file": document.name} | document.place(one.start) | vars(one)
                click.echo(json.dumps(plain) if as_json else _described(document, one))


def _suggestions(engine: "Engine", text: str, threshold: float | None) -> list["Suggestion"]:
    """Proofreads a text behind a progress bar. Gives the suggestions in the text's order."""
    from unmask.editing.proofreader import Proofread, prepare_proofread

    request = prepare_proofread(engine, text, threshold)
    calls = len(request.edit["calls"]) if request.edit else 0
    with terminal.progress_bar("windows", shown=calls > 2) as report:
        for frame in engine.frames(request):
            report(frame.forwards / max(1, calls), frame.forwards)
    assert isinstance(frame.result, Proofread)
    return sorted(frame.result.suggestions, key=lambda one: one.start)


def _described(document: Document, one: "Suggestion") -> str:
    place = "{line}:{column}".format_map(document.place(one.start))
    instead = ", ".join(new or "(delete)" for new in one.replacements)
    before = re.split(r"[\r\n]", document.text[max(0, one.start - 40) : one.start])[-1].lstrip()
    after = re.split(r"[\r\n]", document.text[one.end : one.end + 40])[0]
    return terminal.printable(
        f"{document.name}:{place}: {one.text.strip()} -> {instead}  (score {one.score:.1f})\n"
        f"    {before}[{one.text}]{after}"
    )


def _chosen(document: Document, one: "Suggestion") -> Change | None:
    click.echo(_described(document, one))
    others = {str(number): new for number, new in enumerate(one.replacements[1:], 2)}
    choices = {"y": one.replacements[0], "n": None} | others
    new = choices[click.prompt("Replace it?", "n", type=click.Choice(choices))]
    return None if new is None else (one.start, one.end, new)
