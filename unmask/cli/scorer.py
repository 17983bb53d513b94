"""`unmask scorer`: build, inspect and share n-gram tables."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from unmask.cli.options import FILE
from unmask.cli.outputs import check_output
from unmask.cli.terminal import printable, progress_bar, show_notices
from unmask.errors import UnmaskError

if TYPE_CHECKING:
    from unmask.table_sources.sources import TableFiles


def _replaceable(context: click.Context, option: click.Parameter, out: Path) -> Path:
    """Refuses an --out that is a corpus or a model's weights."""
    from scorers.rows import format_of
    from scorers.table_format import FORMAT

    if out.is_file():
        with out.open("rb") as file:
            head = file.read(256)
        is_data = format_of(out.name) or head[8:10] == b'{"'  # as safetensors begin
        if is_data and FORMAT.encode() not in head:
            raise UnmaskError(f"{out} exists and is not a table; name another --out.")
    return out


_out = click.option(
    "--out", type=FILE, required=True, callback=_replaceable, help="The table file to write."
)
_least = click.option(
    "--min-trigram-count",
    type=click.IntRange(1),
    help="Drop triples that occur less often (default 2). Use 1 if you will merge the tables.",
)
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@click.group()
def scorer() -> None:
    """Build, convert, inspect and share n-gram tables."""


@scorer.command()
@click.argument("sources", nargs=-1)
@click.option("--recipe", help="A TOML file of sources, or a shipped one: original, expanded.")
@click.option("--model", "-m", help="The model whose tokenizer is used. Needs no weights.")
@_out
@click.option("--column", help="The column to read. Default: text, content, ids or messages.")
@click.option(
    "--max-tokens", type=click.IntRange(1), help="The most tokens taken from each source."
)
@_least
@click.option("--keep-duplicates", is_flag=True, help="Count a text each time that it occurs.")
@click.option("--whole-files", is_flag=True, help="Read each text file as one document.")
def build(
    sources: tuple[str, ...],
    recipe: str | None,
    model: str | None,
    out: Path,
    min_trigram_count: int | None,
    **rules: Any,
) -> None:
    """Count SOURCES: files, folders, or hf://datasets/OWNER/NAME@REVISION/FILES.

    If the build is interrupted, run the same command again to resume it.
    """
    from scorers import builder
    from unmask.models.checkpoint import Checkpoint
    from unmask.table_sources import recipes
    from unmask.table_sources.vocabularies import encoding_of

    stored = recipes.read_recipe(recipe) if recipe else recipes.Recipe.model_construct(sources=[])
    ingredients = stored.sources + [recipes.Ingredient(location=name) for name in sources if name]
    model = model or stored.model
    if not ingredients or not model:
        raise click.UsageError("Give SOURCES or --recipe." if not ingredients else "Give --model.")
    stated = {name: value for name, value in rules.items() if value}
    located = [recipes.locate(one.model_copy(update=stated)) for one in ingredients]
    check_output(out, [one.location for one in ingredients])
    least = min_trigram_count or stored.min_trigram_count
    encoding = encoding_of(Checkpoint(model))
    with progress_bar("tokens") as report:
        builder.build(located, encoding, out, least, report)
    _report(out)


@scorer.command("import")
@click.argument("source")
@_out
def import_(source: str, out: Path) -> None:
    """Convert .pt tables to our format: a folder, a pinned name, or a bigram*.pt."""
    from scorers import table_format

    files = _find(source)
    check_output(out, filter(None, files))
    table_format.write(files.checked_counts(), out)
    _report(out)


@scorer.command()
@click.argument("table")
@click.option("--model", "-m", required=True, help="The model to convert for. Needs no weights.")
@click.option(
    "--source-model",
    help="The model that TABLE was counted for. Only an older file that does not say needs it.",
)
@_out
def convert(table: str, model: str, source_model: str | None, out: Path) -> None:
    """Carry TABLE over to another model's tokenizer, matching tokens by their bytes."""
    from scorers import table_format
    from unmask.models.checkpoint import Checkpoint
    from unmask.table_sources.carried import how_much_was_kept, write_carried

    checkpoint, files = Checkpoint(model), _find(table)
    check_output(out, filter(None, files))
    if files.counts().fingerprint == checkpoint.tokenizer.fingerprint:
        raise UnmaskError(f"{table} already fits the tokenizer of {model}.")
    write_carried(table, files.checked_counts, checkpoint, out, source_model)
    click.echo(f"{how_much_was_kept(table_format.read(out))}.", err=True)
    _report(out)


@scorer.command()
@click.argument("parts", nargs=-1, required=True)
@_out
@_least
def merge(parts: tuple[str, ...], out: Path, min_trigram_count: int | None) -> None:
    """Add up PARTS, built with --min-trigram-count 1, and then drop the rare triples."""
    from scorers import builder

    check_output(out)
    if len({Path(name).resolve() for name in parts}) < len(parts):
        raise UnmaskError("A part is named twice, which would double its counts.")
    builder.merge(
        [(name, _find(name).checked_counts()) for name in parts], out, min_trigram_count or 2
    )
    _report(out)


@scorer.command()
@click.argument("table")
@_json
def info(table: str, as_json: bool) -> None:
    """Show a table's sizes, tokenizer and sources."""
    counts = _find(table).checked_counts()
    facts = {
        "vocab_size": counts.vocab_size,
        "tokenizer_sha256": counts.fingerprint,
        "records_vocabulary": counts.token_bytes is not None,
        "tokens": counts.tokens,
        **{f"{name}s": len(column.keys) for name, column in counts.columns.items()},
        "min_trigram_count": counts.least_triple_count,
        "manifest": counts.manifest,
    }
    click.echo(json.dumps(facts, indent=None if as_json else 2, default=str))


@scorer.command()
@click.argument("table")
@click.argument("text")
@click.option("--model", "-m", required=True, help="The model whose tokenizer is used.")
@_json
def query(table: str, text: str, model: str, as_json: bool) -> None:
    """Score each pair and triple of TEXT."""
    from unmask.models.checkpoint import Checkpoint
    from unmask.table_sources.queries import scores_along
    from unmask.table_sources.sources import load_tables

    checkpoint = Checkpoint(model)
    tables, notices = load_tables(table, checkpoint)
    if not tables:
        raise UnmaskError(notices[-1])
    show_notices(notices)
    rows = scores_along(text, next(iter(tables.values())), checkpoint.tokenizer)
    if as_json:
        click.echo(json.dumps(rows))
        return
    click.echo(f"{'count':>10} {'pmi':>7} {'smooth':>7} {'log P':>7} {'triple':>7}  tokens")
    for row in rows:
        cells = " ".join(
            f"{row[k]:7.3f}" if k in row else " " * 7
            for k in ("pmi", "smoothed", "conditional", "delta")
        )
        count = f"{row['count']:10,}" if "count" in row else " " * 10
        click.echo(f"{count} {cells}  {printable(' '.join(map(repr, row['tokens'])))}")


@scorer.command()
@click.argument("table", type=FILE)
@click.argument("repo")
@click.option("--private/--public", default=True, help="Who may read a new repository.")
def push(table: Path, repo: str, private: bool) -> None:
    """Upload TABLE to your model repository REPO, and print the repo@revision that pins it."""
    from unmask.table_sources.sources import push_tables

    click.echo(push_tables(table, repo, private))


def _find(name: str) -> "TableFiles":
    from unmask.table_sources.sources import find_tables

    found = find_tables(name)
    if len(found) > 1:
        raise UnmaskError(f"{name} holds several tables; name one bigram file.")
    return next(iter(found.values()))


def _report(path: Path) -> None:
    from scorers import table_format

    counts = table_format.read(path)
    sizes = f"{len(counts.pairs.keys):,} pairs and {len(counts.triples.keys):,} triples"
    click.echo(f"Wrote {path}: {sizes} from {counts.tokens:,} tokens.", err=True)
