"""Frames that wait for a slow reader.

Each frame repeats the whole canvas, so a run's frames grow with the square of its length. One
compressed stream for each run stores little more than what has changed.
"""

import json
import zlib
from collections import defaultdict

from unmask.engine.serializing import Plain


class Packer:
    """Frames must be unpacked in the order in which they were packed, by any Packer."""

    def __init__(self) -> None:
        self._writers = defaultdict[int, "zlib._Compress"](zlib.compressobj)
        self._readers = defaultdict[int, "zlib._Decompress"](zlib.decompressobj)

    def pack(self, run: int, frame: Plain) -> bytes:
        writer = self._writers[run]
        written = json.dumps(frame, ensure_ascii=False, separators=(",", ":"))
        return writer.compress(written.encode(errors="surrogatepass")) + writer.flush(
            zlib.Z_SYNC_FLUSH
        )

    def unpack(self, run: int, packed: bytes) -> Plain:
        return json.loads(self._readers[run].decompress(packed))
