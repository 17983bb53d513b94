"""What one update of a canvas of 1,024 tokens costs the browser, in CPU time.

python scripts/benchmarks/bench_canvas.py
"""

import json
import sys
from urllib.parse import urlencode

from measuring import ROOT

import unmask
from unmask.web.app import launch

SETTINGS = {"length": 1024, "steps": 64, "block_length": 1024, "choice": "independent"}
SETTINGS |= {"early_stop": False, "min_tokens": 1024}
_SCRUB = """async (steps) => {
    const slider = document.querySelector("[data-part=scrubber]");
    for (let step = 0; step < steps; step++) {
        slider.value = step;
        slider.dispatchEvent(new Event("input"));
        await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    }
}"""

if __name__ == "__main__":
    sys.path.append(str(ROOT / "scripts"))
    from browser import chromium

    app = launch(unmask.load(ROOT / "tests/reference/tiny-llada", None, "cpu")._engine)
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        page.set_default_timeout(300_000)
        page.goto(
            f"{app.local_url}?{urlencode({'prompt': 'Hi', 'settings': json.dumps(SETTINGS)})}"
        )
        page.click("#um-app[data-ready] #um-go")
        page.wait_for_selector(".um[data-state=done]", state="attached")
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})

        def seconds() -> dict[str, float]:
            return {
                m["name"]: m["value"] for m in session.send("Performance.getMetrics")["metrics"]
            }

        before = seconds()
        page.evaluate(_SCRUB, 64)
        after = seconds()
    app.close(verbose=False)
    for part in ("RecalcStyle", "Layout", "Script"):
        spent = after[f"{part}Duration"] - before[f"{part}Duration"]
        print(f"{part}: {1000 * spent / 64:.1f} ms per update")
