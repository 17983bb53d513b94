"""The page of a server with a key, in real Chromium."""

import json
from urllib.parse import urlencode

from pages import SHORT, answers, press
from support import PROMPTS, free_port


def test_a_link_opens_once_the_key_is_given(context, guided):
    app, page = guided.serve(free_port(), api_key="k", block=False), context.new_page()
    try:
        query = urlencode({"prompt": PROMPTS[1], "settings": json.dumps(SHORT)})
        page.goto(f"{app.local_url}?{query}")
        page.get_by_text("the API key as password").wait_for()
        page.get_by_label("username").fill("me")
        page.get_by_label("password").fill("k")
        page.get_by_role("button", name="Login").click()
        page.wait_for_selector("#um-app[data-ready]")
        press(page)
        assert answers(page) == [guided.generate(PROMPTS[1], **SHORT).text]
    finally:
        page.close()
        app.close()
