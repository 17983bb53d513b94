"""The original Space's tables, for LLaDA's tokenizer."""

import hashlib
from pathlib import Path
from typing import NamedTuple

from unmask.errors import UnmaskError
from unmask.files import hub

LLADA_FINGERPRINT = "2d2bab73abe3bf56a7f5d4572eee57e7705387526c05f043b8412a86b6175022"


class Pin(NamedTuple):
    repo: str
    repo_type: str
    revision: str
    filename: str
    sha256: str | None

    def fetch(self) -> Path:
        path = hub.download(self.repo, self.filename, self.revision, repo_type=self.repo_type)
        if self.sha256:
            with path.open("rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() != self.sha256:
                    raise UnmaskError(
                        f"{path.resolve()} has the wrong SHA-256; delete it and retry."
                    )
        return path


_SPACE = "Ruurd/llada-8b-instruct", "space", "b31a17ae5d4b017ffad71798ea5f35949416e4d2"
_REPO = "Ruurd/llada-ngram-guidance-877m", "model", "5ad854a30691e137d78cac78a091f0834bd4ac8f"

PINNED = {  # a bigram file, and perhaps its trigram file
    "expanded": (
        Pin(
            *_REPO,
            "bigram_expanded.pt",
            "7abbc16b6d69092def60f33fdec69fa7e09da1f223934af64d13af583af845d5",
        ),
        Pin(
            *_REPO,
            "trigram_expanded.pt",
            "1e87970181b4d94084772e219913ece1082d5e28bec0d6710e719e1dde2d5178",
        ),
    ),
    "original": (Pin(*_SPACE, "bigram.pt", None),),
}
