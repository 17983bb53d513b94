"""Raw n-gram counts, as every file format holds them."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from scorers import TableError

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

LARGEST_VOCABULARY = 2**21 - 1  # three ids fit in one int64 key
_CHUNK = 1 << 20


class Column(NamedTuple):
    keys: Ints  # strictly ascending
    counts: NDArray[Any]  # integers, or the float32 of a .pt file

    def at(self, places: Any) -> "Column":
        return Column(self.keys[places], self.counts[places])

    def chunks(self) -> Iterator["Column"]:
        """Yields pieces, so that whole-table arithmetic needs no table-sized temporaries."""
        for start in range(0, len(self.keys), _CHUNK):
            yield self.at(slice(start, start + _CHUNK))


EMPTY = Column(np.zeros(0, np.int64), np.zeros(0, np.uint32))


def run_starts(keys: Ints) -> Ints:
    return np.flatnonzero(np.append(len(keys) > 0, keys[1:] != keys[:-1]))


def summed(column: Column, divisor: int = 1) -> Column:
    """Sums the counts of equal sorted keys. Dividing by the vocabulary's size drops a token."""
    keys = column.keys // divisor
    firsts, before = run_starts(keys), np.append(0, column.counts.cumsum())
    return Column(keys[firsts], np.diff(before[firsts], append=before[-1]))


class Spool:
    """A column that grows on disk."""

    def __init__(self, stem: Path, largest_count: float) -> None:
        narrow = np.uint32 if largest_count < 2**32 else np.int64
        self._files = (stem.with_suffix(".keys"), np.int64), (stem.with_suffix(".counts"), narrow)
        for path, _ in self._files:
            path.write_bytes(b"")

    def add(self, column: Column) -> None:
        for (path, kind), array in zip(self._files, column, strict=True):
            with path.open("ab") as file:
                file.write(array.astype(kind).data)

    def column(self) -> Column:
        if not self._files[0][0].stat().st_size:
            return EMPTY
        return Column(*(np.asarray(np.memmap(path, kind, "r")) for path, kind in self._files))


@dataclass(frozen=True)
class TokenBytes:
    """What each id stands for, so that counts can be carried to another vocabulary."""

    joined: NDArray[np.uint8]  # every token's bytes, end to end
    lengths: NDArray[Any]  # [V]; 0 for a token that is not text
    ending_ids: tuple[int, ...]

    @classmethod
    def of(cls, spellings: Sequence[bytes], ending_ids: Sequence[int]) -> Self:
        joined = np.frombuffer(b"".join(spellings), np.uint8)
        return cls(joined, np.array([*map(len, spellings)], np.uint32), tuple(ending_ids))

    def spellings(self) -> list[bytes]:
        joined, ends = self.joined.tobytes(), self.lengths.cumsum().tolist()
        return [joined[start:end] for start, end in pairwise([0, *ends])]

    def fits(self, size: int) -> bool:
        whole = self.lengths.shape == (size,) and self.lengths.sum() == len(self.joined)
        return whole and all(type(i) is int and 0 <= i < size for i in self.ending_ids)


@dataclass(frozen=True)
class Smoothing:
    alpha: float = 10.0  # pseudo-counts that pull a token's successors toward the unigram
    beta: float = 0.1  # pseudo-count of every token
    trigram_alpha: float = 50.0  # pseudo-counts that pull a pair's successors toward the bigram


@dataclass(frozen=True)
class Counts:
    vocab_size: int  # V
    fingerprint: str  # of the tokenizer
    unigrams: NDArray[Any]  # [V]
    pairs: Column = EMPTY  # keyed a·V + b
    contexts: Column = EMPTY  # keyed a·V + b: all triples that start so, pruned ones included
    triples: Column = EMPTY  # keyed (a·V + b)·V + c
    least_triple_count: int = 2  # rarer triples were pruned
    smoothing: Smoothing = Smoothing()
    manifest: dict[str, Any] = field(default_factory=dict)
    token_bytes: TokenBytes | None = None  # version 1 and the .pt layout do not have them

    @property
    def tokens(self) -> int:
        return int(self.unigrams.sum(dtype=np.float64))

    @property
    def columns(self) -> dict[str, Column]:
        return {"pair": self.pairs, "context": self.contexts, "triple": self.triples}

    @property
    def sources(self) -> list[dict[str, Any]]:
        listed = self.manifest.get("sources")
        return [one for one in listed if isinstance(one, dict)] if isinstance(listed, list) else []

    def checksums(self) -> list[Any]:
        """Gives plain data that changes with any count or constant."""
        arrays = [self.unigrams, *(array for column in self.columns.values() for array in column)]
        sums = [zlib.crc32(np.ascontiguousarray(array).data) for array in arrays]
        return [self.fingerprint, vars(self.smoothing), self.least_triple_count, sums]

    def check(self) -> None:
        """Refuses damaged counts. Compiled code trusts the keys, so it gets none unchecked."""
        size = self.vocab_size
        if type(size) is not int or not 0 < size <= LARGEST_VOCABULARY:
            raise TableError(f"the vocabulary size must be 1 to {LARGEST_VOCABULARY:,}")
        if not isinstance(self.fingerprint, str):
            raise TableError("the tokenizer's fingerprint is missing")
        if type(self.least_triple_count) is not int or not isinstance(self.manifest, dict):
            raise TableError("the manifest or the least triple count is not usable")
        if not all(type(x) in (int, float) and 0 < x < 1e12 for x in vars(self.smoothing).values()):
            raise TableError("the smoothing constants must be positive numbers")
        if self.unigrams.shape != (size,) or not _are_counts(self.unigrams):
            raise TableError("the unigram counts are not one count for each id")
        if self.token_bytes and not self.token_bytes.fits(size):
            raise TableError("the recorded vocabulary does not have one token for each id")
        _check_column("pair", self.pairs, size**2)
        _check_column("context", self.contexts, size**2)
        _check_column("triple", self.triples, size**3)

    def check_contexts(self) -> None:
        """Refuses a triple with no context. Building the index does too, but carrying has none."""
        known = self.contexts.keys
        for keys, _ in self.triples.chunks():
            wanted = keys // self.vocab_size
            places = known.searchsorted(wanted := wanted[run_starts(wanted)])
            if places[-1] == len(known) or (known[places] != wanted).any():
                raise TableError("a triple has no context total")


def _are_counts(values: NDArray[Any]) -> bool:
    return values.dtype.kind in "iuf" and bool(values.min() >= 0 and float(values.max()) < 2**63)


def _check_column(name: str, column: Column, key_limit: int) -> None:
    keys, counts = column
    if keys.dtype != np.int64 or keys.ndim != 1 or keys.shape != counts.shape:
        raise TableError(f"the {name} keys are not int64 with one count each")
    if len(keys) >= 2**32:
        raise TableError(f"there are more than 2**32 {name} keys")
    previous = -1
    for chunk in column.chunks():
        if chunk.keys[0] <= previous or (chunk.keys[1:] <= chunk.keys[:-1]).any():
            raise TableError(f"the {name} keys are negative or not in ascending order")
        if not _are_counts(chunk.counts):
            raise TableError(f"a {name} count is negative or not a number")
        previous = chunk.keys[-1]
    if previous >= key_limit:
        raise TableError(f"a {name} key lies outside the vocabulary")
