"""Counts n-grams out of core: each chunk is counted to Parquet files, and DuckDB sums them."""

import glob
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow
import pyarrow.parquet

from scorers import TableError
from scorers.counts import EMPTY, Column, Ints, run_starts, summed

KINDS = "unigram", "pair", "context", "triple"
_DUCKDB_MEMORY = "1500MB"


def _counted(keys: Ints) -> Column:
    keys.sort()
    firsts = run_starts(keys)
    return Column(keys[firsts], np.diff(firsts, append=len(keys)))


def count_chunk(ids: Ints, lengths: Ints, vocab_size: int) -> dict[str, Column]:
    """`ids` holds documents of these lengths, end to end. No n-gram crosses two of them."""
    goes_on = np.ones(len(ids), bool)
    goes_on[lengths[lengths > 0].cumsum() - 1] = False
    pairs = ids[:-1] * vocab_size + ids[1:]
    triples = _counted((pairs[:-1] * vocab_size + ids[2:])[goes_on[:-2] & goes_on[1:-1]])
    return {
        "unigram": Column(np.arange(vocab_size), np.bincount(ids, minlength=vocab_size)),
        "pair": _counted(pairs[goes_on[:-1]]),
        "context": summed(triples, vocab_size),
        "triple": triples,
    }


def _as_arrow(values: Any) -> pyarrow.Array:
    """Through its buffer: `pyarrow.array` and `to_numpy` take half a second to import pandas."""
    buffer = pyarrow.py_buffer(np.ascontiguousarray(values, np.int64))
    return pyarrow.Array.from_buffers(pyarrow.int64(), len(values), [None, buffer])


class Tally:
    """Parts in a work folder. Only the first `parts` count, so a killed write does no harm."""

    def __init__(self, folder: Path, vocab_size: int, parts: int = 0) -> None:
        self.folder, self.vocab_size, self.parts = folder, vocab_size, parts

    def add(self, columns: dict[str, Column]) -> None:
        for kind in KINDS:
            keys, counts = columns[kind]
            schema = pyarrow.schema({"key": pyarrow.int64(), "n": pyarrow.int64()})
            with pyarrow.parquet.ParquetWriter(
                self._path(kind, self.parts),
                schema,
                compression="none",
                use_dictionary=False,
                write_statistics=False,
                column_encoding="DELTA_BINARY_PACKED",
            ) as writer:
                for chunk in Column(keys, counts).chunks():
                    arrays = [*map(_as_arrow, chunk)]
                    writer.write_table(pyarrow.Table.from_arrays(arrays, schema=schema))
        self.parts += 1

    def totals(self, least_triple_count: int) -> tuple[Ints, Column, Column, Column]:
        """Unigrams, pairs, contexts and triples. The columns are mapped from the work folder."""
        seen = self._total("unigram")
        unigrams = np.zeros(self.vocab_size, np.int64)
        unigrams[seen.keys] = seen.counts
        triples, contexts = self._total("triple", least_triple_count), self._total("context")
        needed = np.zeros(len(contexts.keys), bool)
        for chunk in triples.chunks():
            needed[np.searchsorted(contexts.keys, chunk.keys // self.vocab_size)] = True
        contexts = Column(contexts.keys[needed], contexts.counts[needed])
        return unigrams, self._total("pair"), contexts, triples

    def _path(self, kind: str, part: int) -> Path:
        return self.folder / f"{kind}-{part}.parquet"

    def _total(self, kind: str, least: int = 1) -> Column:
        config = {
            "memory_limit": _DUCKDB_MEMORY,
            "temp_directory": str(self.folder / "spill"),
            "autoinstall_known_extensions": "false",
        }
        files = [glob.escape(str(self._path(kind, part))) for part in range(self.parts)]
        query = """SELECT key, sum(n)::BIGINT AS total FROM read_parquet(?)
                   GROUP BY key HAVING total >= ? ORDER BY key"""
        try:
            with duckdb.connect(config={**config}) as database:
                database.execute("SET enable_progress_bar = false")
                batches: Any = database.sql(query, params=[files, least]).to_arrow_reader()
                return self._spooled(kind, batches)
        except duckdb.Error as error:
            cause = str(error).splitlines()[0]
            raise TableError(f"Cannot sum the counts in {self.folder}: {cause}.") from error

    def _spooled(self, kind: str, batches: Iterable[pyarrow.RecordBatch]) -> Column:
        paths = self.folder / f"{kind}.keys", self.folder / f"{kind}.counts"
        with paths[0].open("wb") as keys, paths[1].open("wb") as counts:
            for batch in batches:
                keys.write(np.from_dlpack(batch[0]).data)
                counts.write(np.from_dlpack(batch[1]).data)
        if not paths[0].stat().st_size:
            return EMPTY
        return Column(*(np.asarray(np.memmap(path, np.int64, "r")) for path in paths))
