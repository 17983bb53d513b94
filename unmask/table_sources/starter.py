"""Tables for any tokenizer, counted from the corpus in the package and cached."""

import contextlib
import hashlib
import logging
import tempfile
from pathlib import Path

from scorers import TableError, table_format
from scorers.corpora import Source
from scorers.tables import Tables
from unmask.files.cache import cache_folder
from unmask.models.checkpoint import Checkpoint

CORPUS = Path(__file__).parent.parent / "data" / "starter.jsonl.gz"


def starter_tables(checkpoint: Checkpoint) -> Tables:
    recipe = f"{table_format.VERSION} {checkpoint.shape.vocab_size} {checkpoint.eos_id}".encode()
    digest = hashlib.sha256(recipe + CORPUS.read_bytes()).hexdigest()
    cached = (
        cache_folder() / f"starter-{checkpoint.tokenizer.fingerprint[:16]}-{digest[:8]}.safetensors"
    )
    with contextlib.suppress(OSError, TableError):  # absent or damaged
        return Tables(table_format.read(cached))

    from scorers.building import build  # with DuckDB, which cached tables do not need
    from unmask.table_sources.recipes import encoding_of

    encoding = encoding_of(checkpoint)
    logging.getLogger("unmask").info("Counting starter tables for this tokenizer.")
    sources = [Source("starter corpus (model-generated)", [CORPUS.name], lambda name: CORPUS)]
    with contextlib.suppress(OSError, TableError):  # read-only, full, or being built elsewhere
        build(sources, encoding, cached)
        return Tables(table_format.read(cached))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        build(sources, encoding, Path(folder, cached.name))
        return Tables(table_format.read(Path(folder, cached.name)))
