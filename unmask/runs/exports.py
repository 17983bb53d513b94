"""Runs as a file: a trace, a replay in one HTML file, or an animation."""

import json
from base64 import b64encode
from collections.abc import Callable, Sequence
from pathlib import Path
from string import Template

from scorers.files import written_whole
from unmask.errors import UnmaskError
from unmask.runs import feed, traces
from unmask.runs.feed import Recorded

VIEWER = Path(__file__).parent / "viewer"


def viewer_file(name: str) -> str:
    return (VIEWER / name).read_text(encoding="utf-8")


def _as_data_url(module: str) -> str:
    """Embeds a module. It then has no folder, so it imports by the names in the import map."""
    code = viewer_file(module).replace('from "./', 'from "')
    return f"data:text/javascript;base64,{b64encode(code.encode()).decode()}"


def as_html(runs: Sequence[Recorded]) -> str:
    imports = {path.name: _as_data_url(path.name) for path in sorted(VIEWER.glob("*.js"))}
    return Template(viewer_file("replay.html")).substitute(
        style=viewer_file("viewer.css"),
        viewer=viewer_file("viewer.html"),
        import_map=json.dumps({"imports": imports}),
        feed=feed.whole(runs),
    )


def exported(runs: Sequence[Recorded], suffix: str) -> bytes:
    from unmask.runs import animation

    writers: dict[str, Callable[[Sequence[Recorded]], bytes]] = {
        ".json": lambda runs: traces.dumps(runs).encode(),
        ".html": lambda runs: as_html(runs).encode(),
        ".svg": animation.as_svg,
        ".gif": animation.as_gif,
    }
    if suffix not in writers:
        raise UnmaskError(f"A run is saved as {', '.join(writers)}, not as {suffix!r:.40}.")
    return writers[suffix](runs)


def save(runs: Sequence[Recorded], path: Path) -> None:
    content = exported(runs, path.suffix.lower())
    with written_whole(path) as file:
        file.write(content)
