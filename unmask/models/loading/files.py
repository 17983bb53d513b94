"""A model's files, in a folder or on the Hub. Each is fetched when it is first needed."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from unmask.errors import UnmaskError
from unmask.files import hub

LLADA = "GSAI-ML/LLaDA-8B-Instruct"
MODERNBERT = "answerdotai/ModernBERT-base"
SMALL_CHAT = "dllm-hub/Qwen3-0.6B-diffusion-mdlm-v0.1"

ADAPTER_CONFIG = "adapter_config.json"

_PINNED = {
    LLADA: "08b83a6feb34df1a6011b80c3c00c7563e963b07",
    SMALL_CHAT: "c8d24a3f4adaeef46881b450e1bf7d1005203bd7",
    MODERNBERT: "8949b909ec900327062f0ebf497f51aef5e6f0c8",
}


class ModelFiles:
    def __init__(self, name: str, noun: str = "model") -> None:
        self.name, self._noun = name, noun
        self.folder = Path(name).expanduser()
        self.revision: str | None = None
        self._repo: str | None = None
        self._unconfirmed: set[str] = set()  # files that the Hub could not be asked about
        if self.folder.is_file():
            raise UnmaskError(f"The {noun} {name} is a file; give the folder with its config.json.")
        if name and self.folder.is_dir():
            return
        if not hub.is_repo_id(name):
            raise UnmaskError(f"The {noun} {name!r} is neither a folder nor a Hub id.")
        self._repo, revision = hub.split_revision(name)
        try:
            config = _either_config(self._repo, revision or _PINNED.get(self._repo))
        except UnmaskError as error:
            if "/" in name:
                raise
            raise UnmaskError(f"There is no folder {name}. {error}") from error
        # The cache names a snapshot after its commit; every other file comes from the same one.
        self.folder, self.revision = config.parent, config.parent.name

    def path(self, filename: str, dry_run: bool = False) -> Path:
        if Path(filename).name != filename:
            raise UnmaskError(f"The model {self.name} names a file outside it: {filename!r}.")
        if self._repo:
            options = {"dry_run": dry_run, "local_files_only": bool(self._unconfirmed)}
            return hub.download(self._repo, filename, self.revision, **options)
        if not (self.folder / filename).is_file():
            raise hub.AbsentFile(f"The {self._noun} {self.name} has no {filename}.")
        return self.folder / filename

    def find(self, filename: str, dry_run: bool = False) -> Path | None:
        try:
            return self.path(filename, dry_run)
        except hub.AbsentFile:
            return None
        except hub.Offline:
            # Other tools cache a whole repository, and keep no note of the files that it lacks.
            if not any(self.folder.glob("*.safetensors")) and not any(self.folder.glob("*.bin")):
                raise
            self._unconfirmed.add(filename)
            return None

    def has_adapter(self) -> bool:
        return self.revision not in _PINNED.values() and bool(self.find(ADAPTER_CONFIG))

    def has_weights(self) -> bool:
        """Looks for them without fetching them."""
        names = "model.safetensors.index.json", "model.safetensors", "pytorch_model.bin"
        return any(self.find(name, dry_run=True) for name in names)

    @property
    def notices(self) -> list[str]:
        if not self._unconfirmed:
            return []
        return [
            f"With no network, {self.name} is loaded as it is cached. If it should have one of "
            f"{', '.join(sorted(self._unconfirmed))}, load it once online."
        ]

    def json(self, filename: str) -> dict[str, Any]:
        path = self.path(filename)
        try:
            content = json.loads(path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise UnmaskError(f"{path} is not valid JSON: {error}.") from error
        if not isinstance(content, dict):
            raise UnmaskError(f"{path} does not hold a JSON object.")
        return content

    def optional_json(self, filename: str) -> dict[str, Any]:
        return self.json(filename) if self.find(filename) else {}

    def shards(self) -> list[Path]:
        """Returns the safetensors files that hold the weights."""
        index_name = "model.safetensors.index.json"
        if not self.find(index_name):
            return [self.path("model.safetensors")]
        weight_map = self.json(index_name).get("weight_map")
        if not isinstance(weight_map, dict):
            raise UnmaskError(f"{self.folder / index_name} has no weight_map.")
        return [self.path(name) for name in sorted(set(map(str, weight_map.values())))]


def _either_config(repo: str, revision: str | None) -> Path:
    try:
        return hub.download(repo, "config.json", revision)
    except (hub.AbsentFile, hub.Offline) as error:
        with suppress(hub.AbsentFile, hub.Offline):
            offline = isinstance(error, hub.Offline)
            return hub.download(repo, ADAPTER_CONFIG, revision, local_files_only=offline)
        raise
