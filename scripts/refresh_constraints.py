"""Writes constraints.txt: the newest versions that pyproject.toml allows together.

Run `make constraints`, and then `.ci/run`, which installs and tests them.
"""

import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
# The extra gguf is pinned in pyproject.toml.
RESOLVE = "install", "--dry-run", "--ignore-installed", "--quiet", "--report", "-"
EVERYTHING = ".[test,harness,parquet,plots,quantize,ray]"

if __name__ == "__main__":
    command = [sys.executable, "-m", "pip", *RESOLVE, "--editable", EVERYTHING]
    report = json.loads(subprocess.check_output(command, cwd=ROOT))
    chosen = (one["metadata"] for one in report["install"] if not one["is_direct"])
    # Without a local label such as +cpu, a pin suits every build of that version.
    pins = sorted(f"{one['name'].lower()}=={one['version'].partition('+')[0]}\n" for one in chosen)
    header = "# Versions that were tested together. `make constraints` writes this file.\n"
    (ROOT / "constraints.txt").write_text(header + "".join(pins))
