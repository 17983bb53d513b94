"""The Edit tab, in real Chromium. The library's own answers are the reference."""

import pytest
from pages import (
    HOSTILE,
    button,
    click,
    copied,
    everywhere,
    press,
    reaches,
    reload,
    setting,
    spot,
    tab,
    watch_controls,
)
from playwright.sync_api import expect
from support import free_port

# The bees take two units each in JavaScript, and one in Python.
TEXT = "🐝🐝 The quiet cat looks at the moon. Then it waits at the barn."
WORDS = "the moon"
START = TEXT.index(WORDS)


def editor(page):
    return page.get_by_label("Text to edit")


def status(page):
    return page.locator("#um-edit-status")


def options(page):
    return page.locator("#um-options button")


@pytest.fixture
def edit(visit, served):
    def open_editor(text=TEXT, **where):
        page = visit(url=served, **where)
        tab(page, "Edit")
        editor(page).fill(text)
        return page

    return open_editor


def select_words(page):
    """With the keyboard, from the end."""
    editor(page).press("Control+End")
    for key in ["ArrowLeft"] * (len(TEXT) - START - len(WORDS)) + ["Shift+ArrowLeft"] * len(WORDS):
        page.keyboard.press(key)


@pytest.fixture(scope="module")
def versions(guided):
    return [result.text for result in guided.rewrite(TEXT, START, START + len(WORDS), n=4, seed=1)]


@everywhere
def test_a_rewrite_is_shown_in_place_accepted_and_undone(edit, versions, where):
    page = edit(**where)
    setting(page, "seed").fill("1")
    page.evaluate("scrollTo(0, 0)")
    select_words(page)
    rewrite, undo, redo = (spot(button(page, name)) for name in ("Rewrite", "Undo", "Redo"))
    moved = watch_controls(page)
    rewrite()
    expect(options(page)).to_have_count(len(versions))
    expect(page.locator("#um-mirror del")).to_have_text(WORDS)
    expect(page.locator("#um-mirror ins")).to_have_text(options(page).first.text_content())
    expect(editor(page)).to_have_value(TEXT)
    spot(options(page).nth(1))()
    expect(editor(page)).to_have_value(versions[1])
    undo()
    expect(editor(page)).to_have_value(TEXT)
    redo()
    expect(editor(page)).to_have_value(versions[1])
    assert not moved()


def test_the_keyboard_is_enough_and_typing_meanwhile_is_kept(edit, versions, hold, capfd):
    page, held = edit(), hold()
    setting(page, "seed").fill("1")
    select_words(page)
    button(page, "Rewrite").press("Enter")
    editor(page).press("Control+Home")
    page.keyboard.type("Look: ")
    held.set()
    expect(status(page)).to_contain_text("alternatives")
    button(page, "Next").press("Enter")
    for key in ("ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(editor(page)).to_have_value(f"Look: {versions[1]}")
    expect(editor(page)).to_be_focused()
    page.keyboard.press("Control+z")
    expect(editor(page)).to_have_value(f"Look: {TEXT}")
    exec(copied(page, "Copy as Python"), {})
    assert capfd.readouterr().out.splitlines() == versions

    held = hold()
    select_words(page)
    click(page, "Rewrite")
    page.keyboard.type("mine")
    held.set()
    expect(status(page)).to_contain_text("left alone")
    expect(editor(page)).to_have_value(f"Look: {TEXT.replace(WORDS, 'mine')}")


@everywhere
def test_doubtful_words_are_underlined_with_replacements_one_click_away(edit, guided, where):
    text = TEXT.replace("looks at the", "looks at at")
    page, expected = edit(text, **where), guided.proofread(text)
    spot(button(page, "Proofread"))()
    doubts, first = page.locator(".um-doubt"), min(expected, key=lambda one: one.start)
    expect(doubts).to_have_text([one.text for one in sorted(expected, key=lambda one: one.start)])
    spot(doubts.first)()
    spot(options(page).first)()
    mended = text[: first.start] + first.replacements[0] + text[first.end :]
    expect(editor(page)).to_have_value(mended)
    expect(doubts).to_have_count(len(expected) - 1)
    click(page, "Undo")
    spot(doubts.first)()
    click(page, "Dismiss")
    expect(doubts).to_have_count(len(expected) - 1)
    expect(editor(page)).to_have_value(text)


@everywhere
def test_a_hole_needs_no_syntax(edit, guided, where):
    page = edit(**where)
    select_words(page)
    hole, fill = (spot(button(page, name)) for name in ("Insert hole", "Fill holes"))
    hole()
    expect(page.locator(".um-hole")).to_have_attribute("data-label", "any words")
    fill()
    expected = guided.infill(TEXT.replace(WORDS, "[MASK*?]"))
    expect(editor(page)).to_have_value(expected.text)
    reaches(page, "done")
    assert page.locator(".um-canvas").text_content() == expected.text
    spot(page.locator(".um-written"))()
    expect(options(page)).to_have_text([one["text"] for one in expected.holes[0]["alternatives"]])
    click(page, "Undo")
    editor(page).press("Backspace")
    expect(editor(page)).to_have_value(TEXT.replace(WORDS, ""))


def test_an_answer_is_sent_here_and_no_text_is_lost_or_run(visit):
    page = visit()
    press(page)
    answer, typed = copied(page, "Copy answer"), f"{HOSTILE} [MASK*2] [MAKS]"
    tab(page, "Edit")
    editor(page).fill(typed)
    press(page, "Fill holes")
    expect(page.locator(".um-advice")).to_contain_text("[MAKS]")
    tab(page, "Generate")
    click(page, "Edit answer")
    expect(editor(page)).to_have_value(answer)
    reload(page)
    for _ in range(2):
        click(page, "Undo")
    expect(editor(page)).to_have_value(typed)


def test_the_examples_work_on_modernbert(visit, modernbert):
    app = modernbert.serve(port=free_port(), block=False)
    try:
        page = visit(url=app.local_url)
        tab(page, "Edit")
        click(page, "Proofread a paragraph")
        spot(page.locator(".um-doubt", has_text="live"))()
        expect(options(page).first).to_have_text("lives")
        page.keyboard.press("Escape")
        click(page, "Fill holes of any length")
        expect(page.locator(".um-written").first).to_have_text("Paris")
    finally:
        app.close()
