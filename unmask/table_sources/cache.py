"""Tables that are made once for a tokenizer, and then kept in the cache folder."""

import contextlib
import tempfile
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from scorers import TableError, table_format
from scorers.tables import Tables
from unmask.files.cache import cache_folder


def cached_tables(stem: str, write: Callable[[Path], None]) -> Tables:
    path = cache_folder() / f"{stem}.safetensors"
    with contextlib.suppress(OSError, TableError):  # absent or damaged
        return Tables(table_format.read(path))
    with contextlib.suppress(OSError, TableError):  # the cache is read-only or full
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            with contextlib.suppress(OSError, TableError):  # another process has just made it
                return Tables(table_format.read(path))
            write(path)
        return Tables(table_format.read(path))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        write(Path(folder, path.name))
        return Tables(table_format.read(Path(folder, path.name)))
