"""Takes the README's picture: the page's first comparison, run on ModernBERT.

python scripts/make_picture.py
"""

from pathlib import Path

from browser import chromium

from unmask.engine.loading import load_engine
from unmask.models.files import MODERNBERT
from unmask.web.app import launch

PICTURE = Path(__file__).resolve().parent.parent / "docs/page.png"

if __name__ == "__main__":
    app = launch(load_engine(MODERNBERT, "auto", "cpu", "auto"))
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1320, "height": 1500})
        page.goto(app.local_url or "")
        page.get_by_role("tab", name="Compare").click()
        page.get_by_role("button", name="Guidance or none").click()
        page.wait_for_selector(".um[data-state=done]")
        page.locator(".um-canvas").last.locator(".overruled").last.click()
        page.wait_for_selector(".um-sides .um-won")
        top = page.locator(".um").bounding_box()
        bottom = page.locator(".um-sides figure").last.bounding_box()
        assert top
        assert bottom
        height = bottom["y"] + bottom["height"] - top["y"] + 20
        clip = {
            "x": top["x"] - 10,
            "y": top["y"] - 10,
            "width": top["width"] + 20,
            "height": height,
        }
        page.screenshot(path=PICTURE, clip=clip)  # type: ignore[arg-type]
