"""Tables that were counted with one tokenizer, carried over to a model that has another."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from tqdm import tqdm

from scorers import carry_over, table_format
from scorers.counts import Counts
from scorers.files import naming
from scorers.tables import Tables
from unmask.errors import UnmaskError
from unmask.files.stamps import digest
from unmask.models.checkpoint import Checkpoint
from unmask.table_sources import vocabularies
from unmask.table_sources.cache import cached_tables

_LEAST_SHARE = 0.5  # of the pair counts, and of the model's tokens in ordinary text

# Counts are mapped from disk. Each use opens them anew, so that their pages are let go afterwards.
Opener = Callable[[], Counts]


def carried_tables(name: str, source: Opener, checkpoint: Checkpoint) -> Tables:
    fit = [table_format.VERSION, checkpoint.dimensions.vocab_size, checkpoint.vocabulary.ending_ids]
    key = digest([source().checksums(), fit, checkpoint.eos_id])
    stem = f"carried-{checkpoint.tokenizer.fingerprint[:16]}-{key}"
    return cached_tables(stem, lambda out: write_carried(name, source, checkpoint, out))


def write_carried(
    name: str, source: Opener, checkpoint: Checkpoint, out: Path, source_model: str | None = None
) -> None:
    out.parent.mkdir(parents=True, exist_ok=True)
    scratch = partial(TemporaryDirectory, prefix=f".{out.name}.", ignore_cleanup_errors=True)
    with naming(out), scratch(dir=out.parent) as folder:
        try:
            counts = _carried(source(), checkpoint, Path(folder), source_model)
        except UnmaskError as error:
            raise UnmaskError(
                f"The tables {name} were counted with another tokenizer than that of "
                f"{checkpoint.name}, and cannot be carried over: {error}"
            ) from error
        table_format.write(counts, out)


def how_much_was_kept(counts: Counts) -> str:
    kept = counts.manifest["carried"]
    triples = f" and {kept['triples']:.0%} of the triple counts" * bool(len(counts.triples.keys))
    return f"{kept['pairs']:.0%} of the pair counts{triples} were kept"


def _carried(counts: Counts, checkpoint: Checkpoint, folder: Path, model: str | None) -> Counts:
    old = vocabularies.token_bytes_behind(counts, model)
    new = vocabularies.token_bytes_of(checkpoint)
    new_ids = vocabularies.matching_ids(old, counts.vocab_size, new, checkpoint)
    pairs = carry_over.kept_share(counts.pairs, 2, new_ids)
    covered = vocabularies.covered_share(new_ids, checkpoint)
    if min(pairs, covered) < _LEAST_SHARE:
        raise UnmaskError(
            f"{pairs:.0%} of their pair counts would be kept, and they know {covered:.0%} of the "
            f"model's tokens in English text, while both must be at least {_LEAST_SHARE:.0%}."
        )
    total = len(counts.pairs.keys) + len(counts.triples.keys)
    with tqdm(desc="Carrying tables over", total=total, unit_scale=True, delay=1) as bar:
        carried = carry_over.carry(
            counts, new_ids, checkpoint.dimensions.vocab_size, folder, bar.update
        )
    kept = {
        "from_tokenizer": counts.manifest.get("tokenizer"),
        "from_tokenizer_sha256": counts.fingerprint,
        "pairs": pairs,
        "triples": carry_over.kept_share(counts.triples, 3, new_ids),
    }
    manifest = {**counts.manifest, "tokenizer": vocabularies.hub_id(checkpoint), "carried": kept}
    manifest.pop("tokenizer_sha256", None)  # where the .pt layout has the old fingerprint
    fingerprint = checkpoint.tokenizer.fingerprint
    return replace(carried, fingerprint=fingerprint, token_bytes=new, manifest=manifest)
