"""Short digests, to tell whether something is still what it was."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

_SAMPLE_BYTES = 1 << 18


def digest(value: Any) -> str:
    """Hashes plain data. The order of a mapping's keys does not count."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def content_stamp(name: str, whole: bool = False) -> str:
    """Hashes a file, or the weights in a folder: every byte, or else 64 pieces of each file."""
    path, stamp = Path(name).expanduser(), hashlib.sha256()
    in_folder = (file for kind in ("safetensors", "pt", "bin") for file in path.glob(f"*.{kind}"))
    with suppress(OSError):  # not a path, or one that loading will explain
        for file in sorted(in_folder) if path.is_dir() else [path]:
            size = file.stat().st_size
            with file.open("rb") as opened:
                for start in range(0, size, max(_SAMPLE_BYTES, 0 if whole else size // 64)):
                    opened.seek(start)
                    stamp.update(opened.read(_SAMPLE_BYTES))
    return stamp.hexdigest()
