"""Where files that can be made again are kept."""

import os
from pathlib import Path


def cache_folder() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("UNMASK_CACHE") or caches / "unmask")
