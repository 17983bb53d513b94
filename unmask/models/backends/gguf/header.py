"""A GGUF file's metadata, and a copy of the file under another architecture's name.

The `gguf` package's reader is not used: it is slow on a large vocabulary, since it makes arrays
for each token, and it trusts the counts in a damaged file.
"""

import mmap
import shutil
import struct
from pathlib import Path
from typing import Any

from scorers.files import written_whole
from unmask.errors import UnmaskError

ARCHITECTURE = "general.architecture"
ORIGINAL = "unmask.architecture"  # what a relabelled file really is

_SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9
_MOST_ITEMS = 2**22


class Header:
    def __init__(self, path: Path) -> None:
        self.path, self._at = path, 0
        self.values: dict[str, Any] = {}
        self._stored: dict[str, bytes] = {}  # each value as the file has it, after its type
        with path.open("rb") as file:
            if file.read(8) not in (b"GGUF\2\0\0\0", b"GGUF\3\0\0\0"):
                raise UnmaskError(f"{path} is not a GGUF file of version 2 or 3.")
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as self._bytes:
                try:
                    self._read()
                except (struct.error, KeyError, ValueError, OverflowError):
                    raise UnmaskError(f"{path} is damaged or cut short.") from None

    def get(self, key: str, kind: type, default: Any = None) -> Any:
        value = self.values.get(key, default)
        if key in self.values and not isinstance(value, kind):
            raise UnmaskError(f"{self.path} has no usable {key}.")
        return value

    def relabel(self, architecture: str, out: Path) -> None:
        """Copies the file under another architecture's name, with its tensors unchanged."""
        old = self.values[ARCHITECTURE]
        stored = {
            architecture + key.removeprefix(old) if key.startswith(f"{old}.") else key: value
            for key, value in self._stored.items()
        }
        stored[ORIGINAL] = stored[ARCHITECTURE]
        stored[ARCHITECTURE] = struct.pack("<I", _STRING) + _packed(architecture)
        header = b"GGUF" + struct.pack("<IQQ", 3, self._tensors, len(stored))
        header += b"".join(_packed(key) + value for key, value in stored.items()) + self._listing
        alignment = self.get("general.alignment", int, 32)
        with self.path.open("rb") as source, written_whole(out) as copy:
            copy.write(header + bytes(-len(header) % alignment))
            source.seek(self._at + -self._at % alignment)
            shutil.copyfileobj(source, copy, 1 << 24)

    def _read(self) -> None:
        _, self._tensors, count = self._take("QQQ")
        for _ in _bounded(count):
            key, start = self._value(_STRING), self._at
            self.values[key] = self._value(*self._take("I"))
            self._stored[key] = self._bytes[start : self._at]
        start = self._at
        for _ in _bounded(self._tensors):  # a name, dimensions, a type and an offset
            self._value(_STRING)
            self._take(f"{len(_bounded(*self._take('I')))}QIQ")
        self._listing = self._bytes[start : self._at]

    def _value(self, kind: int) -> Any:
        if kind == _STRING:
            (size,) = self._take("Q")
            return self._take(f"{size}s")[0].decode(errors="surrogateescape")
        if kind != _ARRAY:
            return self._take(_SCALARS[kind])[0]
        kind, count = self._take("IQ")
        if kind == _STRING:
            return [self._value(_STRING) for _ in _bounded(count)]
        return [*self._take(f"{len(_bounded(count))}{_SCALARS[kind]}")]

    def _take(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from(f"<{layout}", self._bytes, self._at)
        self._at += struct.calcsize(f"<{layout}")
        return values


def _bounded(count: int) -> range:
    if count > _MOST_ITEMS:
        raise ValueError(count)
    return range(count)


def _packed(text: str) -> bytes:
    encoded = text.encode(errors="surrogateescape")
    return struct.pack("<Q", len(encoded)) + encoded
