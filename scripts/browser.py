"""Starts Chromium for the tests and the scripts that drive the page."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, sync_playwright

_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-gpu",  # with no GPU, emulating one costs more than drawing without
    "--no-first-run",
]


@contextmanager
def chromium() -> Iterator[Browser]:
    """The one that CHROMIUM names, the one on PATH, or Playwright's own."""
    names = "chromium", "google-chrome", "chromium-browser"
    path = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, names)), None)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_QUIET)
        try:
            yield browser
        finally:
            browser.close()
