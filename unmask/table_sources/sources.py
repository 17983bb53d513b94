"""Turns the `scorer` argument into named tables that fit the model."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import huggingface_hub

from scorers import TableError, table_format, torch_format
from scorers.tables import Tables
from unmask.errors import UnmaskError, explained
from unmask.files import hub
from unmask.models.checkpoint import Checkpoint
from unmask.table_sources import pinned
from unmask.table_sources.starter import starter_tables

ScorerName = str | os.PathLike[str]
HUB_FILENAME = "ngrams.safetensors"


class ScorerError(UnmaskError):
    """Tables that the user named cannot be used."""


def listed(scorer: Any) -> list[Any]:
    return [*scorer] if isinstance(scorer, list | tuple) else [] if scorer is None else [scorer]


def load_tables(
    scorer: ScorerName | Sequence[ScorerName] | None, checkpoint: Checkpoint
) -> tuple[dict[str, Tables], list[str]]:
    """The tables by name, and notices of what is missing."""
    tables: dict[str, Tables] = {}
    notices: list[str] = []
    for name in listed(scorer):
        if not isinstance(name, str | os.PathLike) or name == "":
            raise ScorerError(f"scorer must be a path, a name or None, not {name!r:.60}.")
        try:
            found = (
                _automatic(checkpoint, notices) if name == "auto" else _fitting(name, checkpoint)
            )
        except UnmaskError as error:
            raise ScorerError(str(error)) from error
        for label, one in found.items():
            tables[f"{label}-{len(tables) + 1}" if label in tables else label] = one
    return tables, notices


def _automatic(checkpoint: Checkpoint, notices: list[str]) -> dict[str, Tables]:
    tables: dict[str, Tables] = {}

    def attempt(name: str) -> None:
        try:
            tables.update(_fitting(name, checkpoint))
        except UnmaskError as error:
            notices.append(f"The {name} tables are missing. {error}")

    if checkpoint.tokenizer.fingerprint == pinned.LLADA_FINGERPRINT:
        for name in pinned.PINNED:
            attempt(name)
    if not tables:
        attempt("starter")
    return tables


def _fitting(name: ScorerName, checkpoint: Checkpoint) -> dict[str, Tables]:
    fingerprint, size = checkpoint.tokenizer.fingerprint, checkpoint.shape.vocab_size
    if name == "starter":
        with explained():
            return {"starter": starter_tables(checkpoint)}
    if name in pinned.PINNED and fingerprint != pinned.LLADA_FINGERPRINT:
        raise UnmaskError(
            f"The {name} tables are for LLaDA's tokenizer, not that of {checkpoint.name}."
        )
    tables = open_tables(name)
    for one in tables.values():
        if one.counts.fingerprint != fingerprint:
            theirs = one.counts.manifest.get("tokenizer")
            advice = f"; they are for the model {theirs!s:.100}" if theirs else ""
            raise UnmaskError(
                f"The tables {name} were counted with another tokenizer than that of "
                f"{checkpoint.name}{advice}."
            )
        if one.counts.vocab_size <= max(checkpoint.tokenizer.tokens):
            raise UnmaskError(
                f"The tables {name} cover {one.counts.vocab_size:,} ids, and the tokenizer "
                f"needs {size:,}."
            )
    return tables


def open_tables(name: ScorerName) -> dict[str, Tables]:
    """Whatever tokenizer they are for."""
    path = Path(name).expanduser()
    with explained():
        if isinstance(name, str) and name in pinned.PINNED:
            return {name: read_tables(*(pin.fetch() for pin in pinned.PINNED[name]))}
        if path.is_dir():
            return _in_folder(path, path.resolve().name)
        if path.exists():
            twins = dict(torch_format.pair_up(path.parent)) if path.suffix == ".pt" else {}
            return {path.stem: read_tables(path, twins.get(path))}
        named_repo = isinstance(name, str) and name.count("/") == 1 and hub.is_repo_id(name)
        if not named_repo or path.suffix in (".pt", ".safetensors"):
            names = ", ".join(["starter", *pinned.PINNED])
            raise UnmaskError(
                f"The scorer {name} is not a file, a folder, repo@revision or one of {names}."
            )
        return _on_hub(*hub.split_revision(str(name)))


def _on_hub(repo: str, revision: str | None) -> dict[str, Tables]:
    label = repo.partition("/")[2]
    try:
        return {label: read_tables(hub.download(repo, HUB_FILENAME, revision))}
    except (hub.AbsentFile, hub.Offline) as absent:
        try:
            patterns = ["bigram*.pt", "trigram*.pt"]
            folder = huggingface_hub.snapshot_download(
                repo, revision=revision, allow_patterns=patterns
            )
        except Exception as error:
            raise absent from error
    return _in_folder(Path(str(folder)), label)


def _in_folder(folder: Path, label: str) -> dict[str, Tables]:
    if (folder / HUB_FILENAME).exists():
        return {label: read_tables(folder / HUB_FILENAME)}
    pairs = torch_format.pair_up(folder)
    if not pairs:
        raise UnmaskError(f"The scorer {folder} holds neither bigram*.pt nor {HUB_FILENAME}.")
    if len(pairs) == 1:
        return {label: read_tables(*pairs[0])}
    return {
        bigram.stem.removeprefix("bigram").strip("_-") or "original": read_tables(bigram, trigram)
        for bigram, trigram in pairs
    }


def read_tables(path: Path, trigram_path: Path | None = None) -> Tables:
    pickled = path.suffix == ".pt"
    counts = torch_format.read(path, trigram_path) if pickled else table_format.read(path)
    try:
        return Tables(counts)
    except TableError as error:
        names = " or ".join(map(str, filter(None, [path, trigram_path])))
        raise TableError(f"{names} is damaged: {error}.") from error


def push_tables(path: Path, repo: str, private: bool) -> str:
    """Returns repo@revision."""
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
