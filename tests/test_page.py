"""The page, in real Chromium."""

import json
import re
import shlex
import time
from contextlib import ExitStack
from urllib.parse import urlencode

import pytest
from browser import chromium
from playwright.sync_api import Error, expect
from support import EOS, LLADA, PROMPTS, ROOT, unavailable, until

expect.set_options(timeout=20_000)
HOSTILE = "<script>window.hacked=1</script><img src=x onerror=window.hacked=1>"
SHORT = {"length": 16, "steps": 4, "seed": 1}


@pytest.fixture(scope="module")
def browser():
    with ExitStack() as stack:
        try:
            started = stack.enter_context(chromium())
        except Error as error:
            unavailable(f"Chromium does not start: {str(error).splitlines()[0]}")
        yield started


@pytest.fixture(scope="module")
def context(browser):
    """Shared, so that Gradio's scripts are fetched and compiled once."""
    return browser.new_context(permissions=["clipboard-read", "clipboard-write"])


@pytest.fixture
def visit(context, served):
    """Opens a link. Afterwards there was no console error, injected script or outside request."""
    pages, faults = [], []

    def open_page(prompt=PROMPTS[1], url=None, **settings):
        page = context.new_page()
        pages.append(page)
        page.on("console", lambda said: said.type == "error" and faults.append(said.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        inside = served, "blob:", "data:"
        page.on("request", lambda asked: asked.url.startswith(inside) or faults.append(asked.url))
        query = urlencode({"prompt": prompt, "settings": json.dumps(SHORT | settings)})
        page.goto(url or f"{served}/?{query}")
        expect(page.get_by_label("Seed")).not_to_have_value("")
        return page

    yield open_page
    for page in pages:
        assert page.evaluate("window.hacked") is None
        page.close()
    assert not faults


def press(page, name="Generate", state="done"):
    page.get_by_role("button", name=name, exact=True).click()
    expect(page.locator(".um")).to_have_attribute("data-state", state)


def answers(page, count=1):
    shown = page.locator(".um-sides .um-text")
    expect(shown).to_have_count(count)
    return [text.strip() for text in shown.all_text_contents()]


def tokens(page, kind=""):
    return page.locator(f".um-canvas .um-token{kind}")


def seek(page, step):
    page.get_by_role("slider", name="Step").fill(str(step))
    expect(page.locator(".um-counter")).to_contain_text(f"Step {step} of")


def copied(page, name):
    page.get_by_role("button", name=name).click()
    expect(page.locator(".um-copied", has_text=name)).to_be_visible()
    return page.evaluate("navigator.clipboard.readText()")


def test_generate_replay_and_explain_a_token(visit, guided, forwards):
    frames = [*guided.stream(PROMPTS[1], **SHORT)]
    page, result = visit(), frames[-1].result
    expect(page.locator(".um-loaded")).to_contain_text(f"{LLADA} on cpu")
    press(page)
    assert answers(page) == [result.text] == [copied(page, "Copy answer")]
    figures = page.locator(".um-figures dd").all_text_contents()
    assert (figures[0], figures[4]) == (str(result.forwards), "1")

    paid = len(forwards.seen)
    seek(page, 1)
    expect(tokens(page, ".mask")).to_have_count(frames[0].pieces.count(None))
    expect(tokens(page, ".fresh")).to_have_count(len(frames[0].committed))
    overruled = next(one for one in frames[0].predictions if one.overruled)
    tokens(page).first.focus()
    for _ in range(overruled.position):
        page.keyboard.press("ArrowRight")
    inspector = page.locator(".um-sides .um-inspector")
    expect(inspector).to_contain_text("Guidance overruled")
    expect(inspector.locator("tr")).to_have_count(1 + len(overruled.candidates))
    won = next(one for one in overruled.candidates if one.token_id == overruled.token_id)
    expect(inspector.locator(".um-won")).to_contain_text(f"{abs(won.ngram_term):.2f}")

    by_step = tokens(page, ".fresh").last.get_attribute("style")
    page.get_by_label("Colour by").select_option("confidence")
    expect(page.locator(".um-scale")).to_contain_text("unsure")
    assert tokens(page, ".fresh").last.get_attribute("style") != by_step
    page.get_by_role("button", name="Play").click()
    expect(page.get_by_role("button", name="Pause")).to_be_visible()
    expect(page.locator(".um-counter")).to_have_text(f"Step {len(frames)} of {len(frames)}")
    assert len(forwards.seen) == paid


def test_a_chat_goes_on_with_its_system_prompt(visit, guided):
    page = visit()
    page.get_by_role("button", name="System prompt").click()
    page.get_by_label("System prompt").fill("Be kind.")
    press(page)
    said = ["Be kind.", PROMPTS[1], *answers(page), PROMPTS[2]]
    prompt = page.locator("#um-prompt textarea").first
    prompt.fill(PROMPTS[2])
    prompt.press("Enter")
    expect(page.locator(".um-turn")).to_have_text(said)
    expect(page.locator(".um")).to_have_attribute("data-state", "done")
    roles = "system", "user", "assistant", "user"
    chat = [{"role": role, "content": text} for role, text in zip(roles, said, strict=True)]
    assert answers(page) == [guided.generate(chat, **SHORT).text.strip()]
    press(page, "New chat", state="empty")
    prompt.fill(PROMPTS[0])
    press(page)
    expect(page.locator(".um-turn")).to_have_text(["Be kind.", PROMPTS[0]])


def test_presets_grey_what_has_no_effect_and_a_bad_value_is_named(visit):
    page = visit()
    page.get_by_role("button", name="Commitment").click()
    threshold = page.locator("#setting-threshold").get_by_role("textbox")
    expect(threshold).to_be_disabled()
    page.get_by_label("Fast", exact=True).check()
    expect(threshold).to_be_enabled()
    expect(page.get_by_label("dual", exact=True)).to_be_checked()
    threshold.fill("2")
    press(page, state="error")
    expect(page.get_by_role("alert")).to_contain_text("threshold must be less than or equal to 1")
    threshold.fill("1")
    press(page)
    expect(tokens(page, ".forced").first).to_be_visible()
    expect(page.locator(".um-sides figcaption")).to_contain_text("threshold 1.00")


def test_the_canvas_is_live_and_stop_ends_the_forwards(visit, forwards, guided):
    page, forwards.pause = visit(length=200, steps=200, early_stop=False), 0.1
    press(page, state="running")
    until(lambda: 0 < tokens(page, ".mask").count() <= 197)
    press(page, "Stop", state="stopped")
    time.sleep(1)
    paid = len(forwards.seen)
    time.sleep(0.7)
    assert len(forwards.seen) == paid < 100
    page.locator("#setting-length").get_by_role("textbox").fill("4")
    press(page)
    expect(tokens(page)).to_have_count(4)
    assert len(forwards.seen) == paid + 4


def test_two_visitors_at_once(visit, forwards, guided):
    settings = SHORT | {"steps": 16, "early_stop": False}
    expected = [[guided.generate(prompt, **settings).text] for prompt in PROMPTS[1:3]]
    pages, forwards.pause = [visit(prompt, **settings) for prompt in PROMPTS[1:3]], 0.1
    for page in pages:
        press(page, state="running")
    for page in pages:
        expect(page.locator(".um")).to_have_attribute("data-state", "done")
    assert [*map(answers, pages)] == expected


def test_compare_in_one_click(visit, guided):
    page = visit()
    page.get_by_role("tab", name="Compare").click()
    press(page, "Irreversible or remasking")
    expect(tokens(page, ".reopened").first).to_be_attached()
    press(page, "Fixed schedule or APD")
    expect(page.locator(".um-sides figcaption").last).to_contain_text("threshold 0.")
    press(page, "Guidance or none")
    expect(page.locator(".um-sides h3").last).to_contain_text("choice=viterbi")

    sides = {"Left": "independent", "Right": "viterbi"}
    for side, choice in sides.items():
        page.get_by_label(f"{side} settings").fill(f"steps=1 choice={choice}")
    press(page)
    results = [guided.generate(PROMPTS[1], length=16, steps=1, choice=c) for c in sides.values()]
    assert answers(page, 2) == [result.text for result in results]
    expect(tokens(page, ".differs").first).to_be_visible()
    expect(page.locator(".um-figures tr", has_text="Seed").locator("td")).to_have_text(["1", "1"])
    seek(page, 0)
    expect(tokens(page, ".mask")).to_have_count(32)


def test_infill_keeps_the_given_text(visit):
    page = visit()
    page.get_by_role("tab", name="Infill").click()
    expect(page.locator("#um-prompt")).to_be_hidden()
    page.get_by_label("Text with holes").fill(f"[MASK] old [MASK*2] 蜜\n\t{HOSTILE}")
    press(page)
    assert re.fullmatch(rf".+ old .+ 蜜\n\t{re.escape(HOSTILE)}", answers(page)[0], re.DOTALL)
    seek(page, 0)
    expect(tokens(page, ".mask")).to_have_count(3)
    assert "".join(tokens(page, ".given").all_text_contents()) == f" old 蜜\n\t{HOSTILE}"


def test_an_answer_is_markdown_and_tags_stay_text(visit, guided, forwards):
    text = f"**Bold** 🐝 {HOSTILE} ![x](/y)\n```\n  a\n```"
    forwards.script = guided._engine.checkpoint.tokenizer.encode(text)
    page = visit(HOSTILE, length=len(forwards.script))
    press(page)
    expect(page.locator(".um-turn")).to_have_text(HOSTILE)
    expect(page.locator(".um-text strong")).to_have_text("Bold")
    assert page.locator(".um-text pre").text_content() == "  a\n"
    assert HOSTILE in answers(page)[0]
    assert page.locator(".um-canvas").text_content() == text
    assert not page.locator(".um img").count()

    forwards.script = [EOS] * len(forwards.script)
    press(page)
    expect(page.locator(".um-sides .um-advice")).to_contain_text("empty. Try more steps")


def test_a_run_is_copied_as_python_as_a_command_and_as_a_link(visit, cli, capfd):
    page = visit("-It's $HOME; `a` & b", choice="sample", temperature=2, repetition="risk")
    press(page)
    answer = copied(page, "Copy answer")
    assert cli(*shlex.split(copied(page, "Copy as command"))[1:]).out == answer + "\n"
    exec(copied(page, "Copy as Python"), {})
    assert capfd.readouterr().out == answer + "\n"
    linked = visit(url=copied(page, "Copy link"))
    press(linked)
    assert answers(linked) == answers(page)


def test_a_link_from_the_first_release_gives_the_same_text(visit, served):
    shared = json.loads((ROOT / "tests/formats/v1/expected.json").read_text())["shared"]
    page = visit(url=f"{served}/{shared['link']}")
    press(page)
    assert copied(page, "Copy answer") == shared["text"]


def test_a_trace_is_saved_and_opened_and_a_hostile_one_stays_text(visit, cli, tmp_path):
    page, path = visit(), tmp_path / "trace.json"

    def upload(content):
        path.write_text(content)
        with page.expect_file_chooser() as chooser:
            page.get_by_role("button", name="Open a saved trace").click()
        chooser.value.set_files(path)

    press(page)
    with page.expect_download() as download:
        page.get_by_role("button", name="Save trace").click()
    saved, (answer,) = download.value.path().read_text(), answers(page)
    assert cli("replay", download.value.path()).out == answer + "\n"

    trace = json.loads((ROOT / "tests/formats/trace-v1.json").read_text())
    (run,) = trace["runs"]
    run["label"] = run["model"] = run["result"]["text"] = run["result"]["reasoning"] = HOSTILE
    run["steps"][0]["changed"][0][1] = run["steps"][0]["predictions"][0]["candidates"][0][1] = (
        HOSTILE
    )
    upload(json.dumps(trace))
    expect(page.locator(".um-sides h3")).to_have_text(HOSTILE)
    tokens(page).first.click()
    assert answers(page) == [HOSTILE]
    upload(saved[:-20])
    expect(page.get_by_role("alert")).to_contain_text("trace.json is not valid JSON")
    upload(saved)
    expect(page.locator(".um-sides .um-text")).to_have_text(answer)


def test_a_phone_needs_no_sideways_scrolling_and_keeps_stop_in_view(visit):
    page = visit(length=64, early_stop=False)
    page.set_viewport_size({"width": 390, "height": 700})
    press(page)
    tokens(page).first.click()
    page.get_by_role("button", name="Save trace").scroll_into_view_if_needed()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    expect(page.get_by_role("button", name="Stop", exact=True)).to_be_in_viewport()
    expect(page.get_by_label("Seed")).to_be_in_viewport()


def test_a_phone_is_scrolled_to_the_run_and_to_an_error(visit):
    page = visit()
    page.set_viewport_size({"width": 390, "height": 700})
    press(page)
    expect(tokens(page).first).to_be_in_viewport()
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Open a saved trace").click()
    chooser.value.set_files(ROOT / "LICENSE")
    expect(page.get_by_role("alert")).to_contain_text("not valid JSON")
    expect(page.get_by_role("alert")).to_be_in_viewport()


def test_the_feed_only_grows_and_not_with_the_square_of_the_steps(guided):
    from unmask.web.page.actions import Job, play
    from unmask.web.worker import Worker

    def size(n):
        job = Job(
            [{"role": "user", "content": "Hi"}], {"length": n, "steps": n, "early_stop": False}
        )
        sent = ""
        for feed, _ in play(Worker(guided._engine), [job]):
            assert feed.startswith(sent)
            sent = feed
        assert sent.count('"kind":"step"') == n
        return len(sent)

    assert size(384) < 3 * size(128)
