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
    change,
    click,
    copied,
    details,
    everywhere,
    figures,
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
    press(page)
    for part in (".um-canvas", "#um-prompt", "#um-setting-steps"):
        expect(page.locator(part)).to_be_in_viewport(ratio=1)
    assert page.evaluate("scrollY") == 0
    assert answers(page) == [result.text] == [copied(page, "Copy answer")]
    for part in (".um-lattice", ".um-figures", ".um-order", ".um-options"):
        expect(page.locator(part).first).to_be_hidden()
    details(page)
    assert (figures(page)["Model calls"], figures(page)["Seed"]) == (str(result.forwards), "1")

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

    lattice = page.locator(".um-details .um-lattice")
    places = lattice.locator(".um-place").all_text_contents()
    drawn = [frames[0].predictions[int(place) - 1] for place in places]
    assert overruled in drawn
    for kind, ids in (
        ("chosen", [p.token_id for p in drawn]),
        ("own", [p.candidates[0].token_id for p in drawn]),
    ):
        shown = lattice.locator(f".um-node.{kind} text")
        expect(shown).to_have_text([label(i).replace(" ", "␣") for i in ids])

    def shades():
        return [one.get_attribute("style") for one in tokens(page, ".fresh").all()]

    by_step = shades()
    page.get_by_label("Colour by").select_option("confidence")
    expect(page.locator(".um-scale")).to_contain_text("unsure")
    assert shades() != by_step
    click(page, "Play")
    expect(page.get_by_role("button", name="Pause")).to_be_visible()
    expect(page.locator(".um-counter")).to_have_text(f"Step {len(frames)} of {len(frames)}")
    assert len(forwards.seen) == paid


@everywhere
def test_a_tokens_explanation_opens_beside_it_and_the_legend_holds_only_marks_in_use(visit, where):
    page = visit(**where)
    spot(button(page, "Generate"))()
    reaches(page, "done")
    expect(page.locator(".um-legend .um-mark")).to_have_text(["chosen over the model's favourite"])
    expect(page.locator(".um-legend")).to_be_in_viewport(ratio=1)
    expect(page.locator(".um-legend")).to_contain_text("Blue tokens were written early, amber")
    token = tokens(page, ".overruled").first
    spot(token)()
    inspector = page.get_by_role("dialog")
    expect(inspector).to_be_in_viewport(ratio=1)
    expect(inspector).to_contain_text("chosen over the model's favourite")
    assert 0 < inspector.bounding_box()["y"] - token.bounding_box()["y"] < 40
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_token_that_beat_the_favourite_ending_is_marked_and_explained(visit, tmp_path):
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
    expect(tokens(page, ".overruled")).to_have_count(1)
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
    expect(tokens(page, ".reopened")).to_have_count(len(reopened) - changed)
    expect(tokens(page, ".changed")).to_have_count(changed)
    expect(tokens(page, ".changed:is(.overruled, .reopened)")).to_have_count(0)
    tokens(page, ".changed").first.click()
    expect(page.get_by_role("dialog")).to_contain_text("after being reopened, in place of “")
    press(page, "Fixed schedule or APD")
    expect(page.locator(".um-sides figcaption").last).to_contain_text("threshold 0.")
    press(page, "Guidance or none")
    expect(page.locator(".um-canvases h3")).to_have_text(["Guidance", "No guidance"])
    expect(page.locator("#um-hint")).to_contain_text("cannot see each other")
    left, right = (run["settings"] for run in ran(page))
    assert (left["choice"], right["choice"]) == ("viterbi", "independent")
    expect(page.locator("#um-differences td")).to_have_text(["Choice", "viterbi", "independent"])
    lattice, verdict = page.locator(".um-notes .um-lattice"), page.locator(".um-verdict")
    expect(lattice.locator("figcaption")).to_contain_text("The model preferred")
    assert 0 < lattice.bounding_box()["y"] - verdict.bounding_box()["y"] < 100


def test_on_modernbert_the_examples_show_what_they_promise(visit, modernbert):
    app = modernbert.serve(port=free_port(), block=False)
    try:
        page = visit(url=app.local_url)
        expect(page.locator("#um-model")).to_contain_text("it cannot chat")
        press(page, "An answer in JSON")
        assert json.loads(answers(page)[0])["country"] == "France"
        for part in (".um-advice", ".um-cut"):
            expect(page.locator(part)).to_be_empty()
        tab(page, "Compare")
        verdict = page.locator(".um-verdict")
        press(page, "Guidance or none")
        expect(verdict).to_contain_text("; “Guidance” doubled no word.")
        press(page, "Fixed schedule or APD")
        expect(verdict).to_contain_text("“APD” took")
        press(page, "Irreversible or remasking")
        expect(tokens(page, ".changed").first).to_be_visible()
        assert len({*answers(page, 2)}) == 2
    finally:
        app.close()


def test_each_side_is_named_by_what_differs_and_one_control_owns_each_value(visit, guided):
    page = visit()
    tab(page, "Compare")
    names = page.locator(".um-canvases h3")
    change(page, "Both", length=16, steps=2)
    press(page)
    expect(names).to_have_text(["Guidance", "No guidance"])
    change(page, "Right", steps=1)
    press(page)
    labels = ["Steps 2, Choice viterbi", "Steps 1, Choice independent"]
    expect(names).to_have_text(labels)
    assert [run["label"] for run in ran(page)] == labels
    expect(page.locator(".um-verdict")).to_contain_text(
        f"“{labels[1]}” took 1 model call against 2"
    )
    expect(page.locator("#um-hint")).to_be_hidden()
    for side, steps in (("Left", "2"), ("Right", "1"), ("Both", "")):
        change(page, side)
        expect(setting(page, "steps")).to_have_value(steps)

    change(page, "Both", steps=1)
    change(page, "Left", preset="guided")
    change(page, "Right", choice="viterbi", preset="fluent")
    press(page)
    expect(names).to_have_text(["Guided", "Fluent"])
    asked = {"length": 16, "steps": 1}
    expected = [guided.generate(PROMPTS[1], preset=name, **asked) for name in ("guided", "fluent")]
    assert answers(page, 2) == [result.text for result in expected]
    change(page, cfg_scale=-1)
    press(page, state="error")
    expect(page.locator(".um-error")).to_contain_text("Fluent, CFG scale -1: cfg_scale must")


def test_a_verdict_says_only_what_was_counted(visit, tmp_path):
    trace, page = json.loads((ROOT / "tests/formats/v2/comparison.json").read_text()), visit()
    undecided = "The answers differ. Read both: no count here can tell which is better."
    for left, right, verdict in [
        (
            ("So, so it is.\n\n\nYes", 4),
            ("It is is a A cat", 2),
            "“Edit” wrote “is is” and “a A”; “Leap” doubled no word. "
            "“Edit” took 2 model calls against 4.",
        ),
        (("in the end, in the end", 3), ("of cat blue by", 3), undecided),
        (("its canals", 3), ("References.\n\nsterdam.", 3), undecided),
        (("She had had enough", 3), ("so that that one is in in-laws", 3), undecided),
        (("She had had enough", 3), ("She enough", 3), undecided),
        (("Hi", 3), ("Hi", 3), "The answers are the same."),
        (("Hi", 9), (" ", 1), "Edit gave an empty answer, so there is nothing to compare."),
    ]:
        for run, (text, forwards) in zip(trace["runs"], (left, right), strict=True):
            run["result"] |= {"text": text, "forwards": forwards}
        (tmp_path / "trace.json").write_text(json.dumps(trace))
        upload(page, tmp_path / "trace.json")
        expect(page.locator(".um-verdict")).to_have_text(verdict)


def test_little_is_shown_before_a_first_run(visit, served):
    page = visit(url=served)
    for name in ("Generate", "Compare", "Edit"):
        tab(page, name)
        assert page.locator("#um-app :disabled:visible").count() <= 3
        expect(button(page, "Share and save")).to_be_hidden()
    expect(page.locator(".um-stage")).to_be_hidden()
    presets = setting(page, "preset").locator("option").all_text_contents()
    assert "Careful" in presets
    assert not {"Careful blocks", "Original Space", "SDAR"} & {*presets}
    expect(page.locator("footer button:visible", has_text="Settings")).to_have_count(0)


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


def test_a_phone_shows_both_answers_whole(visit):
    page = visit(screen=PHONE)
    tab(page, "Compare")
    change(page, "Both", length=96, steps=4, min_tokens=96)
    press(page)
    scrubber = page.get_by_role("slider", name="Step", exact=True)
    for part in (tokens(page).first, scrubber, button(page, "Stop")):
        expect(part).to_be_in_viewport(ratio=0.99)
    for part in page.locator(".um-canvas, .um-panel:visible, .um-pane").all():
        assert part.evaluate("(node) => node.scrollHeight <= node.clientHeight")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    upload(page, ROOT / "LICENSE")
    expect(page.locator("#um-toast")).to_be_in_viewport(ratio=1)


def test_a_run_displays_itself_in_a_notebook(context, guided):
    run, page = guided.trace(PROMPTS[1], **SHORT), context.new_page()
    page.set_content(run._repr_html_())
    frame = page.frame_locator("iframe")
    expect(frame.locator(".um-counter")).to_have_text("Step 4 of 4")
    expect(frame.locator(".um-canvas")).to_contain_text(run.result.text)
    frame.get_by_text("Details").click()
    expect(frame.locator(".um-lattice svg")).to_be_visible()
    page.close()
