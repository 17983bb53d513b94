"""Opening text as people save it, and writing files whole or not at all."""

import codecs
import gzip
import io
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

_MARKS = (  # UTF-32's little-endian mark starts with UTF-16's, so it comes first
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def _encoding(head: bytes) -> str:
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    for encoding, zeros in (("utf-16-le", head[1::2]), ("utf-16-be", head[::2])):
        if zeros.count(0) > len(zeros) / 2:
            return encoding
    return "utf-8-sig"


def as_text(raw: io.BufferedReader) -> io.TextIOWrapper:
    """Undoes gzip, byte-order marks, UTF-16 and any kind of line end.

    Bytes that are not UTF-8 become lone surrogates, so that the reader can name their line.
    """
    stream: Any = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
    return io.TextIOWrapper(stream, _encoding(stream.peek(256)[:256]), errors="surrogateescape")


@contextmanager
def naming(path: Path, *stand_ins: Path) -> Iterator[None]:
    """A full disk's error names no file, and a draft's name would mean nothing to the user."""
    try:
        yield
    except OSError as error:
        if error.filename in (None, *map(str, stand_ins)):
            error.filename = str(path)
        raise


@contextmanager
def written_whole(path: Path) -> Iterator[IO[bytes]]:
    with drafted(path) as draft, draft.open("wb") as file:
        yield file


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """An empty file beside `path`, which takes its place once everything is on disk."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        draft.touch(exist_ok=False)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        if error.filename in (None, str(draft)):
            error.filename = str(path)
        raise
    finally:
        if draft.exists():
            draft.unlink()
