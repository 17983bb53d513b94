"""The page's state stays true, with a slow network and an impatient hand."""

import json
import time

import jsonschema
import pytest
from pages import (
    LONG,
    SHORT,
    answers,
    button,
    change,
    click,
    copied,
    everywhere,
    press,
    prompt,
    ran,
    reaches,
    reload,
    say,
    setting,
    spot,
    tab,
    tokens,
    upload,
    watch_controls,
)
from playwright.sync_api import expect
from support import PROMPTS, ROOT, server_process, until


def settles(forwards, delay):
    """Once every message has arrived, no forward follows."""
    time.sleep(0.5 + 2.5 * delay / 1000)
    paid = len(forwards.seen)
    time.sleep(0.5)
    return len(forwards.seen) == paid < 100


def sent(page):
    return [message["content"] for message in ran(page)[0]["messages"]]


@everywhere
def test_nothing_moves_so_a_click_where_stop_was_stops(visit, hold, where):
    page = visit(**where, **LONG | {"length": 96, "steps": 3})
    go, stop, redo, new_chat = (
        spot(button(page, n)) for n in ("Generate", "Stop", "Redo", "New chat")
    )
    moved = watch_controls(page)
    go(times=2)
    reaches(page, "done")
    (answer,) = answers(page)

    held = hold()
    redo(times=2)
    stop()
    reaches(page, "stopped")
    redo()
    reaches(page, "running")
    stop()
    reaches(page, "stopped")
    held.set()
    expect(page.locator(".um-counter")).to_contain_text("unfinished")
    expect(page.locator(".um-turn")).to_have_text([PROMPTS[1], answer])

    new_chat(times=2)
    expect(page.locator(".um-turn")).to_have_count(0)
    spot(button(page, "Undo"))()
    expect(page.locator(".um-turn")).to_have_text([PROMPTS[1], answer])
    assert not moved()


@pytest.mark.parametrize("delay", [0, 900])
def test_stop_ends_the_run_on_the_server_however_soon(visit, forwards, delay):
    page, forwards.pause = visit(delay=delay, commit="schedule", **LONG), 0.1
    click(page, "Generate")
    press(page, "Stop", "stopped")
    assert settles(forwards, delay)
    click(page, "Redo")
    until(lambda: 0 < tokens(page, ".mask").count() <= 197)
    press(page, "New chat", "empty")
    assert settles(forwards, delay)


@everywhere
def test_typed_text_is_never_lost(visit, hold, where):
    page, held = visit(**where), hold()
    button(page, "An answer in JSON").scroll_into_view_if_needed()
    go, stop, json_example = (
        spot(button(page, n)) for n in ("Generate", "Stop", "An answer in JSON")
    )
    go()
    prompt(page).fill("Second")
    go()
    stop()
    held.set()
    prompt(page).fill("A draft")
    click(page, "Remove Length 16")
    prompt(page).click()
    json_example(times=2)
    reaches(page, "done")
    asked = [PROMPTS[1], "Second", "Describe Paris as JSON."]
    expect(page.locator(".um-turn")).to_have_text(asked)
    expect(prompt(page)).to_have_value("A draft")
    assert sent(page) == ["\n\n".join(asked)]

    setting(page, "seed").fill("1 length=8")
    press(page, state="error")
    expect(page.locator(".um-error")).to_contain_text("seed must be a valid integer")
    expect(prompt(page)).to_have_value("A draft")
    upload(page, ROOT / "tests/formats/v2/comparison.json")
    click(page, "Undo")
    expect(prompt(page)).to_have_value("A draft")
    expect(page.locator(".um-turn.user")).to_have_text(asked)


@everywhere
def test_whatever_shapes_the_next_run_is_in_view(visit, where):
    page = visit(**where)
    page.get_by_label("System prompt").fill("Be kind.")
    press(page)
    assert sent(page) == ["Be kind.", PROMPTS[1]]
    click(page, "New chat")
    page.evaluate("scrollTo(0, 0)")
    for name in ("System prompt", "Seed 1"):
        spot(button(page, f"Remove {name}"))()
    say(page, PROMPTS[0])
    assert sent(page) == [PROMPTS[0]]
    assert ran(page)[0]["settings"]["seed"] != 1


def test_a_chat_lasts_and_is_all_that_is_sent(visit):
    page = visit(PROMPTS[2], min_tokens=4)
    press(page)
    said = [PROMPTS[2], copied(page, "Copy answer"), PROMPTS[2]]
    prompt(page).fill(PROMPTS[2])
    page.keyboard.press("Enter")
    reaches(page, "done")
    press(page, "Redo")
    assert sent(page) == said
    said.append(copied(page, "Copy answer"))
    tab(page, "Compare")
    expect(page.locator("#um-summary")).to_contain_text("The chat's 4 messages")
    say(page, "Hi")
    assert sent(page) == [*said, "Hi"]
    tab(page, "Generate")
    press(page, "What do you know about Amsterdam?")
    assert sent(page) == [*said, "What do you know about Amsterdam?"]


def test_each_tab_has_its_own_result_and_format(visit, served):
    page = visit(url=served)
    press(page, "An answer in JSON")
    schema, (answer,) = setting(page, "json_schema"), answers(page)
    jsonschema.validate(json.loads(answer), json.loads(schema.input_value()))
    tokens(page, ".constrained").first.click()
    expect(page.get_by_role("dialog")).to_contain_text("the output format rules that out")
    change(page, format="json_schema")
    for name in ("Edit", "Compare"):
        tab(page, name)
        reaches(page, "empty")
        expect(setting(page, "format")).to_have_value("")
    change(page, format="one_of", one_of="an owl\na fox")
    press(page)
    assert {*answers(page, 2)} <= {"an owl", "a fox"}
    tab(page, "Generate")
    assert answers(page) == [answer]

    schema.fill('{"type": "object"\n "title": "x"}')
    press(page, "Redo", "error")
    expect(page.locator(".um-error")).to_contain_text("not valid JSON at line 2, column 2")
    expect(page.locator(".um-canvases")).to_have_css("opacity", "0.35")
    schema.fill("")
    press(page, "Redo")
    assert isinstance(json.loads(answers(page)[0]), dict)


def test_an_examples_format_ends_with_it(visit, served):
    page = visit(url=served)
    for name in ("An answer in JSON", "Redo"):
        press(page, name)
        assert ran(page)[0]["settings"]["json_schema"]
    say(page, PROMPTS[0])
    assert ran(page)[0]["settings"]["json_schema"] is None


@pytest.mark.parametrize("delay", [0, 400])
def test_refused_examples_are_not_sent_and_a_preset_keeps_a_typed_length(visit, delay):
    page = visit(delay=delay)
    change(page, length="many")
    for name in ("What do you know about Amsterdam?", "An answer in JSON"):
        click(page, name)
    reaches(page, "error")
    change(page, length=12, preset="fast")
    press(page)
    assert sent(page) == [PROMPTS[1]]
    assert ran(page)[0]["settings"]["length"] == 12


def test_a_reload_keeps_every_result_and_says_that_it_ended_a_run(visit, hold):
    page = visit()
    tab(page, "Compare")
    press(page, "Guidance or none")
    compared, held = ran(page), hold()
    tab(page, "Generate")
    press(page, state="running")
    reload(page)
    held.set()
    reaches(page, "stopped")
    expect(page.locator(".um-notes")).to_contain_text("ended when the page was reloaded")
    expect(page.locator(".um-turn")).to_have_text(PROMPTS[1])
    tab(page, "Compare")
    assert ran(page) == compared


def test_what_runs_is_what_is_shown(visit):
    page = visit(delay=400)
    page.evaluate("""() => {
        const box = document.querySelector("#um-setting-preset");
        for (box.value of ["fluent", "fast"]) box.dispatchEvent(new Event("input"));
        document.querySelector("#um-go").click();
    }""")
    reaches(page, "done")
    settings = ran(page)[0]["settings"]
    expect(page.locator("#um-summary b")).to_have_text("Fast")
    assert settings["commit"] == "threshold"
    for name in ("length", "steps", "block_length", "commit", "cache", "top_k", "choice"):
        expect(setting(page, name)).to_have_value(str(settings[name]))

    change(page, preset="fluent")
    expect(setting(page, "threshold")).to_be_disabled()
    setting(page, "choice").select_option("independent")
    expect(setting(page, "order")).to_have_value("confidence")
    setting(page, "cfg_scale").fill("-1")
    expect(page.locator("#um-fault")).to_contain_text("cfg_scale must be")
    click(page, "Remove Choice independent")
    expect(setting(page, "choice")).to_have_value("viterbi")
    expect(setting(page, "order")).to_have_value("path_probability")


def test_lists_and_objects_can_be_typed_and_come_back_from_a_link(visit):
    page, typed = visit(), {"ban": "rain\nvery good", "logit_bias": '{"13": -2.5}', "stop": "[END]"}
    for name, text in typed.items():
        setting(page, name).fill(text)
    setting(page, "temperature").fill("0.5")
    press(page)
    settings = ran(page)[0]["settings"]
    assert [settings[name] for name in typed] == [["rain", "very good"], {"13": -2.5}, ["[END]"]]
    assert settings["choice"] == "sample"
    linked = visit(url=copied(page, "Copy link"))
    assert {name: setting(linked, name).input_value() for name in typed} == typed


def test_a_long_comparison_draws_at_most_once_a_frame(visit):
    page = visit()
    tab(page, "Compare")
    for side, n in (("Left", 100), ("Right", 400)):
        change(page, side, length=n, steps=n, early_stop=False, cache="dual")
    page.evaluate("""() => {
        window.counts = { draws: 0, frames: 0 };
        new MutationObserver((all) => { counts.draws += all.length; })
            .observe(document.querySelector(".um-counter"), { childList: true });
        (function frame() { counts.frames++; requestAnimationFrame(frame); })();
    }""")
    press(page)
    counts = page.evaluate("window.counts")
    assert 2 < counts["draws"] <= min(counts["frames"], 402)


def test_a_dead_server_does_not_leave_the_page_decoding(visit):
    with server_process("-m", "unmask", "serve") as url:
        page = visit(url=url, delay=400)
        for name in ("length", "steps"):
            setting(page, name).fill("1024")
        setting(page, "early_stop").uncheck()
        press(page, state="running")
    reaches(page, "error")
    expect(page.locator(".um-error")).to_contain_text("The server")
    expect(page.get_by_role("button", name="Stop", exact=True)).to_be_disabled()


def test_two_visitors_at_once(visit, hold, guided):
    settings = SHORT | {"steps": 16, "early_stop": False}
    expected = [[guided.generate(text, **settings).text] for text in PROMPTS[1:3]]
    pages, held = [visit(text, **settings) for text in PROMPTS[1:3]], hold()
    for page in pages:
        press(page, state="running")
    held.set()
    for page in pages:
        reaches(page, "done")
    assert [*map(answers, pages)] == expected
