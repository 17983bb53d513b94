"""Files on the Hugging Face Hub, and what to say when they cannot be had."""

import re
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import errors, utils

from unmask.errors import UnmaskError, first_line

_CAUSES = {
    errors.GatedRepoError: "the repository is gated, so accept its terms and set HF_TOKEN",
    errors.RepositoryNotFoundError: "there is no such folder or public repository",
    errors.RevisionNotFoundError: "there is no such revision",
}
_ABSENT, _OFFLINE = "there is no such file", "it is not cached, and the Hub cannot be reached"


class AbsentFile(UnmaskError):
    """The repository has no such file: the Hub has said so, now or before."""


class Offline(UnmaskError):
    """The file is not cached, and there is no way to the Hub."""


def split_revision(name: str) -> tuple[str, str | None]:
    repo, _, revision = name.partition("@")
    return repo, revision or None


def is_repo_id(name: str) -> bool:
    try:
        utils.validate_repo_id(split_revision(name)[0])
    except ValueError:
        return False
    return True


def download(repo: str, filename: str, revision: str | None, **options: Any) -> Path:
    """Calls `hf_hub_download`, unless the cache knows that a commit lacks the file."""
    if re.fullmatch(r"[0-9a-f]{40}", revision or ""):
        known = huggingface_hub.try_to_load_from_cache(repo, filename, revision=revision)
        if not isinstance(known, str | None):
            raise AbsentFile(f"Cannot get {filename} from {repo}: {_ABSENT}.")
    try:
        found = huggingface_hub.hf_hub_download(repo, filename, revision=revision, **options)
    except Exception as error:  # the Hub client, its HTTP library and the disk each have their own
        kind = {_ABSENT: AbsentFile, _OFFLINE: Offline}.get(cause := cause_of(error), UnmaskError)
        raise kind(f"Cannot get {filename} from {repo}: {cause}.") from error
    return Path(getattr(found, "local_path", found))  # a dry run gives a record


def cause_of(error: Exception) -> str:
    if cause := next((cause for kind, cause in _CAUSES.items() if isinstance(error, kind)), None):
        return cause
    answered = error if hasattr(error, "response") else error.__cause__  # behind the cache's error
    if status := getattr(getattr(answered, "response", None), "status_code", 0):
        return _ABSENT if status == 404 else f"the Hub answers with status {status}"
    if isinstance(error, errors.LocalEntryNotFoundError | errors.DryRunError):
        return _OFFLINE
    return getattr(error, "strerror", None) or first_line(error)
