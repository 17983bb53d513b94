"""Turns the `scorer` argument into named tables that fit the model."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import huggingface_hub

from scorers import TableError, table_format, torch_format
from scorers.counts import Counts
from scorers.tables import Tables
from unmask.errors import UnmaskError, explained
from unmask.files import hub
from unmask.models.checkpoint import Checkpoint
from unmask.table_sources import pinned
from unmask.table_sources.carried import carried_tables, how_much_was_kept
from unmask.table_sources.starter import starter_tables

ScorerName = str | os.PathLike[str]
HUB_FILENAME = "ngrams.safetensors"


class ScorerError(UnmaskError):
    """Tables that the user named cannot be used."""


class TableFiles(NamedTuple):
    """One of our files, or a bigram.pt and perhaps its trigram.pt."""

    path: Path
    trigram_path: Path | None = None

    def counts(self) -> Counts:
        """Maps the counts from disk, unchecked."""
        is_torch = self.path.suffix == ".pt"
        return torch_format.read(*self) if is_torch else table_format.read(self.path)

    def checked_counts(self) -> Counts:
        counts = self.counts()
        with self._named_if_damaged():
            counts.check()
            counts.check_contexts()
        return counts

    def tables(self) -> Tables:
        counts = self.counts()
        with self._named_if_damaged():
            return Tables(counts)

    @contextmanager
    def _named_if_damaged(self) -> Iterator[None]:
        try:
            yield
        except TableError as error:
            names = " or ".join(map(str, filter(None, self)))
            raise TableError(f"{names} is damaged: {error}.") from error


def listed(scorer: Any) -> list[Any]:
    return [*scorer] if isinstance(scorer, list | tuple) else [] if scorer is None else [scorer]


def load_tables(
    scorer: ScorerName | Sequence[ScorerName] | None, checkpoint: Checkpoint
) -> tuple[dict[str, Tables], list[str]]:
    """Gives the tables by name, and notices of what is missing or was carried over."""
    tables: dict[str, Tables] = {}
    notices: list[str] = []
    for name in listed(scorer):
        if not isinstance(name, str | os.PathLike) or name == "":
            raise ScorerError(f"scorer must be a path, a name or None, not {name!r:.60}.")
        try:
            found = (
                _automatic(checkpoint, notices)
                if name == "auto"
                else _fitting(name, checkpoint, notices)
            )
        except UnmaskError as error:
            raise ScorerError(str(error)) from error
        for label, one in found.items():
            tables[f"{label}-{len(tables) + 1}" if label in tables else label] = one
    return tables, notices


def _automatic(checkpoint: Checkpoint, notices: list[str]) -> dict[str, Tables]:
    tables: dict[str, Tables] = {}
    is_llada = checkpoint.tokenizer.fingerprint == pinned.LLADA_FINGERPRINT
    for name in [*(pinned.PINNED if is_llada else ()), "starter"]:
        try:
            tables |= {} if tables and name == "starter" else _fitting(name, checkpoint, notices)
        except UnmaskError as error:
            notices.append(f"The {name} tables are missing. {error}")
    return tables


def _fitting(name: ScorerName, checkpoint: Checkpoint, notices: list[str]) -> dict[str, Tables]:
    with explained():
        if name == "starter":
            return {"starter": starter_tables(checkpoint)}
        found = find_tables(name).items()
        return {label: _fitted(label, files, checkpoint, notices) for label, files in found}


def _fitted(label: str, files: TableFiles, checkpoint: Checkpoint, notices: list[str]) -> Tables:
    fingerprint = files.counts().fingerprint
    if fingerprint != checkpoint.tokenizer.fingerprint:
        tables = carried_tables(label, files.checked_counts, checkpoint)
        notices.append(
            f"The tables {label} were carried over from another tokenizer: "
            f"{how_much_was_kept(tables.counts)}."
        )
        return tables
    tables = files.tables()
    if tables.counts.vocab_size <= max(checkpoint.tokenizer.tokens):
        raise UnmaskError(
            f"The tables {label} cover {tables.counts.vocab_size:,} ids, and the tokenizer "
            f"needs {checkpoint.dimensions.vocab_size:,}."
        )
    return tables


def find_tables(name: ScorerName) -> dict[str, TableFiles]:
    """Finds or downloads tables, by their labels, whatever tokenizer they are for."""
    path = Path(name).expanduser()
    with explained():
        if isinstance(name, str) and name in pinned.PINNED:
            return {name: TableFiles(*(pin.fetch() for pin in pinned.PINNED[name]))}
        if path.is_dir():
            return _in_folder(path, path.resolve().name)
        if path.exists():
            twins = dict(torch_format.pair_up(path.parent)) if path.suffix == ".pt" else {}
            return {path.stem: TableFiles(path, twins.get(path))}
        named_repo = isinstance(name, str) and name.count("/") == 1 and hub.is_repo_id(name)
        if not named_repo or path.suffix in (".pt", ".safetensors"):
            names = ", ".join(["starter", *pinned.PINNED])
            raise UnmaskError(
                f"The scorer {name} is not a file, a folder, repo@revision or one of {names}."
            )
        return _on_hub(*hub.split_revision(str(name)))


def _on_hub(repo: str, revision: str | None) -> dict[str, TableFiles]:
    label = repo.partition("/")[2]
    try:
        return {label: TableFiles(hub.download(repo, HUB_FILENAME, revision))}
    except (hub.AbsentFile, hub.Offline) as absent:
        try:
            patterns = ["bigram*.pt", "trigram*.pt"]
            folder = huggingface_hub.snapshot_download(
                repo, revision=revision, allow_patterns=patterns
            )
        except Exception as error:
            raise absent from error
    return _in_folder(Path(str(folder)), label)


def _in_folder(folder: Path, label: str) -> dict[str, TableFiles]:
    if (folder / HUB_FILENAME).exists():
        return {label: TableFiles(folder / HUB_FILENAME)}
    pairs = torch_format.pair_up(folder)
    if not pairs:
        raise UnmaskError(f"The scorer {folder} holds neither bigram*.pt nor {HUB_FILENAME}.")
    if len(pairs) == 1:
        return {label: TableFiles(*pairs[0])}
    return {
        bigram.stem.removeprefix("bigram").strip("_-") or "original": TableFiles(bigram, trigram)
        for bigram, trigram in pairs
    }


def read_tables(path: Path, trigram_path: Path | None = None) -> Tables:
    return TableFiles(path, trigram_path).tables()


def push_tables(path: Path, repo: str, private: bool) -> str:
    """Uploads a table file. Returns repo@revision."""
    if path.suffix == ".pt":
        raise UnmaskError(f"Convert {path} with `unmask scorer import` first.")
    read_tables(path)  # nothing damaged is published
    try:
        repo = huggingface_hub.create_repo(repo, private=private, exist_ok=True).repo_id
        commit = huggingface_hub.upload_file(
            path_or_fileobj=path,
            path_in_repo=HUB_FILENAME,
            repo_id=repo,
            commit_message="Upload n-gram tables",
        )
    except Exception as error:
        raise UnmaskError(
            f"Cannot upload to {repo}: {hub.cause_of(error)}; "
            "`hf auth login` needs a token that may write."
        ) from error
    return f"{repo}@{commit.oid}"
