"""Files on the Hugging Face Hub, and what to say when they cannot be had."""

from pathlib import Path

import huggingface_hub
from huggingface_hub import errors

from unmask.errors import UnmaskError, first_line


class AbsentFile(UnmaskError):
    """The repository has no such file, or it is neither cached nor reachable."""


def split_revision(name: str) -> tuple[str, str | None]:
    repo, _, revision = name.partition("@")
    return repo, revision or None


def is_repo_id(name: str) -> bool:
    try:
        huggingface_hub.utils.validate_repo_id(split_revision(name)[0])
    except ValueError:
        return False
    return True


def download(repo: str, filename: str, revision: str | None, repo_type: str = "model") -> Path:
    """Shows progress, and asks the network nothing when a pinned file is cached."""
    try:
        return Path(
            huggingface_hub.hf_hub_download(repo, filename, revision=revision, repo_type=repo_type)
        )
    except Exception as error:  # the Hub client, its HTTP library and the disk each have their own
        kind = AbsentFile if isinstance(error, errors.EntryNotFoundError) else UnmaskError
        raise kind(f"Cannot get {filename} from {repo}: {cause_of(error)}.") from error


def cause_of(error: Exception) -> str:
    causes: dict[type[Exception], str] = {
        errors.LocalEntryNotFoundError: "it is not cached and the Hub did not supply it",
        errors.GatedRepoError: "the repository is gated, so accept its terms and set HF_TOKEN",
        errors.RepositoryNotFoundError: "there is no such folder or public repository",
        errors.RevisionNotFoundError: "there is no such revision",
        errors.EntryNotFoundError: "there is no such file",
    }
    known = (cause for kind, cause in causes.items() if isinstance(error, kind))
    return next(known, None) or getattr(error, "strerror", None) or first_line(error)
