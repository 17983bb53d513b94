"""The Edit tab, in real Chromium.

The library's own answers are the reference. Where only the editor is tested, the results are
scripted, and arrive when the test lets them.
"""

import json
import queue
import random
import re
from contextlib import suppress
from types import SimpleNamespace

import pytest
from pages import (
    HOSTILE,
    PHONE,
    button,
    change,
    click,
    copied,
    everywhere,
    press,
    reaches,
    reload,
    saved,
    share,
    spot,
    tab,
    upload,
    watch_controls,
)
from playwright.sync_api import Error, expect
from support import free_port

from unmask.runs.feed import Feed
from unmask.web.page.player import Player

# The bees take two units each in JavaScript, and one in Python.
TEXT = "🐝🐝 The quiet cat looks at the moon. Then it waits at the barn."
WORDS = "the moon"
START = TEXT.index(WORDS)
_TEXT_SHOWN = """() => [...document.querySelectorAll(".cm-line")].map((line) => {
    const copy = line.cloneNode(true);
    for (const node of copy.querySelectorAll("ins, .cm-placeholder")) node.remove();
    return copy.textContent;
}).join("\\n")"""


def editor(page):
    return page.get_by_label("Text to edit")


def status(page):
    return page.locator("#um-edit-status")


def options(page):
    return page.locator("#um-options button")


def holds(page, text):
    with suppress(Error):
        page.wait_for_function(f"(text) => ({_TEXT_SHOWN})() === text", arg=text, timeout=10_000)
    assert page.evaluate(_TEXT_SHOWN) == text


def keys(page, *names):
    for name in names:
        page.keyboard.press(name)


def select(page, start, length=0):
    """With the keyboard."""
    editor(page).press("Control+Home")
    keys(page, *["ArrowRight"] * start, *["Shift+ArrowRight"] * length)


@pytest.fixture
def edit(visit, served):
    def open_editor(text=TEXT, **where):
        page = visit(url=served, **where)
        tab(page, "Edit")
        editor(page).press("Control+a")
        page.keyboard.insert_text(text)
        return page

    return open_editor


@pytest.fixture
def script(monkeypatch):
    """Stands in for the model. `asked` gets each request, which then waits for `answer`."""
    asked, results = queue.Queue(), queue.Queue()

    def play(self, sent):
        asked.put(sent := json.loads(sent))
        feed = Feed()
        feed.add(kind="open", number=sent["number"])
        feed.add(kind="edits", result=results.get(timeout=60))
        yield feed.close()

    def answer(page, **result):
        results.put(result)
        expect(page.locator("#um-stop")).to_be_disabled()

    monkeypatch.setattr(Player, "play", play)
    return SimpleNamespace(asked=asked, results=results, answer=answer)


def rewritten(text, words, *others):
    return [{"text": text.replace(words, other)} for other in others]


def doubted(text, word, *replacements):
    start = text.index(word)
    return [{"start": start, "end": start + len(word), "replacements": replacements}]


@pytest.fixture
def versions(guided):
    return [result.text for result in guided.rewrite(TEXT, START, START + len(WORDS), n=4, seed=1)]


@everywhere
def test_a_rewrite_is_shown_in_place_accepted_and_undone(edit, versions, where):
    page = edit(**where)
    change(page, seed=1)
    page.evaluate("scrollTo(0, 0)")
    select(page, START, len(WORDS))
    rewrite, undo, redo = (spot(button(page, name)) for name in ("Rewrite", "Undo", "Redo"))
    rewrite()
    expect(options(page)).to_have_count(len(versions))
    moved = watch_controls(page)
    options(page).first.hover()
    expect(page.locator(".um-replaced")).to_have_text(WORDS)
    expect(page.locator("#um-sheet ins")).to_have_text(options(page).first.text_content())
    holds(page, TEXT)
    spot(options(page).nth(1))()
    holds(page, versions[1])
    undo()
    holds(page, TEXT)
    redo()
    holds(page, versions[1])
    assert not {"um-rewrite", "um-edit-stop", "um-undo", "um-again"} & {*moved()}


def test_the_keyboard_is_enough_and_typing_meanwhile_is_kept(edit, versions, hold, capfd):
    page, held = edit(), hold()
    change(page, seed=1)
    select(page, START, len(WORDS))
    keys(page, "Control+Enter", "Control+Home")
    page.keyboard.type("Look: ")
    held.set()
    expect(status(page)).to_contain_text("alternatives")
    keys(page, "Control+.", "ArrowDown", "Enter")
    holds(page, f"Look: {versions[1]}")
    expect(editor(page)).to_be_focused()
    keys(page, "Control+z")
    holds(page, f"Look: {TEXT}")
    exec(copied(page, "Copy as Python"), {})
    assert capfd.readouterr().out.splitlines() == versions

    held = hold()
    select(page, len("Look: ") + START, len(WORDS))
    click(page, "Rewrite")
    page.keyboard.type("mine")
    held.set()
    expect(status(page)).to_contain_text("left alone")
    holds(page, f"Look: {TEXT.replace(WORDS, 'mine')}")


def test_a_result_never_takes_the_keyboard(edit, script):
    page = edit(text := "We meet\nat noon")
    select(page, 3, 4)
    keys(page, "Control+Enter", "Control+End")
    script.answer(page, versions=rewritten(text, "meet", "talk", "eat"))
    expect(options(page)).to_have_count(2)
    expect(editor(page)).to_be_focused()
    page.keyboard.type(" at ten")
    page.locator(".um-offer").click()
    keys(page, "ArrowDown", "Home", "Space")
    holds(page, "We meet\n at noon at ten")
    expect(page.locator(".um-offer")).to_have_text("meet")


def test_the_cursor_keeps_its_place_when_a_fill_lands(edit, script):
    page = edit("We sat [MASK*?]. Then we")
    click(page, "Fill holes")
    page.keyboard.type(" opened the basket")
    script.answer(page, holes=[{"text": "down on the grass by the river", "alternatives": []}])
    page.keyboard.type(" and ate.")
    holds(page, "We sat down on the grass by the river. Then we opened the basket and ate.")


def test_text_that_is_being_composed_outlasts_a_fill(edit, script, context):
    page = edit("We ate [MASK*?] in ")
    click(page, "Fill holes")
    browser = context.new_cdp_session(page)
    browser.send(
        "Input.imeSetComposition", {"text": "とう", "selectionStart": 2, "selectionEnd": 2}
    )
    script.answer(page, holes=[{"text": "noodles", "alternatives": []}])
    browser.send("Input.insertText", {"text": "東京"})
    holds(page, "We ate noodles in 東京")


@pytest.mark.parametrize("is_typed_first", [False, True])
def test_an_edit_that_touches_a_doubt_removes_it(edit, script, is_typed_first):
    page = edit(text := "My sister live hear")
    found = doubted(text, "live", "lives") + doubted(text, "hear", "here")
    select(page, len("My sister live"))
    keys(page, "Control+Shift+Enter", *"s" * is_typed_first)
    script.answer(page, suggestions=found)
    keys(page, *"s" * (not is_typed_first))
    expect(page.locator(".um-doubt")).to_have_text(["hear"])
    keys(page, "Control+.", "Enter")
    holds(page, "My sister lives here")


@pytest.mark.parametrize("typed_by_then", [5, 2])
def test_words_typed_before_a_rewrite_do_not_lose_it(edit, script, typed_by_then):
    page = edit(text := "The dog barks")
    select(page, 4, 3)
    keys(page, "Control+Enter", "ArrowLeft")
    page.keyboard.type("dark "[:typed_by_then])
    script.answer(page, versions=rewritten(text, "dog", "hound"))
    page.keyboard.type("dark "[typed_by_then:])
    keys(page, "Control+.", "Enter")
    holds(page, "The dark hound barks")


def test_a_proofread_that_ran_out_of_time_says_so(visit, guided, hold):
    app, held = guided.serve(port=free_port(), block=False, limits={"run_seconds": 1}), hold()
    try:
        page = visit(url=app.local_url)
        tab(page, "Edit")
        click(page, "Proofread")
        page.wait_for_timeout(2500)
        held.set()
        expect(status(page)).to_contain_text(re.compile("time", re.IGNORECASE))
        expect(status(page)).not_to_contain_text("doubts no word")
    finally:
        app.close()


def test_a_preview_a_proofread_and_undo_lose_and_shift_nothing(edit, script):
    page = edit(text := "The dog barks at night")
    select(page, 4, 3)
    click(page, "Rewrite")
    script.answer(page, versions=rewritten(text, "dog", "very large and shaggy hound"))
    keys(page, "Control+.", "Control+z")
    holds(page, text)
    keys(page, "Control+.")
    click(page, "Proofread")
    script.answer(page, suggestions=doubted(text, "night", "dawn"))
    expect(page.locator(".um-offer")).to_have_text("dog")
    keys(page, "Control+z", "Control+Shift+Z")
    expect(page.locator(".um-offer, .um-doubt")).to_have_text(["dog", "night"])

    page.locator(".um-offer").click()
    options(page).first.hover()
    box = page.locator(".um-doubt").bounding_box()  # where the preview has pushed it
    page.mouse.move(box["x"] + 1, box["y"] + 8, steps=5)
    page.mouse.down()
    page.mouse.move(box["x"] + 2, box["y"] + 8)
    page.mouse.up()
    page.keyboard.type("mid")
    holds(page, "The dog barks at midnight")


def test_a_rewrites_trace_opens_with_its_phrase(edit):
    page = edit()
    select(page, START, len(WORDS))
    press(page, "Rewrite")
    trace = saved(page)
    editor(page).press("x")
    upload(page, trace)
    holds(page, TEXT)
    click(page, "Insert hole")
    holds(page, TEXT.replace(WORDS, "[MASK*?]"))


@pytest.mark.parametrize("seed", range(3))
def test_a_random_typist_gets_what_was_typed_plus_what_was_accepted(edit, script, seed):
    """The reference is a list of cells and a cursor. A hole is one cell, and so is a letter."""
    chance, page = random.Random(seed), edit("one two")
    cells, cursor, is_extended = [*"one two"], 7, False

    def type_some():
        nonlocal cursor, is_extended
        for key in chance.choices([*"abc  ", "Enter", *["ArrowLeft", "ArrowRight"] * 2], k=12):
            keys(page, key)
            if key.startswith("Arrow"):
                cursor = min(len(cells), max(0, cursor + (1 if key == "ArrowRight" else -1)))
            else:
                is_extended |= key in "abc" and cells[:cursor][-1:] == ["Ж"]
                cells.insert(cursor, "\n" if key == "Enter" else key)
                cursor += 1

    for turn in range(6):
        is_fill, word, is_extended = turn % 2, f"<{turn}>", False
        marked = "[MASK*2]" if is_fill else "Ж"
        page.keyboard.insert_text(marked)
        cells.insert(cursor, marked)
        cursor += 1
        sent = "".join(cells)
        keys(page, *([] if is_fill else ["Shift+ArrowLeft"]), "Control+Enter")
        keys(page, *([] if is_fill else ["ArrowLeft"]))
        cursor -= not is_fill
        asked = script.asked.get(timeout=60)
        assert asked["infill" if is_fill else "text"] == sent
        type_some()
        fills = [{"text": "#", "alternatives": []}]
        script.results.put({"holes": fills, "versions": rewritten(sent, marked, word)})
        type_some()  # while the result is on its way
        expect(page.locator("#um-stop")).to_be_disabled()
        type_some()
        at = cells.index(marked)
        if is_fill:
            cells[at] = "#"
        elif page.locator(".um-offer").count():
            keys(page, "Control+.", "Enter")
            cells[at : at + 1], cursor = word, at + len(word)
        else:  # letters were typed straight after it, so it is another word
            assert is_extended
            select(page, at, 1)
            keys(page, "x")
            cells[at], cursor = "x", at + 1
        holds(page, "".join(cells))


@everywhere
def test_doubtful_words_are_underlined_with_replacements_one_click_away(edit, guided, where):
    text = TEXT.replace("looks at the", "looks at at")
    page, expected = edit(text, **where), guided.proofread(text)
    spot(button(page, "Proofread"))()
    doubts, first = page.locator(".um-doubt"), min(expected, key=lambda one: one.start)
    expect(doubts).to_have_text([one.text for one in sorted(expected, key=lambda one: one.start)])
    spot(doubts.first)()
    spot(options(page).first)()
    holds(page, text[: first.start] + first.replacements[0] + text[first.end :])
    expect(doubts).to_have_count(len(expected) - 1)
    click(page, "Undo")
    spot(doubts.first)()
    click(page, "Dismiss")
    expect(doubts).to_have_count(len(expected) - 1)
    holds(page, text)
    click(page, "Undo")
    expect(doubts).to_have_count(len(expected))


@everywhere
def test_a_hole_needs_no_syntax(edit, guided, where):
    page = edit(**where)
    select(page, START, len(WORDS))
    hole, fill = (spot(button(page, name)) for name in ("Insert hole", "Fill holes"))
    hole()
    expect(page.locator(".um-hole")).to_have_attribute("data-label", "any words")
    fill()
    expected = guided.infill(TEXT.replace(WORDS, "[MASK*?]"))
    reaches(page, "done")
    holds(page, expected.text)
    spot(page.locator(".um-written"))()
    expect(options(page)).to_have_text([one["text"] for one in expected.holes[0]["alternatives"]])
    keys(page, "Escape", "Control+z", "Backspace")
    holds(page, TEXT.replace(WORDS, ""))
    page.get_by_label("Show the model's steps").check()
    expect(page.locator(".um-canvas")).to_be_visible()
    assert page.locator(".um-canvas").text_content() == expected.text


def test_the_options_follow_their_words_when_the_window_narrows(edit, script):
    page = edit(text := "word " * 14 + "teh end")
    click(page, "Proofread")
    script.answer(page, suggestions=doubted(text, "teh", "the"))
    keys(page, "Control+.")
    page.set_viewport_size(PHONE)
    page.evaluate("new Promise(requestAnimationFrame)")
    word, menu = (page.locator(part).bounding_box() for part in (".um-doubt", "#um-menu"))
    assert 0 < menu["y"] - word["y"] < 70


def test_the_editor_grows_with_its_text(edit):
    page = edit("line\n" * 40)
    assert page.locator("#um-sheet").bounding_box()["height"] > 40 * 25
    expect(button(page, "Rewrite")).to_be_in_viewport()


def test_an_answer_is_sent_here_and_no_text_is_lost_or_run(visit):
    page = visit()
    press(page)
    answer, typed = copied(page, "Copy answer"), f"{HOSTILE} [MASK*2] [MAKS]"
    tab(page, "Edit")
    editor(page).press("Control+a")
    page.keyboard.insert_text(typed)
    press(page, "Fill holes")
    expect(status(page)).to_contain_text("[MAKS]")
    tab(page, "Generate")
    share(page, "Edit answer")
    holds(page, answer)
    reload(page)
    for _ in range(2):
        click(page, "Undo")
    holds(page, typed)
