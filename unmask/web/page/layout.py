"""The page inside Gradio, which only carries its messages.

A run must pass Gradio's queue, for that is what brings a visitor's quota to ZeroGPU.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gradio as gr
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from unmask.runs.exports import VIEWER, viewer_file
from unmask.web.api.endpoints import shared_queue
from unmask.web.page import content
from unmask.web.page.actions import Actions
from unmask.web.page.ledger import Ledger
from unmask.web.page.player import Player
from unmask.web.worker import Worker

_ASSETS = Path(__file__).parent / "assets"
STYLES = [VIEWER / "viewer.css", _ASSETS / "page.css"]
# The browser imports the scripts as they are. Their address changes with them, so none is stale.
_CHANGED = max(path.stat().st_mtime_ns for one in (VIEWER, _ASSETS) for path in one.glob("*.js"))
_SCRIPTS = f"modules/{_CHANGED:x}"
MODULES = [
    Mount(f"/{_SCRIPTS}/runs/viewer", StaticFiles(directory=VIEWER)),
    Mount(f"/{_SCRIPTS}/web/page/assets", StaticFiles(directory=_ASSETS)),
]
_PRIVATE: dict[str, Any] = {"api_visibility": "private", "show_progress": "hidden"}


def add_page(worker: Worker) -> None:
    """Adds the page to the `gr.Blocks` that is being built."""
    ledger = Ledger()
    actions, player = Actions(worker, ledger), Player(worker, ledger)

    def call(sent: Any) -> dict[str, Any]:
        return actions.call(sent)

    def play(sent: str) -> Iterator[Any]:
        yield from player.play(sent)

    told = content.configuration(worker.engine, worker.limits, worker.defaults.get("preset"))
    markup = (_ASSETS / "page.html").read_text(encoding="utf-8")
    page = gr.HTML(
        markup.replace("<!-- viewer -->", viewer_file("viewer.html")),
        js_on_load=(
            f"window.unmask = {{ config: {json.dumps(told)}, element, server, trigger }};"
            f"import(new URL('{_SCRIPTS}/web/page/assets/main.js', document.baseURI));"
        ),
        server_functions=[call],
        apply_default_css=False,
        elem_id="um-page",
    )
    # Gradio redraws a component whose value changes, so the feed is a second, unseen one.
    hand_over = "watch('value', () => window.unmask?.read?.(props.value ?? ''));"
    feed = gr.HTML("", html_template="<i></i>", js_on_load=hand_over, elem_id="um-feed")
    sent = gr.Textbox(visible=False)
    running = page.submit(
        play,
        sent,
        feed,
        js="() => window.unmask.request",
        trigger_mode="multiple",  # the default would ignore a click after Stop
        **_PRIVATE,
        **shared_queue(),
    )
    running.failure(None, js="() => { window.unmask.failed(); }", **_PRIVATE)
