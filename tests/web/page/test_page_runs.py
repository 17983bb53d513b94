"""What the page shows and says about a run, in real Chromium."""

import json
import math
import re

import pytest
from pages import (
    HOSTILE,
    PHONE,
    SHORT,
    answers,
    button,
    click,
    copied,
    everywhere,
    press,
    ran,
    reaches,
    seek,
    setting,
    spot,
    tab,
    tokens,
    upload,
)
from playwright.sync_api import expect
from support import EOS, LLADA, PROMPTS, ROOT, free_port

import unmask


def test_generate_replay_and_explain_a_token(visit, guided, forwards):
    frames = [*guided.stream(PROMPTS[1], **SHORT)]
    page, result = visit(), frames[-1].result
    expect(page.locator(".um-loaded")).to_contain_text(str(LLADA))
    expect(page.locator("#um-rate")).to_have_text("4 tokens per step")
    press(page)
    for part in (".um-canvas", "#um-prompt", "#um-steps-slider"):
        expect(page.locator(part)).to_be_in_viewport(ratio=1)
    assert page.evaluate("scrollY") == 0
    assert answers(page) == [result.text] == [copied(page, "Copy answer")]
    figures = page.locator(".um-figures dd").all_text_contents()
    assert (figures[0], figures[4]) == (str(result.forwards), "1")

    paid = len(forwards.seen)
    seek(page, 1)
    expect(tokens(page, ".mask")).to_have_count(frames[0].pieces.count(None))
    expect(tokens(page, ".fresh")).to_have_count(len(frames[0].committed))
    expect(tokens(page, ".mask").first).not_to_be_empty()
    page.get_by_label("Show guesses").uncheck()
    expect(tokens(page, ".mask").first).to_be_empty()
    overruled = next(one for one in frames[0].predictions if one.overruled)
    tokens(page).first.focus()
    for key in (*["ArrowRight"] * overruled.position, "Enter"):
        page.keyboard.press(key)
    inspector = page.get_by_role("dialog")
    expect(inspector).to_contain_text(f"Position {overruled.position + 1}")
    expect(inspector.locator("tr")).to_have_count(1 + len(overruled.candidates))
    won = next(one for one in overruled.candidates if one.token_id == overruled.token_id)
    total = float(inspector.locator(".um-won td").last.text_content().replace("−", "-"))
    assert total == pytest.approx(
        math.log(won.probability) + won.ngram_term - won.penalty, abs=0.01
    )

    label = guided._engine.checkpoint.tokenizer.label
    path = [label(one.token_id) for one in frames[0].predictions]
    pair = "".join(path[overruled.position : overruled.position + 2]).strip()
    expect(inspector).to_contain_text(
        re.compile(f"tables rate “[^”]*{re.escape(pair)}[^”]*” above")
    )
    page.keyboard.press("Escape")
    expect(tokens(page).nth(overruled.position)).to_be_focused()

    lattice = page.locator(".um-sides .um-lattice")
    places = lattice.locator(".um-place").all_text_contents()
    drawn = [frames[0].predictions[int(place) - 1] for place in places]
    assert overruled in drawn
    for kind, ids in (
        ("chosen", [p.token_id for p in drawn]),
        ("own", [p.candidates[0].token_id for p in drawn]),
    ):
        shown = lattice.locator(f".um-node.{kind} text")
        expect(shown).to_have_text([label(i).replace(" ", "␣") for i in ids])

    by_step = tokens(page, ".fresh").last.get_attribute("style")
    page.get_by_label("Colour by").select_option("confidence")
    expect(page.locator(".um-scale")).to_contain_text("unsure")
    assert tokens(page, ".fresh").last.get_attribute("style") != by_step
    click(page, "Play")
    expect(page.get_by_role("button", name="Pause")).to_be_visible()
    expect(page.locator(".um-counter")).to_have_text(f"Step {len(frames)} of {len(frames)}")
    assert len(forwards.seen) == paid


@everywhere
def test_a_tokens_explanation_opens_beside_it_and_the_legend_holds_only_marks_in_use(visit, where):
    page = visit(**where)
    spot(button(page, "Generate"))()
    reaches(page, "done")
    expect(page.locator(".um-legend .um-mark")).to_have_text(["guidance overruled the model"])
    expect(page.locator(".um-legend")).to_be_in_viewport(ratio=1)
    count = tokens(page, ".overruled").count()
    expect(page.locator(".um-tally")).to_have_text(f"{count} overruled")
    token = tokens(page, ".overruled").first
    spot(token)()
    inspector = page.get_by_role("dialog")
    expect(inspector).to_be_in_viewport(ratio=1)
    expect(inspector).to_contain_text("guidance overruled the model")
    assert 0 < inspector.bounding_box()["y"] - token.bounding_box()["y"] < 40
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_token_that_beat_the_favourite_ending_is_marked_explained_and_counted(visit, tmp_path):
    trace = json.loads((ROOT / "tests/formats/v2/comparison.json").read_text())
    trace["runs"] = trace["runs"][:1]
    for step in trace["runs"][0]["steps"]:
        for one in step["predictions"]:
            one.update(overruled=False, candidates=[[one["token_id"], " word", 0.3, 0, 0]])
            if one["position"] == 2:
                one["candidates"].append([EOS, "<|endoftext|>", 0.6, 0, 2])
    (tmp_path / "trace.json").write_text(json.dumps(trace))
    page = visit()
    upload(page, tmp_path / "trace.json")
    expect(page.locator(".um-tally")).to_have_text("1 overruled")
    tokens(page, ".overruled").click()
    expect(page.get_by_role("dialog")).to_contain_text(
        "preferred to end here, but the ending delay"
    )


def test_comparisons_explain_themselves(visit, guided):
    page = visit()
    tab(page, "Compare")
    press(page, "Irreversible or remasking")
    texts, reopened = {}, set()
    for step in (steps := ran(page)[1]["steps"]):
        reopened |= {i for i in step["reopened"] if i <= steps[-1]["end"]}
        for position, text in step["changed"]:
            texts.setdefault(position, set()).add(text)
    changed = sum(len(texts[i] - {None}) > 1 for i in reopened)
    assert 0 < changed < len(reopened)
    expect(page.locator(".um-tally").last).to_contain_text(
        f"{len(reopened)} reopened, {changed} changed"
    )
    expect(tokens(page, ".changed")).to_have_count(changed)
    expect(tokens(page, ".changed:is(.overruled, .reopened, .forced)")).to_have_count(0)
    tokens(page, ".changed").first.click()
    expect(page.get_by_role("dialog")).to_contain_text("after being reopened, in place of “")
    press(page, "Fixed schedule or APD")
    expect(page.locator(".um-sides figcaption").last).to_contain_text("threshold 0.")
    press(page, "Guidance or none")
    expect(page.locator(".um-canvases h3")).to_have_text(["Guidance", "No guidance"])
    expect(page.locator("#um-hint")).to_contain_text("Look for doubled words")
    left, right = (run["settings"] for run in ran(page))
    assert {name for name in left if left[name] != right[name]} == {"ngram_weight"}

    page.get_by_label("Right preset").select_option("llada")
    page.get_by_label("Right settings").fill("")
    for side in ("Left", "Right"):
        page.get_by_label(f"{side} length").fill("16")
        page.get_by_label(f"{side} steps").fill("1")
    press(page)
    asked = {"length": 16, "steps": 1}
    expected = [guided.generate(PROMPTS[1], preset=name, **asked) for name in ("guided", "llada")]
    assert answers(page, 2) == [result.text for result in expected]
    page.get_by_label("Right settings").fill("top_p=7")
    press(page, state="error")
    expect(page.locator(".um-error")).to_contain_text("Careful, changed: top_p must")


def test_a_comparison_ends_in_one_sentence_on_what_was_counted(visit, tmp_path):
    trace, page = json.loads((ROOT / "tests/formats/v2/comparison.json").read_text()), visit()
    for left, right, verdict in [
        (
            ("So, so it is.\n\n\nYes", 4),
            ("It is is a a cat", 2),
            "“Leap” did better on doubled words (0 against 2); "
            "“Edit” did better on forwards (2 against 4).",
        ),
        (
            ("a b c d a b c", 3),
            ("x y z x y z", 3),
            "It is a tie: each side has 0 doubled words, 1 repeated phrase and 3 forwards.",
        ),
        (("Hi", 9), (" ", 1), "Edit gave an empty answer, so there is nothing to compare."),
    ]:
        for run, (text, forwards) in zip(trace["runs"], (left, right), strict=True):
            run["result"] |= {"text": text, "forwards": forwards}
        (tmp_path / "trace.json").write_text(json.dumps(trace))
        upload(page, tmp_path / "trace.json")
        expect(page.locator(".um-verdict")).to_have_text(verdict)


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
    press(page, "Redo")
    expect(page.locator(".um-advice")).to_contain_text("empty. Try more steps")


def test_a_users_parts_are_among_the_controls(visit, guided):
    unmask.commit_rule("sure")(lambda step, level=0.9: step.confidence >= level)
    app = guided.serve(port=free_port(), block=False)
    try:
        page = visit(url=app.local_url)
        setting(page, "commit").select_option("sure")
        setting(page, "options").fill("level=0")
        setting(page, "length").fill("8")
        press(page)
        assert ran(page)[0]["result"]["forwards"] == 1
    finally:
        app.close()


def test_an_edited_token_is_marked_and_names_what_it_replaced(visit, guided):
    asked = {"preset": "llada2.1-fast", "block_length": 16, "temperature": 2, "early_stop": False}
    frames = [*guided.stream(PROMPTS[1], **SHORT | asked)]
    step = next(number for number, frame in enumerate(frames) if frame.edited)
    page, position = visit(**asked), frames[step].edited[0]
    press(page)
    seek(page, step)
    expect(tokens(page, ".changed")).to_have_count(0)
    seek(page, step + 1)
    expect(tokens(page, ".changed")).to_have_count(len(frames[step].edited))
    tokens(page).nth(position).click()
    was = frames[step - 1].pieces[position].strip()
    expect(page.get_by_role("dialog")).to_contain_text(f"in place of “{was}")


def test_a_phone_shows_both_canvases_the_scrubber_and_stop(visit):
    page = visit(screen=PHONE)
    tab(page, "Compare")
    press(page)
    scrubber = page.get_by_role("slider", name="Step", exact=True)
    for part in (*page.locator(".um-canvas").all(), scrubber, button(page, "Stop")):
        expect(part).to_be_in_viewport(ratio=0.99)
    upload(page, ROOT / "LICENSE")
    expect(page.locator("#um-toast")).to_be_in_viewport(ratio=1)


def test_a_run_displays_itself_in_a_notebook(context, guided):
    run, page = guided.trace(PROMPTS[1], **SHORT), context.new_page()
    page.set_content(run._repr_html_())
    frame = page.frame_locator("iframe")
    expect(frame.locator(".um-counter")).to_have_text("Step 4 of 4")
    expect(frame.locator(".um-canvas")).to_contain_text(run.result.text)
    expect(frame.locator(".um-lattice svg")).to_be_visible()
    page.close()
