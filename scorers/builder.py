"""Builds a table file from sources, or from other table files."""

import hashlib
import json
import logging
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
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

Progress = Callable[[float, int], None]  # the share done, and the tokens so far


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
    progress: Progress = lambda share, tokens: None,
    chunk_tokens: int = CHUNK_TOKENS,
) -> None:
    """Counts the sources into `out`, from where an interrupted build of them stopped."""
    described = [{**vars(source), "fetch": None} for source in sources]
    tokenizer = {**vars(encoding), "encode": None}
    del tokenizer["token_bytes"]  # the fingerprint stands for them
    job = json.dumps([described, tokenizer, "npy"])
    with _work_folder(out) as folder:
        journal = _Journal(folder, hashlib.sha256(job.encode()).hexdigest(), sources)
        tally = Tally(folder, encoding.vocab_size, journal.parts)
        for number, source in enumerate(sources):
            if number < journal.finished_sources:
                continue
            record, documents = journal.records[number], Documents(source, encoding.vocab_size)

            def report(number: int = number, documents: Documents = documents) -> None:
                budget = sources[number].max_tokens or float("inf")
                share = max(documents.share_read, journal.records[number]["tokens"] / budget)
                progress((number + share) / len(sources), journal.tokens)

            remaining = islice(documents, record["documents"], None)
            for ids, lengths in _chunks(remaining, source, encoding, record, report, chunk_tokens):
                tally.add(*count_chunk(ids, lengths, encoding.vocab_size))
                journal.save(tally.parts, finished_sources=number)
            journal.save(tally.parts, finished_sources=number + 1)
        if not journal.tokens:
            raise TableError(f"{', '.join(source.name for source in sources)} holds no text.")
        manifest = _manifest(encoding.name, journal.records)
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
    def total(key: str) -> int:
        return sum(record[key] for record in records if type(record.get(key)) is int)

    return {
        "tokenizer": model,
        "sources": records,
        "tokens": total("tokens"),
        "documents": total("documents"),
    }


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


class _Journal:
    """How much of each source the saved parts hold."""

    def __init__(self, folder: Path, job: str, sources: Sequence[Corpus]) -> None:
        self._path, self._job = folder / "journal.json", job
        try:
            saved = json.loads(self._path.read_bytes())
        except (FileNotFoundError, ValueError):
            saved = {}
        if saved.get("job") != job:
            self._path.unlink(missing_ok=True)  # its parts are about to be overwritten
            saved = {"parts": 0, "finished_sources": 0, "records": [*map(_new_record, sources)]}
        self.parts: int = saved["parts"]
        self.finished_sources: int = saved["finished_sources"]
        self.records: list[dict[str, Any]] = saved["records"]

    @property
    def tokens(self) -> int:
        return sum(record["tokens"] for record in self.records)

    def save(self, parts: int, finished_sources: int) -> None:
        state = {"job": self._job, "parts": parts, "finished_sources": finished_sources}
        with written_whole(self._path) as file:
            file.write(json.dumps({**state, "records": self.records}).encode())


def _new_record(source: Corpus) -> dict[str, Any]:
    rules = {key: value for key, value in vars(source).items() if key not in ("fetch", "stamp")}
    return {**rules, "files": [], "tokens": 0, "documents": 0}
