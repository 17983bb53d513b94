"""Reads the original Space's layout: `bigram*.pt` and `trigram*.pt`, saved by torch."""

import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from scorers import TableError
from scorers.counts import Column, Counts, Smoothing


def pair_up(folder: Path) -> list[tuple[Path, Path | None]]:
    """Pairs each bigram file with the trigram file that has its suffix, or is the only one."""
    bigrams, trigrams = sorted(folder.glob("bigram*.pt")), sorted(folder.glob("trigram*.pt"))
    if len(bigrams) == len(trigrams) == 1:
        return [(bigrams[0], trigrams[0])]
    twins = [path.with_name(path.name.replace("bi", "tri", 1)) for path in bigrams]
    return [(bi, tri if tri in trigrams else None) for bi, tri in zip(bigrams, twins, strict=True)]


class _File:
    def __init__(self, path: Path, versions: tuple[int, ...]) -> None:
        self.path = path
        try:
            mapped = zipfile.is_zipfile(path)
            self.data = torch.load(path, map_location="cpu", weights_only=True, mmap=mapped)
        except (FileNotFoundError, PermissionError):
            raise
        except Exception as error:  # a damaged pickle can fail in any way
            raise TableError(
                f"{path} is damaged, or holds more than tensors and plain values."
            ) from error
        if self.get("version", int) not in versions:
            raise TableError(f"{path} has version {self.data['version']}, which is not known.")
        self.vocab_size = self.get("vocab_size", int)
        self.metadata = self.get("metadata", dict)
        self.identity = self.vocab_size, *map(self.metadata.get, ("tokenizer_sha256", "tokens"))

    def get(self, key: str, *kinds: type) -> Any:
        if not isinstance(self.data, dict) or not isinstance(self.data.get(key), kinds):
            raise TableError(f"{self.path} is not an n-gram table: it has no usable '{key}'.")
        return self.data[key]

    def array(self, key: str) -> Any:
        try:
            return self.get(key, torch.Tensor).detach().numpy()
        except (TypeError, RuntimeError) as error:
            raise TableError(f"{self.path} holds '{key}' in an unusable type.") from error

    def column(self, stem: str) -> Column:
        return Column(self.array(f"{stem}_keys"), self.array(f"{stem}_counts"))


def read(bigram_path: Path, trigram_path: Path | None = None) -> Counts:
    """Opens the files. The tensors stay mapped from disk."""
    bigram = _File(bigram_path, versions=(1, 2))
    counts = Counts(
        vocab_size=bigram.vocab_size,
        fingerprint=bigram.metadata.get("tokenizer_sha256"),
        unigrams=bigram.array("unigram_counts"),
        pairs=bigram.column("pair"),
        smoothing=Smoothing(bigram.get("alpha", int, float), bigram.get("beta", int, float)),
        manifest=bigram.metadata,
    )
    if trigram_path is None:
        return counts
    trigram = _File(trigram_path, versions=(1,))
    if trigram.identity != bigram.identity:
        raise TableError(
            f"{trigram_path} was not counted with the tokenizer and corpus of {bigram_path}."
        )
    return replace(
        counts,
        contexts=trigram.column("prefix"),
        triples=trigram.column("triple"),
        least_triple_count=trigram.metadata.get("storage_min_count", 2),
        smoothing=replace(counts.smoothing, trigram_alpha=trigram.get("alpha", int, float)),
    )
