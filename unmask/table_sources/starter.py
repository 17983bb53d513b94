"""Tables for any tokenizer, counted from the corpus in the package and cached."""

import hashlib
import logging
from functools import partial
from pathlib import Path

from scorers import table_format
from scorers.builder import build
from scorers.corpora import Corpus
from scorers.tables import Tables
from unmask.models.checkpoint import Checkpoint
from unmask.table_sources.cache import cached_tables
from unmask.table_sources.vocabularies import CORPUS, encoding_of


def starter_tables(checkpoint: Checkpoint) -> Tables:
    recipe = f"{table_format.VERSION} {checkpoint.dimensions.vocab_size} {checkpoint.eos_id}"
    digest = hashlib.sha256(recipe.encode() + CORPUS.read_bytes()).hexdigest()
    stem = f"starter-{checkpoint.tokenizer.fingerprint[:16]}-{digest[:8]}"
    return cached_tables(stem, partial(_count, checkpoint))


def _count(checkpoint: Checkpoint, out: Path) -> None:
    logging.getLogger("unmask").info("Counting starter tables for this tokenizer.")
    corpus = Corpus("starter corpus (model-generated)", [CORPUS.name], lambda name: CORPUS)
    build([corpus], encoding_of(checkpoint, with_vocabulary=False), out)  # they are never carried
