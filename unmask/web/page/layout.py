"""The page's controls, and which action each one starts."""

import json
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr

from unmask.errors import UnmaskError
from unmask.settings.presets import PRESETS, SHORT_CANVAS
from unmask.settings.schema import parse_assignments
from unmask.text.messages import Messages, as_messages, with_system
from unmask.web.api.endpoints import SHARED_QUEUE
from unmask.web.page import actions, content
from unmask.web.page.actions import Job
from unmask.web.page.panel import QUIET, Panel
from unmask.web.worker import Worker

ASSETS = Path(__file__).parent / "assets"
_SCRIPTS = "run.js", "canvas.js", "charts.js", "viewer.js"
# Read at the click: a round trip to the server could lose the race with it.
_WITH_OPEN_TAB = """(_, ...values) =>
    [document.querySelector("#um-tabs [role=tab][aria-selected=true]").dataset.tabId, ...values]"""
_RUNNING: dict[str, Any] = {
    **SHARED_QUEUE,
    "api_visibility": "private",
    "show_progress": "hidden",
    "trigger_mode": "multiple",  # the default would ignore a click after Stop
}


def _asset(name: str) -> str:
    return (ASSETS / name).read_text(encoding="utf-8")


class Page:
    """Build it inside `gr.Blocks`."""

    def __init__(self, worker: Worker, blocks: gr.Blocks) -> None:
        self.worker, self.engine = worker, worker.engine
        # The chat stays in the browser, since the server keeps few sessions.
        self.history, self.view = gr.JSON([], visible=False), gr.Textbox("generate", visible=False)
        gr.HTML(content.header(self.engine), js_on_load=None)
        with gr.Row(elem_id="um-columns"):
            with gr.Column(scale=7, min_width=340):
                self._inputs()
                self._buttons()
                self._viewer()
            with gr.Column(scale=3, min_width=280):
                self._presets()
                self.panel = Panel(self.engine)
                self.upload = gr.UploadButton("Open a saved trace", size="md", elem_id="um-open")
        self._connect(blocks)

    def _inputs(self) -> None:
        chats, examples = self.engine.checkpoint.chats, content.examples(self.engine)
        self.comparisons = content.comparisons(self.engine)
        with gr.Tabs(elem_id="um-tabs") as self.tabs:
            with gr.Tab("Generate", id="generate"):
                pass
            with gr.Tab("Compare", id="compare"):
                with gr.Row(elem_classes="um-chips"):
                    self.compare_buttons = [
                        gr.Button(one.title, size="md") for one in self.comparisons
                    ]
                about = "name=value. A preset here replaces the panel."
                with gr.Row():
                    self.left = gr.Textbox(
                        self.comparisons[0].left, label="Left settings", info=about, min_width=260
                    )
                    self.right = gr.Textbox(
                        self.comparisons[0].right, label="Right settings", info=about, min_width=260
                    )
            with gr.Tab("Infill", id="infill"):
                holes = content.infill_examples(self.engine)
                about = "[MASK] is one token and [MASK*6] is six. The rest never changes."
                self.infill = gr.Textbox(holes[0], label="Text with holes", info=about, lines=2)
                self.infill_examples = _chips(holes)
        with gr.Column(elem_id="um-prompt"):
            about = "A new message goes on with the chat; the same one redoes its answer."
            self.prompt = gr.Textbox(
                examples[0], label="Prompt", info=about if chats else None, max_lines=8
            )
            self.examples = _chips(examples)
            with gr.Accordion("System prompt", open=False, visible=chats):
                self.system = gr.Textbox(label="System prompt", show_label=False, container=False)

    def _buttons(self) -> None:
        with gr.Row(elem_id="um-buttons"):
            self.go = gr.Button(
                "Generate", variant="primary", scale=2, min_width=110, elem_id="um-go"
            )
            self.stop = gr.Button("Stop", scale=1, min_width=70, elem_id="um-stop")
            chats = self.engine.checkpoint.chats
            self.clear = gr.Button("New chat", scale=1, min_width=100, visible=chats)
            self.seed = gr.Textbox(
                label="Seed",
                placeholder="random",
                max_lines=1,
                scale=1,
                min_width=150,
                elem_id="um-seed",
            )

    def _viewer(self) -> None:
        # Gradio redraws a component whose value changes, so the feed is a second, unseen one.
        script = "\n".join(map(_asset, _SCRIPTS))
        gr.HTML(
            _asset("viewer.html"), js_on_load=script, apply_default_css=False, elem_id="um-viewer"
        )
        self.feed = gr.HTML(
            "", html_template="<i></i>", js_on_load=_asset("feed.js"), elem_id="um-feed"
        )

    def _presets(self) -> None:
        default = self.engine.abilities.default_preset
        choices = [(PRESETS[name].title, name) for name in content.presets(self.engine)]
        self.preset = gr.Radio(
            choices, value=default, label="Preset", info=PRESETS[default].about, elem_id="um-preset"
        )

    def _connect(self, blocks: gr.Blocks) -> None:
        controls = [*self.panel.controls.values()]
        boxes = [self.prompt, self.system, self.infill, self.left, self.right]
        inputs = [self.view, self.history, self.preset, self.seed, *boxes, *controls]
        outputs = [self.feed, self.history]
        # One listener starts every run, so that one cancellation reaches them all.
        start = gr.HTML("", js_on_load=_asset("starter.js"), elem_id="um-starter")
        running = start.submit(self._run, inputs, outputs, js=_WITH_OPEN_TAB, **_RUNNING)
        start.stop(None, cancels=[running], **QUIET)

        def on(event: Any, script: str, inputs: Any = None, outputs: Any = None) -> None:
            event(None, inputs, outputs, js=script, **QUIET)

        def run_after(values: Any) -> str:
            return f"() => {{ window.unmask.run(); return {json.dumps(values)}; }}"

        for event in (
            self.go.click,
            self.prompt.submit,
            self.seed.submit,
            self.left.submit,
            self.right.submit,
        ):
            on(event, "() => { window.unmask.run(); }")
        on(self.stop.click, "() => { window.unmask.stop(); }")
        on(self.clear.click, "() => { window.unmask.clear(); return ''; }", None, self.prompt)
        self.clear.click(list, None, self.history, **QUIET)
        for button, one in zip(self.compare_buttons, self.comparisons, strict=True):
            on(button.click, run_after([one.left, one.right]), None, [self.left, self.right])
        for button in self.examples:
            fresh = button.click(
                partial(lambda text: (text, []), button.value),
                None,
                [self.prompt, self.history],
                **QUIET,
            )
            on(fresh.then, "() => { window.unmask.run(); }")
        for button in self.infill_examples:
            on(button.click, run_after(button.value), None, self.infill)

        self.preset.input(self._apply_preset, self.preset, [self.preset, *controls], **QUIET)
        self.upload.upload(actions.open_trace, self.upload, self.feed, **QUIET)
        linked = [self.tabs, self.prompt, self.system, self.infill]
        blocks.load(self._follow_link, None, [*linked, self.seed, *outputs, *controls], **QUIET)

    def _apply_preset(self, name: str | None) -> list[Any]:
        name = name or self.engine.abilities.default_preset
        shorten = self.engine.abilities.short_canvas and "length" not in PRESETS[name].values
        values = self.panel.values_for({"preset": name, **(SHORT_CANVAS if shorten else {})})
        return [gr.update(info=PRESETS[name].about), *values]

    def _follow_link(self, request: gr.Request) -> Any:
        query = dict(request.query_params)
        if not query.keys() & {"prompt", "settings", "infill"}:
            return gr.skip()
        view = "infill" if "infill" in query else "generate"
        updates: dict[Any, Any] = {self.tabs: gr.Tabs(selected=view)}
        boxes = {"prompt": self.prompt, "system": self.system, "infill": self.infill}
        updates |= {box: query[key] for key, box in boxes.items() if key in query}
        try:
            settings, updates[self.history] = actions.read_link(query)
            values = self.panel.values_for(settings)
        except UnmaskError as error:
            return updates | {self.feed: actions.refusal(error)}
        seed = settings.get("seed")
        updates[self.seed] = "" if seed is None else str(seed)
        return updates | dict(zip(self.panel.controls.values(), values, strict=True))

    def _run(
        self,
        view: str,
        history: Messages,
        preset: str,
        seed: str,
        prompt: str,
        system: str,
        infill: str,
        left: str,
        right: str,
        *shown: Any,
    ) -> Iterator[tuple[str, Any]]:
        chatting = view == "generate" and self.engine.checkpoint.chats
        try:
            turns = actions.next_turn(as_messages(history) if chatting and history else [], prompt)
            messages = with_system(system, turns)
            common = {"preset": preset} | parse_assignments(
                f"seed={seed}" if seed and seed.strip() else ""
            )

            def settings(assignments: str = "") -> dict[str, Any]:
                own = parse_assignments(assignments or "")
                return common | (own if "preset" in own else self.panel.settings(shown, own))

            jobs = [Job(messages, settings())]
            if view == "compare":
                jobs = [
                    Job(messages, settings(side), label=side) for side in (left or "", right or "")
                ]
            elif view == "infill":
                jobs = [Job(None, settings(), infill or "")]
        except UnmaskError as error:
            yield actions.refusal(error), gr.skip()
            return
        with closing(actions.play(self.worker, jobs)) as updates:
            for feed, answer in updates:
                said = {"role": "assistant", "content": answer}
                yield feed, [*turns, said] if chatting and answer is not None else gr.skip()


def _chips(texts: list[str]) -> list[gr.Button]:
    with gr.Row(elem_classes="um-chips"):
        return [gr.Button(text, size="sm") for text in texts]
