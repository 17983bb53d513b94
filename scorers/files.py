"""Opening text as people save it, and writing files whole or not at all."""

import glob
import gzip
import io
import json
import logging
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import psutil

_SAMPLE = 1 << 20  # bytes


def as_text(raw: io.BufferedReader) -> io.TextIOWrapper:
    """Undoes gzip, the encoding and any kind of line end.

    Bytes that do not fit the encoding become lone surrogates, so that a reader can name their line.
    """
    unpacked: Any = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
    stream = io.BufferedReader(unpacked, _SAMPLE)
    sample = stream.peek(_SAMPLE)
    encoding: str = json.detect_encoding(sample)
    # charset-normalizer misreads some clean Unicode, such as "½ × ²", so it gets only the rest.
    no_utf_8 = sample.decode(errors="ignore").isascii() and not sample.isascii()
    if encoding == "utf-8" and (no_utf_8 or b"\0" in sample):
        import charset_normalizer  # here, so that a bare CUDA image runs the benchmarks

        others = ["utf_16_le", "utf_16_be"] if b"\0" in sample else ["cp1252"]
        found = charset_normalizer.from_bytes(sample, cp_isolation=others).best()
        encoding = found.encoding if found else encoding
        if encoding == "cp1252":  # other one-byte encodings look the same
            logging.getLogger("unmask").warning(
                "%s is not UTF-8, so it is read as Windows-1252.", raw.name
            )
    return io.TextIOWrapper(stream, encoding, errors="surrogateescape")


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
    if path.exists() and not path.is_file():  # a device or a pipe, which must not be replaced
        with naming(path), path.open("wb") as file:
            yield file
        return
    with drafted(path) as draft, draft.open("wb") as file:
        yield file


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """An empty file beside `path`, which takes its place once everything is on disk."""
    real = path.resolve()  # a link stays a link
    draft = _draft_name(real)
    try:
        with naming(path, draft):
            draft.touch(exist_ok=False)
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            with suppress(FileNotFoundError):
                shutil.copymode(real, draft)
            draft.replace(real)
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def scratch_folder(path: Path) -> Iterator[Path]:
    """A folder beside `path`, and so on its disk, for the files that it is made from."""
    folder = _draft_name(path.resolve())
    try:
        with naming(path, folder):
            folder.mkdir(parents=True)
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _draft_name(real: Path) -> Path:
    """Also removes the drafts that a killed process left."""
    for left in real.parent.glob(f".{glob.escape(real.name)}.*.*.tmp"):
        owner = left.name.split(".")[-3]
        if owner.isdecimal() and not psutil.pid_exists(int(owner)):
            if left.is_dir():
                shutil.rmtree(left, ignore_errors=True)
            else:
                left.unlink(missing_ok=True)
    return real.with_name(f".{real.name}.{os.getpid()}.{secrets.token_hex(4)}.tmp")
