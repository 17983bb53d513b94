"""Builds a table file from sources, or from other table files."""

import hashlib
import json
import logging
import math
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from scorers import TableError, table_format
from scorers.corpora import Corpus, CorpusDocument, Documents
from scorers.counts import Column, Counts, Ints, TokenBytes
from scorers.files import naming, written_whole
from scorers.tally import Tally, count_chunk

CHUNK_TOKENS = 4_000_000  # counted in memory at once; a killed build loses at most this much
_BATCH_SIZE = 1_000_000  # characters or ids that are tokenized together


@dataclass(frozen=True)
class Encoding:
    """What counting needs of a tokenizer."""

    encode: Callable[[Sequence[str]], list[list[int]]]
    vocab_size: int
    fingerprint: str
    eos_id: int | None
    name: str | None = None  # of the model
    token_bytes: TokenBytes | None = None


def build(
    sources: Sequence[Corpus],
    encoding: Encoding,
    out: Path,
    least_triple_count: int = 2,
    progress: Callable[[float, int], None] = lambda share, tokens: None,
    chunk_tokens: int = CHUNK_TOKENS,
) -> None:
    """Counts the sources into `out`, from where an interrupted build of them stopped."""
    described = [{**vars(source), "fetch": None} for source in sources]
    tokenizer = {**vars(encoding), "encode": None}
    del tokenizer["token_bytes"]  # the fingerprint stands for them
    job = hashlib.sha256(json.dumps([described, tokenizer, "npy"]).encode()).hexdigest()
    with _work_folder(out) as folder:
        journal = _journal(folder / "journal.json", job, sources)
        tally, records = Tally(folder, encoding.vocab_size, journal["parts"]), journal["records"]

        def report() -> None:
            within = max(documents.share_read, record["tokens"] / (source.max_tokens or math.inf))
            progress((number + within) / len(sources), sum(one["tokens"] for one in records))

        def save(finished_sources: int) -> None:
            journal.update(parts=tally.parts, finished_sources=finished_sources)
            with written_whole(folder / "journal.json") as file:
                file.write(json.dumps(journal).encode())

        for number, source in islice(enumerate(sources), journal["finished_sources"], None):
            record, documents = records[number], Documents(source, encoding.vocab_size)
            remaining = islice(documents, record["documents"], None)
            for ids, lengths in _chunks(remaining, source, encoding, record, report, chunk_tokens):
                tally.add(*count_chunk(ids, lengths, encoding.vocab_size))
                save(number)
            save(number + 1)
        if not (manifest := _manifest(encoding.name, records))["tokens"]:
            raise TableError(f"{', '.join(source.name for source in sources)} holds no text.")
        empty = Counts(encoding.vocab_size, encoding.fingerprint, np.zeros(0), manifest=manifest)
        _write(tally, replace(empty, token_bytes=encoding.token_bytes), least_triple_count, out)


def _chunks(
    documents: Iterator[CorpusDocument],
    source: Corpus,
    encoding: Encoding,
    record: dict[str, Any],
    report: Callable[[], None],
    chunk_tokens: int,
) -> Iterator[tuple[Ints, Ints]]:
    """Yields ids and document lengths. Each time, `record` covers just what has been yielded."""
    budget = source.max_tokens or 2**62
    parts: list[Ints] = []
    lengths: list[int] = []
    while record["tokens"] < budget:
        # Small batches near the budget's end, so that no file is fetched in vain.
        batch = _take(documents, min(_BATCH_SIZE, chunk_tokens, budget - record["tokens"]))
        if not batch:
            break
        texts = iter(encoding.encode([d.content for d in batch if isinstance(d.content, str)]))
        kept = []
        for document in batch:
            ids = next(texts) if isinstance(document.content, str) else document.content
            if document.complete and encoding.eos_id is not None:
                ids.append(encoding.eos_id)
            if record["tokens"] < budget:
                del ids[budget - record["tokens"] :]
                kept.append(ids)
                record["tokens"] += len(ids)
                record["documents"] += 1
                if record["files"][-1:] != [document.file]:
                    record["files"].append(document.file)
        lengths += map(len, kept)
        parts.append(np.fromiter(chain.from_iterable(kept), np.int64))
        report()
        if sum(map(len, parts)) >= chunk_tokens:
            yield np.concatenate(parts), np.array(lengths)
            parts, lengths = [], []
    if parts:
        yield np.concatenate(parts), np.array(lengths)


def _take(documents: Iterator[CorpusDocument], size: int) -> list[CorpusDocument]:
    batch = []
    while size > 0 and (document := next(documents, None)):
        batch.append(document)
        size -= len(document.content)
    return batch


def merge(parts: Sequence[tuple[str, Counts]], out: Path, least_triple_count: int = 2) -> None:
    """Adds up `parts`, which are checked counts, each with its file name."""
    first_name, first = parts[0]
    for name, part in parts:
        if part.least_triple_count > 1:
            raise TableError(
                f"{name} is pruned, so its triples cannot be summed; build each part with "
                "--min-trigram-count 1."
            )
        if (part.fingerprint, part.vocab_size) != (first.fingerprint, first.vocab_size):
            raise TableError(f"{name} was counted with another tokenizer than {first_name}.")
        if part.smoothing != first.smoothing:
            logging.getLogger("unmask").warning(
                "The smoothing constants of %s differ; those of %s are used.", name, first_name
            )
    with _work_folder(out) as folder:
        tally = Tally(folder / "merge", first.vocab_size)
        tally.folder.mkdir(exist_ok=True)
        for _, part in parts:
            tally.add(Column(np.arange(part.vocab_size), part.unigrams), part.pairs, part.triples)
        records = [record for _, part in parts for record in part.sources]
        manifest = _manifest(first.manifest.get("tokenizer"), records)
        tokens = next((part.token_bytes for _, part in parts if part.token_bytes), None)
        _write(
            tally, replace(first, manifest=manifest, token_bytes=tokens), least_triple_count, out
        )


def _manifest(model: str | None, records: list[dict[str, Any]]) -> dict[str, Any]:
    totals = {
        key: sum(record[key] for record in records if type(record.get(key)) is int)
        for key in ("tokens", "documents")
    }
    return {"tokenizer": model, "sources": records, **totals}


def _write(tally: Tally, about: Counts, least: int, out: Path) -> None:
    unigrams, pairs, contexts, triples = tally.totals(least)
    counts = replace(about, unigrams=unigrams, pairs=pairs, contexts=contexts, triples=triples)
    table_format.write(replace(counts, least_triple_count=least), out)


@contextmanager
def _work_folder(out: Path) -> Iterator[Path]:
    """Gives a locked folder. It outlives a failure if it holds counts, for the next run."""
    if out.is_dir():
        raise TableError(f"{out} is a folder; name the file to write.")
    folder = out.with_name(f"{out.name}.unmask-partial")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / "lock").acquire(blocking=False)
    except Timeout:
        raise TableError(f"Another process is building {out}.") from None
    finished = False
    try:
        with lock, naming(out):
            yield folder
        finished = True
    finally:
        if finished or not any(folder.glob("*.npy")):
            shutil.rmtree(folder, ignore_errors=True)


def _journal(path: Path, job: str, sources: Sequence[Corpus]) -> dict[str, Any]:
    """Reads how much of each source the saved parts hold, if they are this job's."""
    with suppress(FileNotFoundError, ValueError):
        if (saved := json.loads(path.read_bytes()))["job"] == job:
            return saved
    path.unlink(missing_ok=True)  # its parts are about to be overwritten
    rules = [{k: v for k, v in vars(one).items() if k not in ("fetch", "stamp")} for one in sources]
    records = [{**one, "files": [], "tokens": 0, "documents": 0} for one in rules]
    return {"job": job, "parts": 0, "finished_sources": 0, "records": records}
