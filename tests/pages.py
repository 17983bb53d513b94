"""What the tests of the page share."""

import json
from contextlib import ExitStack
from urllib.parse import urlencode

import pytest
from browser import chromium
from playwright.sync_api import Error, expect
from support import PROMPTS, unavailable, until

WAIT = 60_000  # milliseconds; the machine may be busy
expect.set_options(timeout=WAIT)
HOSTILE = "<script>window.hacked=1</script><img src=x onerror=window.hacked=1>"
SHORT = {"length": 16, "steps": 4, "seed": 1}
LONG = {"length": 200, "steps": 200, "early_stop": False}
LAPTOP, PHONE = {"width": 1366, "height": 768}, {"width": 390, "height": 740}

# Runs a test on both screens, with and without network delay.
everywhere = pytest.mark.parametrize(
    "where",
    [
        pytest.param({"screen": screen, "delay": delay}, id=f"{screen['width']}px-{delay}ms")
        for screen in (LAPTOP, PHONE)
        for delay in (0, 400)
    ],
)

# At every frame, notes each control that is not where it was first seen. Those after a text that
# grows are left out.
_WATCH_CONTROLS = """() => {
    const first = new Map();
    const controls = "#um-app main :is(button, select, input, textarea)";
    const leftOut = ".um-popover, .um-branching, #um-edit-foot, .um-details";
    window.moved = new Set();
    (function look() {
        for (const node of document.querySelectorAll(controls)) {
            const { x, y, width, height } = node.getBoundingClientRect();
            if (!width || node.closest(leftOut)) continue;
            const place = [x, y, width, height].map(Math.round).join();
            if (!first.has(node)) first.set(node, place);
            if (first.get(node) !== place) moved.add(node.id || node.textContent);
        }
        requestAnimationFrame(look);
    })();
}"""


@pytest.fixture(scope="module")
def context():
    """Shared, so that Gradio's scripts are fetched and compiled once."""
    with ExitStack() as stack:
        try:
            browser = stack.enter_context(chromium())
        except Error as error:
            unavailable(f"Chromium does not start: {str(error).splitlines()[0]}")
        shared = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
        shared.set_default_timeout(WAIT)
        yield shared


@pytest.fixture
def visit(context, served):
    """Opens a link. Afterwards there was no script error, injected script or outside request."""
    pages, faults = [], []

    def open_page(prompt=PROMPTS[1], url=None, delay=0, screen=LAPTOP, **settings):
        page = context.new_page()
        pages.append(page)
        page.set_viewport_size(screen)
        page.on("pageerror", lambda error: faults.append(error.stack))
        inside = "http://127.0.0.1:", "blob:", "data:"
        page.on("request", lambda asked: asked.url.startswith(inside) or faults.append(asked.url))
        query = urlencode({"prompt": prompt, "settings": json.dumps(SHORT | settings)})
        page.goto(url or f"{served}/?{query}")
        page.wait_for_selector("#um-app[data-ready]")
        if delay:
            session = context.new_cdp_session(page)
            session.send("Network.enable")
            unlimited = {"offline": False, "downloadThroughput": -1, "uploadThroughput": -1}
            session.send("Network.emulateNetworkConditions", unlimited | {"latency": delay})
        return page

    yield open_page
    hacked = [page.evaluate("window.hacked") for page in pages]
    for page in pages:
        page.close()
    assert not any(hacked)
    assert not faults, faults


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def click(page, name):
    button(page, name).click()


def spot(target):
    """Gives a function that clicks where the target is now, whatever is there by then."""
    expect(target).to_be_in_viewport()
    lines = target.evaluate("(node) => [...node.getClientRects()].map((one) => one.toJSON())")
    box = max(lines, key=lambda line: line["width"])  # a text may wrap
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    return lambda times=1: target.page.mouse.click(x, y, click_count=times)


def watch_controls(page):
    """Gives a function that lists the controls that have moved since."""
    page.evaluate(_WATCH_CONTROLS)
    return lambda: page.evaluate("[...window.moved]")


def reaches(page, state):
    """The page draws once a frame, so this first waits for one."""
    page.evaluate("new Promise(requestAnimationFrame)")
    expect(page.locator(".um")).to_have_attribute("data-state", state)


def press(page, name="Generate", state="done"):
    click(page, name)
    reaches(page, state)


def prompt(page):
    return page.get_by_label("Prompt", exact=True)


def say(page, text, state="done"):
    prompt(page).fill(text)
    press(page, state=state)


def tab(page, name):
    page.get_by_role("tab", name=name).click()
    page.evaluate("new Promise(requestAnimationFrame)")


def reload(page):
    page.reload()
    page.wait_for_selector("#um-app[data-ready]")


def setting(page, name):
    page.locator("#um-advanced").evaluate("(details) => { details.open = true; }")
    return page.locator(f"#um-setting-{name}")


def change(page, side=None, **values):
    """Sets controls, for the side of a comparison that is named: Both, Left or Right."""
    if side:
        page.get_by_role("radio", name=side).check()
    for name, value in values.items():
        box = setting(page, name)
        if isinstance(value, bool):
            box.set_checked(value)
        elif box.evaluate("(node) => node.tagName") == "SELECT":
            box.select_option(str(value))
        else:
            box.fill(str(value))


def details(page):
    page.get_by_text("Details", exact=True).click()


def figures(page):
    names, values = (page.locator(f".um-figures {tag}").all_text_contents() for tag in ("dt", "dd"))
    return dict(zip(names, values, strict=True))


def answers(page, count=1):
    shown = page.locator(".um-answers .um-text")
    expect(shown).to_have_count(count)
    return [text.strip() for text in shown.all_text_contents()]


def tokens(page, kind=""):
    return page.locator(f".um-canvas .um-token{kind}")


def seek(page, step):
    page.get_by_role("slider", name="Step", exact=True).fill(str(step))
    expect(page.locator(".um-counter")).to_contain_text(f"Step {step} of")


def share(page, name):
    """Chooses from the menu, and closes it."""
    click(page, "Share and save")
    click(page, name)
    page.keyboard.press("Escape")


def copied(page, name):
    page.evaluate("navigator.clipboard.writeText('')")
    (click if name.endswith(("answer", "text")) else share)(page, name)
    return until(lambda: page.evaluate("navigator.clipboard.readText()"))


def saved(page, name="Save trace"):
    with page.expect_download() as download:
        share(page, name)
    return download.value.path()


def ran(page):
    """The tab's runs, as a trace holds them."""
    return json.loads(saved(page).read_text())["runs"]


def upload(page, path):
    page.locator("#um-toast").evaluate("(toast) => { toast.hidden = true; }")
    with page.expect_file_chooser() as chooser:
        click(page, "Open a trace")
    chooser.value.set_files(path)
    page.wait_for_function("!document.querySelector('#um-file').value")
    page.evaluate("new Promise(requestAnimationFrame)")
