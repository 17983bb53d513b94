"""The page, in real Chromium."""

import json
import re
import shlex

import jsonschema
import pytest
from pages import (
    HOSTILE,
    SHORT,
    answers,
    click,
    copied,
    press,
    ran,
    reaches,
    saved,
    seek,
    setting,
    tab,
    tokens,
    upload,
)
from playwright.sync_api import expect
from support import EOS, LLADA, PROMPTS, ROOT, free_port

import unmask
from unmask.web.page.actions import Actions
from unmask.web.worker import Worker


def test_generate_replay_and_explain_a_token(visit, guided, forwards):
    frames = [*guided.stream(PROMPTS[1], **SHORT)]
    page, result = visit(), frames[-1].result
    expect(page.locator(".um-loaded")).to_contain_text(str(LLADA))
    expect(page.locator("#um-rate")).to_have_text("4 tokens a step")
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
    expect(tokens(page, ".mask").first).not_to_have_attribute("data-guess", "")
    page.get_by_label("Show guesses").uncheck()
    expect(tokens(page, ".mask").first).to_have_attribute("data-guess", "")
    overruled = next(one for one in frames[0].predictions if one.overruled)
    tokens(page).first.focus()
    for _ in range(overruled.position):
        page.keyboard.press("ArrowRight")
    inspector = page.locator(".um-sides .um-inspector")
    expect(inspector).to_contain_text(f"Position {overruled.position + 1} ")
    expect(inspector).to_contain_text("Guidance overruled")
    expect(inspector.locator("tr")).to_have_count(1 + len(overruled.candidates))
    won = next(one for one in overruled.candidates if one.token_id == overruled.token_id)
    expect(inspector.locator(".um-won")).to_contain_text(f"{abs(won.ngram_term):.2f}")

    lattice, label = (
        page.locator(".um-sides .um-lattice"),
        guided._engine.checkpoint.tokenizer.label,
    )
    drawn = [
        frames[0].predictions[int(n) - 1] for n in lattice.locator(".um-place").all_text_contents()
    ]
    assert overruled in drawn
    for kind, ids in (
        ("chosen", [p.token_id for p in drawn]),
        ("own", [p.candidates[0].token_id for p in drawn]),
    ):
        expect(lattice.locator(f".um-node.{kind} title")).to_have_text(
            [label(i).replace(" ", "␣") for i in ids]
        )

    by_step = tokens(page, ".fresh").last.get_attribute("style")
    page.get_by_label("Colour by").select_option("confidence")
    expect(page.locator(".um-scale")).to_contain_text("unsure")
    assert tokens(page, ".fresh").last.get_attribute("style") != by_step
    click(page, "Play")
    expect(page.get_by_role("button", name="Pause")).to_be_visible()
    expect(page.locator(".um-counter")).to_have_text(f"Step {len(frames)} of {len(frames)}")
    assert len(forwards.seen) == paid


def test_a_chat_lasts_and_is_all_that_is_sent(visit):
    page = visit(PROMPTS[2], min_tokens=4)
    setting(page, "system-box").locator("summary").click()
    page.get_by_label("System prompt").fill("Be kind.")

    def sent():
        return [message["content"] for message in ran(page)[0]["messages"]]

    press(page)
    said = ["Be kind.", PROMPTS[2], copied(page, "Copy answer"), PROMPTS[2]]
    page.get_by_label("Prompt", exact=True).fill(PROMPTS[2])
    page.keyboard.press("Enter")
    reaches(page, "done")
    assert sent() == said
    press(page, "Redo")
    assert sent() == said
    said.append(copied(page, "Copy answer"))
    tab(page, "Infill")
    press(page)
    assert sent() == []
    page.reload()
    tab(page, "Compare")
    page.get_by_label("Prompt", exact=True).fill("Hi")
    press(page)
    assert sent() == [*said, "Hi"]
    tab(page, "Generate")
    expect(page.locator(".um-turn")).to_have_text(said[1:])
    press(page, "What do you know about Amsterdam?")
    assert sent() == [*said, "What do you know about Amsterdam?"]


def test_comparisons_explain_themselves(visit, guided):
    page = visit()
    tab(page, "Compare")
    press(page, "Irreversible or remasking")
    expect(tokens(page, ".reopened").first).to_be_attached()
    press(page, "Fixed schedule or APD")
    expect(page.locator(".um-sides figcaption").last).to_contain_text("threshold 0.")
    press(page, "Guidance or none")
    expect(page.locator(".um-canvases h3")).to_have_text(["Guidance", "No guidance"])
    expect(page.locator("#um-look-for")).to_contain_text("Look for doubled words")
    left, right = (run["settings"] for run in ran(page))
    assert {name for name in left if left[name] != right[name]} == {"ngram_weight"}

    page.get_by_label("Right preset").select_option("llada")
    for side in ("Left", "Right"):
        page.get_by_label(f"{side} length").fill("16")
        page.get_by_label(f"{side} steps").fill("1")
    press(page)
    runs = [
        guided.trace(PROMPTS[1], length=16, steps=1, preset=name) for name in ("guided", "llada")
    ]
    assert answers(page, 2) == [run.result.text for run in runs]
    overruled = sum(one.overruled for one in runs[0].frames[0].predictions)
    expect(page.locator(".um-outcome")).to_contain_text(
        re.compile(f"Guidance: 1 forward, .* {overruled} tokens? overruled.*Careful: ")
    )
    expect(tokens(page, ".differs").first).to_be_visible()
    expect(page.locator(".um-figures tr", has_text="Seed").locator("td")).to_have_text(["1", "1"])
    page.get_by_label("Right settings").fill("top_p=7")
    press(page, state="error")
    expect(page.get_by_role("alert")).to_contain_text("Careful, changed: top_p must")


def test_infill_keeps_the_given_text_and_points_out_a_mistyped_hole(visit):
    page = visit()
    tab(page, "Infill")
    expect(page.locator("#um-prompt")).to_be_hidden()
    page.get_by_label("Text with holes").fill(f"[MASK] old [MASK*2] 蜜\n\t{HOSTILE}[MASK 2]")
    press(page)
    assert re.fullmatch(
        rf".+ old .+ 蜜\n\t{re.escape(HOSTILE)}.MASK 2.", answers(page)[0], re.DOTALL
    )
    expect(page.locator(".um-advice")).to_contain_text("'[MASK 2]' is kept as text")
    seek(page, 0)
    expect(tokens(page, ".mask")).to_have_count(3)
    assert "".join(tokens(page, ".given").all_text_contents()) == f" old 蜜\n\t{HOSTILE}[MASK 2]"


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


def test_the_json_example_works_in_one_click(visit, served):
    page = visit(url=served)
    press(page, "An answer in JSON")
    expect(setting(page, "format")).to_have_value("json_schema")
    jsonschema.validate(
        json.loads(answers(page)[0]), json.loads(setting(page, "json_schema").input_value())
    )
    tokens(page, ".constrained").first.click()
    expect(page.locator(".um-sides .um-inspector")).to_contain_text("The output format chose it")
    setting(page, "format").select_option("one_of")
    setting(page, "one_of").fill("an owl\na fox")
    press(page, "Redo")
    assert answers(page)[0] in ("an owl", "a fox")


@pytest.mark.parametrize("sides", [1, 2])
def test_python_a_command_and_a_link_carry_the_whole_run(visit, cli, capfd, sides):
    seed = 2**53 + 1
    page = visit(
        "-It's $HOME; `a` & b",
        choice="sample",
        temperature=2,
        repetition="risk",
        stop=["'x y'"],
        seed=seed,
    )
    if sides == 2:
        tab(page, "Compare")
        page.get_by_label("Right settings").fill("regex='[a-z ,]{9}' choice=sample temperature=1")
    press(page)
    runs = ran(page)
    printed = "".join(run["result"]["text"] + "\n" for run in runs)
    commands = copied(page, "Copy as command").split(" &&\n")
    assert "".join(cli(*shlex.split(command)[1:]).out for command in commands) == printed
    exec(copied(page, "Copy as Python"), {})
    assert capfd.readouterr().out == printed
    linked = visit(url=copied(page, "Copy link"))
    press(linked)
    assert answers(linked, sides) == answers(page, sides)
    assert [(run["label"], run["settings"]["seed"]) for run in ran(linked)] == [
        (run["label"], seed) for run in runs
    ]


def test_links_from_the_first_release_and_to_a_short_infill(visit, served):
    shared = json.loads((ROOT / "tests/formats/v1/expected.json").read_text())["shared"]
    page = visit(url=f"{served}/{shared['link']}")
    press(page)
    assert copied(page, "Copy answer") == shared["text"]
    expect(page.locator(".um-sides .um-inspector")).to_contain_text("drawn at random")
    page = visit(url=served + '/?infill=It is [MASK*2].&settings={"steps":2,"block_length":32}')
    press(page)
    assert ran(page)[0]["result"]["forwards"] == 2
    reaches(visit(url=served + '/?prompt=Hi&settings={"ste'), "error")


def test_an_opened_trace_restores_the_form_and_a_hostile_one_stays_text(visit, cli, tmp_path):
    page, path = visit(PROMPTS[0], seed=9), tmp_path / "trace.json"
    stored = json.loads((ROOT / "tests/formats/v1/comparison.json").read_text())["runs"]
    upload(page, ROOT / "tests/formats/v1/comparison.json")
    expect(page.get_by_role("status").first).to_contain_text(
        "A trace of tests/reference/tiny-llada"
    )
    expect(page.get_by_role("tab", name="Compare")).to_have_attribute("aria-selected", "true")
    press(page)
    for now, then in zip(ran(page), stored, strict=True):
        assert (now["messages"], now["result"]["text"]) == (
            then["messages"],
            then["result"]["text"],
        )
        assert now["settings"]["seed"] == then["settings"]["seed"]
    assert cli("replay", saved(page)).out.splitlines() == answers(page, 2)

    trace = json.loads((ROOT / "tests/formats/trace-v1.json").read_text())
    (run,) = trace["runs"]
    run["label"] = run["model"] = run["result"]["text"] = run["result"]["reasoning"] = HOSTILE
    run["steps"][0]["changed"][0][1] = run["steps"][0]["predictions"][0]["candidates"][0][1] = (
        HOSTILE
    )
    path.write_text(json.dumps(trace))
    upload(page, path)
    expect(page.locator(".um-canvases h3")).to_have_text(HOSTILE)
    tokens(page).first.click()
    assert answers(page) == [HOSTILE]
    expect(page.locator(".um-turn").last).to_have_text(run["messages"][-1]["content"])
    replay = saved(page, "Save HTML replay").read_text()
    assert saved(page, "Save GIF").read_bytes().startswith(b"GIF89a")
    assert "<script" not in saved(page, "Save SVG").read_text()
    path.write_text(json.dumps(trace)[:-20])
    upload(page, path, "error")
    expect(page.get_by_role("alert")).to_contain_text("trace.json is not valid JSON")

    page.goto("data:text/html,")
    page.set_content(replay)
    assert answers(page) == [HOSTILE]


def test_a_run_displays_itself_in_a_notebook(context, guided):
    run, page = guided.trace(PROMPTS[1], **SHORT), context.new_page()
    page.set_content(run._repr_html_())
    frame = page.frame_locator("iframe")
    expect(frame.locator(".um-counter")).to_have_text("Step 4 of 4")
    expect(frame.locator(".um-canvas")).to_contain_text(run.result.text)
    expect(frame.locator(".um-lattice svg")).to_be_visible()
    page.close()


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


def test_a_phone_shows_both_canvases_and_the_scrubber_and_keeps_stop_at_hand(visit, forwards):
    page, forwards.pause = visit(), 0.15
    page.set_viewport_size({"width": 390, "height": 700})
    tab(page, "Compare")
    for side in ("Left", "Right"):
        page.get_by_label(f"{side} settings").fill("early_stop=false")
    press(page, state="running")
    expect(page.get_by_role("button", name="Stop", exact=True)).to_be_in_viewport()
    reaches(page, "done")
    for part in (
        *page.locator(".um-canvas").all(),
        page.get_by_role("slider", name="Step", exact=True),
    ):
        expect(part).to_be_in_viewport(ratio=0.99)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    upload(page, ROOT / "LICENSE", "error")
    expect(page.get_by_role("alert")).to_be_in_viewport()


def test_the_feed_only_grows_and_not_with_the_square_of_the_steps(guided):
    actions = Actions(Worker(guided._engine))

    def size(n):
        edits = {"length": str(n), "steps": str(n), "block_length": str(n), "early_stop": False}
        asked = {
            "page": "p",
            "number": n,
            "messages": "Hi",
            "sides": [{"preset": "llada", "edits": edits}],
        }
        sent = ""
        for feed in actions.play(json.dumps(asked)):
            assert feed.startswith(sent)
            sent = feed
        assert sent.count('"kind":"step"') == n
        return len(sent)

    assert size(128) * 3 > size(384)


def test_an_edited_token_is_marked_and_names_what_it_replaced(visit, guided):
    asked = {"preset": "llada2.1-fast", "block_length": 16, "temperature": 2, "early_stop": False}
    frames = [*guided.stream(PROMPTS[1], **SHORT | asked)]
    step = next(number for number, frame in enumerate(frames) if frame.edited)
    page, position = visit(**asked), frames[step].edited[0]
    press(page)
    seek(page, step)
    expect(tokens(page, ".edited")).to_have_count(0)
    seek(page, step + 1)
    expect(tokens(page, ".edited")).to_have_count(len(frames[step].edited))
    tokens(page).nth(position).focus()
    was = frames[step - 1].pieces[position].replace(" ", "␣")
    expect(page.locator(".um-inspector").first).to_contain_text(f"in place of “{was}")
