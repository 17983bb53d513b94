"""The viewer's files, and JavaScript modules joined into one script.

Gradio takes a page's script as one string, and a replay is one file. The modules share a scope
once they are joined, so their top-level names must differ.
"""

import re
from pathlib import Path

VIEWER = Path(__file__).parent / "viewer"
_IMPORT = re.compile(r'^import \{[^}]*\} from "([^"]+)";\n', re.MULTILINE)
_EXPORT = re.compile(r"^export ", re.MULTILINE)


def viewer_file(name: str) -> str:
    return (VIEWER / name).read_text(encoding="utf-8")


def bundled(entry: Path) -> str:
    """The module, after all that it imports."""
    joined: dict[Path, str] = {}

    def add(path: Path) -> None:
        if path not in joined:
            code = path.read_text(encoding="utf-8")
            for imported in _IMPORT.findall(code):
                add((path.parent / imported).resolve())
            joined[path] = _EXPORT.sub("", _IMPORT.sub("", code))

    add(entry)
    return "\n".join(joined.values())
