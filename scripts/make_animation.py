"""Makes the README's animation. It drives the real page on ModernBERT, and takes screenshots.

python scripts/make_animation.py
"""

import io
from pathlib import Path

from browser import chromium
from PIL import Image
from playwright.sync_api import Page, expect

import unmask
from unmask.web.app import launch

OUT = Path(__file__).resolve().parent.parent / "docs/run.gif"
MODEL = "answerdotai/ModernBERT-base"
HEIGHT = 590  # pixels, from the tabs down
STYLE = """
#um-app[data-tab="compare"] #um-composer, .um-branching, .um-cut, #um-summary, .um-quiet {
  display: none !important;
}
.cm-content { min-height: 400px !important; }
"""


class Recording:
    def __init__(self, page: Page) -> None:
        self.page = page
        self.frames: list[Image.Image] = []
        self.seconds: list[float] = []

    def click(self, name: str) -> None:
        self.page.get_by_role("button", name=name, exact=True).click()

    def run(self, name: str) -> None:
        self.click(name)
        expect(self.page.locator("#um-stop")).to_be_disabled(timeout=600_000)

    def hold(self, seconds: float) -> None:
        """Adds what is on the screen now."""
        self.page.evaluate("new Promise(requestAnimationFrame)")
        box = self.page.locator("#um-columns > main").bounding_box()
        assert box
        box.update({"x": box["x"] - 8, "width": box["width"] + 16, "height": HEIGHT})
        image = Image.open(io.BytesIO(self.page.screenshot(clip=box))).convert("RGB")
        self.frames.append(image.quantize(255, dither=Image.Dither.NONE))
        self.seconds.append(seconds)

    def save(self, path: Path) -> None:
        first, *rest = self.frames
        lasting = [round(1000 * seconds) for seconds in self.seconds]
        first.save(path, save_all=True, append_images=rest, duration=lasting, loop=0)


def compare(recording: Recording) -> None:
    page = recording.page
    page.get_by_role("tab", name="Compare").click()
    page.get_by_role("button", name="Guidance or none").click()
    expect(page.locator(".um-verdict")).to_be_visible(timeout=600_000)
    page.add_style_tag(content=STYLE)
    slider = page.get_by_role("slider", name="Step", exact=True)
    last = int(slider.input_value())
    for step in range(last + 1):
        slider.fill(str(step))
        recording.hold(4.5 if step == last else 0.7)


def edit(recording: Recording) -> None:
    page = recording.page
    options = page.locator("#um-options button")
    page.get_by_role("tab", name="Edit").click()
    recording.hold(1.0)
    recording.run("Proofread")
    recording.hold(1.5)
    for _ in range(2):
        recording.click("Next")
        recording.hold(1.1)
        options.first.click()
    recording.hold(1.2)

    recording.run("Rewrite a phrase")
    for option in options.all()[:3]:
        option.focus()
        recording.hold(1.3)
    options.first.click()
    recording.hold(2.0)


if __name__ == "__main__":
    app = launch(unmask.load(MODEL, device="cpu")._engine)
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1240, "height": 768})
        page.set_default_timeout(120_000)
        page.goto(str(app.local_url))
        page.wait_for_selector("#um-app[data-ready]")
        recording = Recording(page)
        compare(recording)
        edit(recording)
        recording.save(OUT)
    app.close()
