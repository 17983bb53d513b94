"""What the tests of the page share."""

import json
from contextlib import ExitStack
from urllib.parse import urlencode

import pytest
from browser import chromium
from playwright.sync_api import Error, expect
from support import PROMPTS, unavailable

expect.set_options(timeout=20_000)
HOSTILE = "<script>window.hacked=1</script><img src=x onerror=window.hacked=1>"
SHORT = {"length": 16, "steps": 4, "seed": 1}
LONG = {"length": 200, "steps": 200, "early_stop": False}


@pytest.fixture(scope="module")
def context():
    """Shared, so that Gradio's scripts are fetched and compiled once."""
    with ExitStack() as stack:
        try:
            browser = stack.enter_context(chromium())
        except Error as error:
            unavailable(f"Chromium does not start: {str(error).splitlines()[0]}")
        screen = {"width": 1366, "height": 768}
        yield browser.new_context(
            permissions=["clipboard-read", "clipboard-write"], viewport=screen
        )


@pytest.fixture
def visit(context, served):
    """Opens a link. Afterwards there was no script error, injected script or outside request."""
    pages, faults = [], []

    def open_page(prompt=PROMPTS[1], url=None, delay=0, **settings):
        page = context.new_page()
        pages.append(page)
        page.on("pageerror", lambda error: faults.append(str(error)))
        inside = "http://127.0.0.1:", "blob:", "data:"
        page.on("request", lambda asked: asked.url.startswith(inside) or faults.append(asked.url))
        query = urlencode({"prompt": prompt, "settings": json.dumps(SHORT | settings)})
        page.goto(url or f"{served}/?{query}")
        page.wait_for_selector("#um-app[data-ready]")
        slow = {
            "offline": False,
            "latency": delay,
            "downloadThroughput": -1,
            "uploadThroughput": -1,
        }
        session = context.new_cdp_session(page)
        session.send("Network.enable")
        session.send("Network.emulateNetworkConditions", slow)
        return page

    yield open_page
    for page in pages:
        assert page.evaluate("window.hacked") is None
        page.close()
    assert not faults


def click(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def reaches(page, state):
    expect(page.locator(".um")).to_have_attribute("data-state", state)


def press(page, name="Generate", state="done"):
    click(page, name)
    reaches(page, state)


def say(page, text, state="done"):
    page.get_by_label("Prompt", exact=True).fill(text)
    press(page, state=state)


def tab(page, name):
    page.get_by_role("tab", name=name).click()


def setting(page, name):
    page.locator("#um-advanced").evaluate("(details) => { details.open = true; }")
    return page.locator(f"#um-setting-{name}, #um-{name}")


def answers(page, count=1):
    shown = page.locator(".um-sides .um-text")
    expect(shown).to_have_count(count)
    return [text.strip() for text in shown.all_text_contents()]


def tokens(page, kind=""):
    return page.locator(f".um-canvas .um-token{kind}")


def seek(page, step):
    page.get_by_role("slider", name="Step", exact=True).fill(str(step))
    expect(page.locator(".um-counter")).to_contain_text(f"Step {step} of")


def copied(page, name):
    page.evaluate("navigator.clipboard.writeText('')")
    click(page, name)
    expect(page.get_by_role("button", name=name, exact=True)).to_contain_class("um-copied")
    return page.evaluate("navigator.clipboard.readText()")


def saved(page, name="Save trace"):
    with page.expect_download() as download:
        click(page, name)
    return download.value.path()


def ran(page):
    """The runs in view, as a trace holds them."""
    return json.loads(saved(page).read_text())["runs"]


def upload(page, path, state="done"):
    with page.expect_file_chooser() as chooser:
        click(page, "Open a trace")
    chooser.value.set_files(path)
    reaches(page, state)
