"""Our own table file: safetensors that can be mapped, described in docs/tables.md."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from scorers import TableError
from scorers.counts import Column, Counts, Smoothing, TokenBytes
from scorers.files import written_whole

FORMAT, VERSION = "unmask-ngrams", 2
_DTYPES: dict[str, np.dtype[Any]] = {
    "I64": np.dtype("<i8"),
    "U32": np.dtype("<u4"),
    "U8": np.dtype("u1"),
}
_CHUNK = 1 << 20


def write(counts: Counts, path: Path) -> None:
    """Writes the file in chunks. The library would need all in memory, and shuffle the header."""
    arrays = {"unigram_counts": counts.unigrams}
    for name, column in counts.columns.items():
        arrays |= {f"{name}_keys": column.keys, f"{name}_counts": column.counts}
    kinds = {
        name: "U32" if name.endswith("counts") and array.max(initial=0) < 2**32 else "I64"
        for name, array in arrays.items()
    }
    about = {
        "vocab_size": counts.vocab_size,
        "tokenizer_sha256": counts.fingerprint,
        "least_triple_count": counts.least_triple_count,
        "smoothing": vars(counts.smoothing),
        "manifest": counts.manifest,
    }
    if tokens := counts.token_bytes:
        arrays |= {"token_bytes": tokens.joined, "token_lengths": tokens.lengths}
        kinds |= {"token_bytes": "U8", "token_lengths": "U32"}
        about["ending_ids"] = tokens.ending_ids
    described = json.dumps(about, sort_keys=True, default=str)
    header: dict[str, Any] = {
        "__metadata__": {"format": FORMAT, "version": str(VERSION), "tables": described}
    }
    order, offset = sorted(arrays, key=lambda name: (kinds[name], name)), 0  # wide first: aligned
    for name in order:
        span = [offset, offset := offset + len(arrays[name]) * _DTYPES[kinds[name]].itemsize]
        header[name] = {"dtype": kinds[name], "shape": [len(arrays[name])], "data_offsets": span}
    encoded = json.dumps(header, separators=(",", ":")).encode()
    encoded += b" " * (-len(encoded) % 8)
    with written_whole(path) as file:
        file.write(len(encoded).to_bytes(8, "little") + encoded)
        for name in order:
            for start in range(0, len(arrays[name]), _CHUNK):
                chunk = arrays[name][start : start + _CHUNK]
                file.write(chunk.astype(_DTYPES[kinds[name]]).tobytes())


def read(path: Path) -> Counts:
    """Opens a table file. The arrays stay mapped from disk."""
    with path.open("rb") as file:
        try:
            with safe_open(path, "np") as checked:  # checks the header against the file's size
                metadata = checked.metadata() or {}
        except SafetensorError as error:
            raise TableError(f"{path} is damaged or not a table file: {error}.") from error
        header_size = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(header_size))
    if metadata.get("format") != FORMAT:
        raise TableError(f"{path} is a safetensors file, but not an n-gram table.")
    if metadata.get("version") not in ("1", str(VERSION)):
        version = metadata.get("version")
        raise TableError(f"{path} has format version {version!r:.20}; it needs a newer unmask.")
    data = np.asarray(np.memmap(path, mode="r"))[8 + header_size :]

    def array(name: str) -> NDArray[Any]:
        start, stop = header[name]["data_offsets"]
        return data[start:stop].view(_DTYPES[header[name]["dtype"]])

    def column(name: str) -> Column:
        return Column(array(f"{name}_keys"), array(f"{name}_counts"))

    try:
        about = json.loads(metadata["tables"])
        tokens = None
        if "token_bytes" in header:
            spelled = array("token_bytes"), array("token_lengths")
            tokens = TokenBytes(*spelled, tuple(about["ending_ids"]))
        return Counts(
            vocab_size=about["vocab_size"],
            fingerprint=about["tokenizer_sha256"],
            unigrams=array("unigram_counts"),
            pairs=column("pair"),
            contexts=column("context"),
            triples=column("triple"),
            least_triple_count=about["least_triple_count"],
            smoothing=Smoothing(**about["smoothing"]),
            manifest=about["manifest"],
            token_bytes=tokens,
        )
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise TableError(f"{path} is damaged: its header has no usable {error}.") from error
