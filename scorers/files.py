"""Opening text as people save it, and writing files whole or not at all."""

import gzip
import io
import json
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

_SAMPLE = 1 << 20  # bytes


def as_text(raw: Any, name: str, newline: str | None = None) -> io.TextIOWrapper:
    """Unzips and decodes a binary file. Bytes that do not fit its encoding become lone
    surrogates, so that a reader can name their line.
    """
    stream = io.BufferedReader(raw, _SAMPLE)
    if stream.peek(2)[:2] == b"\x1f\x8b":
        stream = io.BufferedReader(gzip.GzipFile(fileobj=stream), _SAMPLE)
    sample = stream.peek(_SAMPLE)
    encoding: str = json.detect_encoding(sample)
    # charset-normalizer misreads some clean Unicode, such as "½ × ²", so it gets only the rest.
    no_utf_8 = sample.decode(errors="ignore").isascii() and not sample.isascii()
    if encoding == "utf-8" and (no_utf_8 or b"\0" in sample):
        import charset_normalizer

        others = ["utf_16_le", "utf_16_be"] if b"\0" in sample else ["cp1252"]
        if found := charset_normalizer.from_bytes(sample, cp_isolation=others).best():
            encoding = found.encoding
        if encoding == "cp1252":  # other one-byte encodings can look the same
            logging.getLogger("unmask").warning("%s is read as Windows-1252.", name)
    return io.TextIOWrapper(stream, encoding, "surrogateescape", newline)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Puts `path` in an error that names no file, as a full disk's does, or only a draft."""
    try:
        yield
    except OSError as error:
        if error.filename is None or f".{path.name}." in str(error.filename):
            error.filename = str(path)
        raise


@contextmanager
def written_whole(path: Path) -> Iterator[IO[bytes]]:
    with drafted(path) as draft, draft.open("wb") as file:
        yield file


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """Gives a path to write to, which takes the place of `path` once everything is on disk."""
    real = path.resolve()  # a link stays a link
    with naming(path):
        if path.exists() and not path.is_file():  # a device or a pipe must not be replaced
            yield path
            return
        with TemporaryDirectory(prefix=f".{path.name}.", dir=real.parent) as folder:
            yield (draft := Path(folder, real.name))
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            with suppress(FileNotFoundError):
                shutil.copymode(real, draft)
            draft.replace(real)
