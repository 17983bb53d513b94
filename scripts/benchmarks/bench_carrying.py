"""Carrying synthetic tables of the pinned tables' size from one real vocabulary to another.

python scripts/benchmarks/bench_carrying.py [--source MODEL] [--target MODEL] [--scale 1]

The default vocabularies differ only in special tokens. So nearly all is kept, which costs the most.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
from measuring import in_new_process, peak_bytes

from scorers import table_format
from scorers.counts import Column, Counts, Ints, summed
from unmask.models.checkpoint import Checkpoint
from unmask.table_sources.sources import load_tables
from unmask.table_sources.vocabularies import token_bytes_of

PAIRS, TRIPLES = 40e6, 62e6


def write_tables(model: str, scale: float, out: Path) -> None:
    """Low ids are the common ones, as in a real vocabulary."""
    checkpoint, rng = Checkpoint(model), np.random.default_rng(0)
    size = checkpoint.dimensions.vocab_size

    def tokens(count: int) -> Ints:
        return (rng.random(count) ** 4 * size).astype(np.int64)

    def column(keys: Ints, count: float) -> Column:
        keys.sort()
        keys, counts = summed(Column(keys, np.full(len(keys), 2)))
        assert len(keys) >= count, "too many draws were the same"
        kept = np.linspace(0, len(keys) - 1, int(count)).astype(np.int64)
        return Column(keys[kept], counts[kept])

    draws = int(2 * PAIRS * scale)
    pairs = column(tokens(draws) * size + tokens(draws), PAIRS * scale)
    starts = np.repeat(pairs.keys[::3], 6)
    triples = column(starts * size + tokens(len(starts)), TRIPLES * scale)
    unigrams = np.bincount(pairs.keys // size, pairs.counts, size).astype(np.int64)
    columns = pairs, summed(triples, size), triples
    fingerprint, spelled = checkpoint.tokenizer.fingerprint, token_bytes_of(checkpoint)
    table_format.write(Counts(size, fingerprint, unigrams, *columns, token_bytes=spelled), out)


def load(path: Path, model: str) -> str:
    checkpoint = Checkpoint(model)
    wall, processor = time.perf_counter(), time.process_time()
    tables, notices = load_tables(path, checkpoint)
    counts = tables[path.stem].counts
    return (
        f"{time.perf_counter() - wall:.0f} s ({time.process_time() - processor:.0f} s of CPU), "
        f"peak {peak_bytes() / 1e9:.2f} GB with mapped files, {len(counts.pairs.keys):,} pairs and "
        f"{len(counts.triples.keys):,} triples. {notices[0]}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", default="Dream-org/Dream-v0-Instruct-7B")
    parser.add_argument("--target", default="JetLM/SDAR-4B-Chat")
    parser.add_argument("--scale", type=float, default=1.0)
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["UNMASK_CACHE"], path = folder, Path(folder, "synthetic.safetensors")
        in_new_process(write_tables, asked.source, asked.scale, path)
        print("First load:", in_new_process(load, path, asked.target), flush=True)
        print("From the cache:", in_new_process(load, path, asked.target))


if __name__ == "__main__":
    main()
