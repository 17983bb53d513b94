"""The page's state stays true, with a slow network and an impatient hand."""

import time

import pytest
from pages import LONG, SHORT, answers, click, press, ran, reaches, say, setting, tab, tokens
from playwright.sync_api import expect
from support import PROMPTS, server_process, until

DELAYS = [0, 300, 900]


@pytest.fixture(params=DELAYS)
def delay(request):
    return request.param


def settles(forwards, delay):
    """Once every message has arrived, no forward follows."""
    time.sleep(0.5 + 2.5 * delay / 1000)
    paid = len(forwards.seen)
    time.sleep(0.5)
    return len(forwards.seen) == paid < 100


def test_stop_ends_the_one_run_however_soon_and_nothing_hidden_enters_the_chat(
    visit, forwards, delay
):
    page, forwards.pause = visit(delay=delay, **LONG), 0.05
    page.get_by_role("button", name="Generate", exact=True).dblclick()
    press(page, "Stop", "stopped")
    assert settles(forwards, delay)
    page.get_by_role("button", name="Redo").dblclick()
    until(lambda: 0 < tokens(page, ".mask").count() <= 197)
    press(page, "Stop", "stopped")
    assert settles(forwards, delay)
    expect(page.locator(".um-counter")).to_contain_text("unfinished")
    expect(page.get_by_role("status").first).to_have_text("Stopped.")
    click(page, "Redo")
    press(page, "New chat", "empty")
    setting(page, "length").fill("4")
    say(page, PROMPTS[0])
    assert ran(page)[0]["messages"] == [{"role": "user", "content": PROMPTS[0]}]
    assert settles(forwards, 0)


def test_a_stopped_redo_keeps_the_answer(visit, forwards, delay):
    page = visit(delay=delay, **LONG)
    setting(page, "length").fill("4")
    say(page, PROMPTS[0])
    answer = ran(page)[0]["result"]["text"]
    setting(page, "length").fill("200")
    forwards.pause = 0.05
    click(page, "Redo")
    press(page, "Stop", "stopped")
    setting(page, "length").fill("4")
    say(page, PROMPTS[1])
    assert [one["content"] for one in ran(page)[0]["messages"]] == [PROMPTS[0], answer, PROMPTS[1]]


def test_what_runs_is_what_is_shown(visit, delay):
    page = visit(delay=delay)
    page.evaluate("""() => {
        for (const name of ["fluent", "fast"])
            document.querySelector(`[data-preset=${name}]`).click();
        document.querySelector("#um-go").click();
    }""")
    reaches(page, "done")
    settings = ran(page)[0]["settings"]
    expect(page.locator("#um-presets [aria-pressed=true]")).to_have_text("Fast")
    assert settings["commit"] == "threshold"
    for name in ("length", "steps", "block_length", "commit", "cache", "top_k", "choice"):
        expect(setting(page, name)).to_have_value(str(settings[name]))


def test_an_edit_is_marked_refuses_nothing_else_and_is_undone_in_one_click(visit, delay):
    page = visit(delay=delay)
    click(page, "Fluent")
    expect(page.locator("#um-edited")).to_be_hidden()
    expect(setting(page, "top_k")).to_have_value("16")
    expect(setting(page, "threshold")).to_be_disabled()
    setting(page, "choice").select_option("independent")
    press(page)
    expect(setting(page, "order")).to_have_value("confidence")
    expect(page.locator("#um-edits")).to_have_text("Choice ×")
    click(page, "Restore Fluent")
    expect(setting(page, "order")).to_have_value("path_probability")
    setting(page, "ngram_weight").fill("9")
    say(page, PROMPTS[0], "error")
    expect(page.get_by_role("alert")).to_contain_text(
        "ngram_weight must be less than or equal to 5"
    )
    expect(page.get_by_label("Prompt", exact=True)).to_have_value(PROMPTS[0])


def test_a_long_comparison_draws_once_a_frame_and_a_resize_leaves_no_tall_canvas(visit, delay):
    page = visit(delay=delay)
    tab(page, "Compare")
    for side, n in (("Left", "200"), ("Right", "900")):
        page.get_by_label(f"{side} length").fill(n)
        page.get_by_label(f"{side} steps").fill(n)
        page.get_by_label(f"{side} settings").fill("early_stop=false cache=dual")
    page.evaluate("""() => {
        window.counts = { draws: 0, frames: 0 };
        const figures = document.querySelector(".um-figures");
        new MutationObserver((all) => { counts.draws += all.length; })
            .observe(figures, { childList: true });
        (function frame() { counts.frames++; requestAnimationFrame(frame); })();
    }""")
    page.set_viewport_size({"width": 320, "height": 768})
    press(page, state="running")
    until(lambda: tokens(page, ".fresh").count())
    page.set_viewport_size({"width": 1366, "height": 768})
    expect(page.locator(".um")).to_have_attribute("data-state", "done", timeout=120_000)
    counts = page.evaluate("window.counts")
    assert 2 < counts["draws"] <= min(counts["frames"], 900)
    assert page.locator(".um-canvas").last.bounding_box()["height"] < 384


def test_a_dead_server_does_not_leave_the_page_decoding(visit, delay):
    with server_process("-m", "unmask", "serve") as url:
        page = visit(url=url, delay=delay)
        for name in ("length", "steps"):
            setting(page, name).fill("1024")
        setting(page, "early_stop").uncheck()
        press(page, state="running")
    reaches(page, "error")
    expect(page.get_by_role("alert")).to_contain_text("The server")
    expect(page.get_by_role("button", name="Stop", exact=True)).to_be_disabled()


def test_two_visitors_at_once(visit, forwards, guided):
    settings = SHORT | {"steps": 16, "early_stop": False}
    expected = [[guided.generate(prompt, **settings).text] for prompt in PROMPTS[1:3]]
    pages, forwards.pause = [visit(prompt, **settings) for prompt in PROMPTS[1:3]], 0.1
    for page in pages:
        press(page, state="running")
    for page in pages:
        reaches(page, "done")
    assert [*map(answers, pages)] == expected
