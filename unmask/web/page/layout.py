"""The page inside Gradio, which only carries its messages.

A run must pass Gradio's queue, for that is what brings a visitor's quota to ZeroGPU.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gradio as gr

from unmask.runs.bundling import VIEWER, bundled, viewer_file
from unmask.web.api.endpoints import shared_queue
from unmask.web.page import content
from unmask.web.page.actions import Actions
from unmask.web.page.ledger import Ledger
from unmask.web.page.playing import Player
from unmask.web.worker import Worker

_ASSETS = Path(__file__).parent / "assets"
STYLES = [VIEWER / "viewer.css", _ASSETS / "page.css"]
_PRIVATE: dict[str, Any] = {"api_visibility": "private", "show_progress": "hidden"}


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def add_page(worker: Worker) -> None:
    """Call it inside `gr.Blocks`."""
    ledger = Ledger()
    actions, player = Actions(worker, ledger), Player(worker, ledger)

    def call(sent: Any) -> dict[str, Any]:
        return actions.call(sent)

    def play(sent: str) -> Iterator[Any]:
        yield from player.play(sent)

    told = content.configuration(worker.engine, worker.limits, worker.defaults.get("preset"))
    page = gr.HTML(
        _asset("page.html").replace("<!-- viewer -->", viewer_file("viewer.html")),
        js_on_load=f"const CONFIG = {json.dumps(told)};\n{bundled(_ASSETS / 'main.js')}",
        server_functions=[call],
        apply_default_css=False,
        elem_id="um-page",
    )
    # Gradio redraws a component whose value changes, so the feed is a second, unseen one.
    feed = gr.HTML("", html_template="<i></i>", js_on_load=_asset("feed.js"), elem_id="um-feed")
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
