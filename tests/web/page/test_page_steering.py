"""Steering a run, branches and growth, in real Chromium. The library is the reference."""

import re

import pytest
from pages import (
    SHORT,
    answers,
    button,
    everywhere,
    figures,
    press,
    ran,
    reaches,
    saved,
    say,
    seek,
    spot,
    tokens,
    upload,
    watch_controls,
)
from playwright.sync_api import expect
from support import PROMPTS


def branches(page):
    return page.get_by_role("group", name="Branches").get_by_role("button")


def shows_branch(page, number):
    expect(branches(page).nth(number)).to_have_attribute("aria-pressed", "true")
    reaches(page, "done")
    return answers(page)[0]


@everywhere
def test_another_candidate_starts_a_branch_beside_its_parent(visit, guided, where):
    run, page = guided.trace(PROMPTS[1], **SHORT), visit(**where)
    step, frame = next((n, one) for n, one in enumerate(run.frames) if 1 in one.committed)
    prediction = next(one for one in frame.predictions if one.position == 1)
    row, other = next(
        one for one in enumerate(prediction.candidates) if one[1].token_id != prediction.token_id
    )
    expected = guided.branch(run, step=step, pins={1: other.token_id}).result.text
    press(page)
    moved = watch_controls(page)
    spot(tokens(page).nth(1))()
    spot(page.get_by_role("dialog").locator("td button").nth(row))(times=2)
    assert shows_branch(page, 1) == expected != run.result.text
    expect(tokens(page, ".pinned")).to_have_count(1)
    spot(page.get_by_label("Compare with parent"))()
    assert answers(page, 2) == [run.result.text, expected]
    expect(page.locator(".um-verdict")).not_to_be_empty()
    spot(button(page, "Original"))()
    assert answers(page) == [run.result.text]
    assert not moved()


def test_typing_banning_and_reopening_by_keyboard_and_a_trace_keeps_them(visit, guided):
    run, page = guided.trace(PROMPTS[1], **SHORT), visit()
    press(page)

    def open_token(position, step=None):
        if branches(page).count():
            button(page, "Original").press("Enter")
            # Until the next frame is drawn, the tokens are still the branch's.
            expect(button(page, "Original")).to_have_attribute("aria-pressed", "true")
        if step:
            seek(page, step)
        tokens(page).nth(position).press("Enter")

    masked = run.frames[0].pieces.index(None, 1)
    open_token(masked, step=1)
    page.get_by_label("Your own text").fill(" fox")
    page.keyboard.press("Enter")
    assert shows_branch(page, 1) == guided.branch(run, step=1, pins={masked: " fox"}).result.text

    written = run.frames[1].committed[0]
    open_token(written, step=2)
    button(page, "Reopen").press("Enter")
    assert shows_branch(page, 2) == guided.branch(run, step=2, reopen=[written]).result.text

    word = run.result.text.split()[1]
    open_token(1)
    button(page, "Ban").press("Enter")
    answer = shows_branch(page, 3)
    assert not re.search(rf"\b{word}\b", answer)
    names = branches(page).all_text_contents()
    assert names[1:] == [
        "Branch 1: “fox”",
        "Branch 2: 1 token reopened",
        f"Branch 3: without “{word}”",
    ]

    runs, trace, replay = ran(page), saved(page), saved(page, "Save HTML replay").read_text()
    assert [one.get("parent") for one in runs] == [None, 0, 0, 0]
    assert saved(page, "Save GIF").read_bytes().startswith(b"GIF89a")
    say(page, PROMPTS[0])
    assert ran(page)[0]["messages"][1]["content"].strip() == answer
    upload(page, trace)
    expect(branches(page)).to_have_text(names)
    page.goto("data:text/html,")
    page.set_content(replay)
    branches(page).last.click()
    assert shows_branch(page, 3) == answer


@everywhere
def test_a_canvas_grows_in_place_and_a_cut_answer_can_be_continued(visit, where):
    page = visit(length=8, steps=4, max_length=16, min_tokens=16, **where)
    moved = watch_controls(page)
    spot(button(page, "Generate"))()
    reaches(page, "done")
    expect(tokens(page)).to_have_count(16)
    (cut,) = answers(page)
    expect(page.locator(".um-cut")).to_have_text("Cut off at the length limit, after 16 tokens.")
    expect(page.locator(".um-cut")).to_be_in_viewport(ratio=1)
    spot(button(page, "Continue"))()
    longer = shows_branch(page, 1)
    assert longer.startswith(cut)
    assert len(longer) > len(cut)
    assert not moved()
    seek(page, 0)
    expect(tokens(page)).to_have_count(8)
    first, second = (run["result"] for run in ran(page))
    rate = (second["tokens"] - first["tokens"]) / second["forwards"]
    assert float(figures(page)["Tokens per call"]) == pytest.approx(rate, abs=0.051)


def test_a_typed_text_of_several_tokens_keeps_the_rest(visit, guided):
    page, typed = visit(min_tokens=16), " the old barn"
    assert len(guided._engine.checkpoint.tokenizer.encode(typed)) > 1
    press(page)
    before = tokens(page).all_text_contents()
    tokens(page).nth(2).click()
    page.get_by_label("Continue from").select_option("here")
    page.get_by_label("Your own text").fill(typed)
    page.keyboard.press("Enter")
    expected = "".join([*before[:2], typed, *before[3:]])
    shows_branch(page, 1)
    assert page.locator(".um-canvas").text_content() == expected
    assert "".join(tokens(page, ".pinned").all_text_contents()) == typed
    trace = saved(page)
    tokens(page).nth(0).click()
    page.get_by_label("Continue from").select_option("here")
    page.get_by_label("Your own text").fill(typed)
    page.keyboard.press("Enter")
    shows_branch(page, 2)
    assert page.locator(".um-canvas").text_content() == typed + expected.removeprefix(before[0])
    upload(page, trace)
    branches(page).last.click()
    expect(page.locator(".um-canvas")).to_have_text(expected)
