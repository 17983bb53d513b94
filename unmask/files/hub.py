"""Files on the Hugging Face Hub, and what to say when they cannot be had."""

import re
import time
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants, errors, utils

from unmask.errors import UnmaskError, first_line

_OFFLINE_SECONDS = 30  # for which one failure to connect stands for all
_offline_until: dict[str, float] = {}  # by endpoint


class NotSupplied(UnmaskError):
    """The Hub did not give a file."""


class AbsentFile(UnmaskError):
    """The repository has no such file: the Hub has said so, now or before."""


class Offline(NotSupplied):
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


def download(repo: str, filename: str, revision: str | None, repo_type: str = "model") -> Path:
    """Shows progress, and asks the network nothing about a pinned file that the cache knows."""
    failure = f"Cannot get {filename} from {repo}"
    try:
        known = huggingface_hub.try_to_load_from_cache(
            repo, filename, revision=revision, repo_type=repo_type
        )
        settled = known is not None and re.fullmatch(r"[0-9a-f]{40}", revision or "")
        if not settled and _connects(repo, filename, revision, repo_type):
            known = huggingface_hub.hf_hub_download(
                repo, filename, revision=revision, repo_type=repo_type
            )
    except Exception as error:  # the Hub client, its HTTP library and the disk each have their own
        raise (AbsentFile if _is_404(error) else NotSupplied)(
            f"{failure}: {cause_of(error)}."
        ) from error
    if known is None:
        raise Offline(f"{failure}: it is not cached, and the Hub cannot be reached.")
    if not isinstance(known, str):  # the cache's note of a 404
        raise AbsentFile(f"{failure}: there is no such file.")
    return Path(known)


def has(repo: str, filename: str, revision: str | None) -> bool:
    """False with no network."""
    if not _connects(repo, filename, revision, "model"):
        return False
    try:
        huggingface_hub.get_hf_file_metadata(
            huggingface_hub.hf_hub_url(repo, filename, revision=revision)
        )
    except errors.HfHubHTTPError as error:
        if not _is_404(error):
            raise NotSupplied(f"Cannot get {filename} from {repo}: {cause_of(error)}.") from error
        return False
    return True


def _connects(repo: str, filename: str, revision: str | None, repo_type: str) -> bool:
    """One try. With no network, a download would back off for 23 s before it gave up."""
    if time.monotonic() < _offline_until.get(constants.ENDPOINT, 0):
        return False
    url = huggingface_hub.hf_hub_url(repo, filename, revision=revision, repo_type=repo_type)
    try:
        huggingface_hub.get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    except errors.HfHubHTTPError:  # any answer shows that it is there
        return True
    except errors.OfflineModeIsEnabled:
        return False
    except Exception:
        _offline_until[constants.ENDPOINT] = time.monotonic() + _OFFLINE_SECONDS
        return False
    return True


def _status(error: Exception) -> int:
    """A failed download hides the Hub's answer behind an error of the cache's."""
    answered = error if hasattr(error, "response") else error.__cause__
    return getattr(getattr(answered, "response", None), "status_code", 0)


def _is_404(error: Exception) -> bool:
    """For the file itself. A mirror does not say what is missing, as the Hub does."""
    more = errors.RepositoryNotFoundError, errors.RevisionNotFoundError
    return _status(error) == 404 and not isinstance(error, more)


def cause_of(error: Exception) -> str:
    status = _status(error)
    if _is_404(error):
        return "there is no such file"
    if status == 429 or status >= 500:
        return f"the Hub answers with status {status}, so try again later"
    causes: dict[type[Exception], str] = {
        errors.LocalEntryNotFoundError: "it is not cached and the Hub did not supply it",
        errors.GatedRepoError: "the repository is gated, so accept its terms and set HF_TOKEN",
        errors.RepositoryNotFoundError: "there is no such folder or public repository",
        errors.RevisionNotFoundError: "there is no such revision",
    }
    known = (cause for kind, cause in causes.items() if isinstance(error, kind))
    return next(known, None) or getattr(error, "strerror", None) or first_line(error)
