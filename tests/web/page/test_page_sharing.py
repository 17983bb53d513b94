"""Links, traces, Python and commands from the page, in real Chromium."""

import json
import shlex
import warnings
from urllib.parse import urlencode
from xml.etree import ElementTree

import pytest
from pages import (
    HOSTILE,
    SHORT,
    answers,
    change,
    copied,
    press,
    prompt,
    ran,
    saved,
    tab,
    tokens,
    upload,
)
from playwright.sync_api import expect
from support import PROMPTS, ROOT, free_port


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
        change(page, "Both", seed=seed)
        change(page, "Right", format="regex", regex="[a-z ,]{9}", choice="sample", temperature=1)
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


def form(page):
    expect(page.locator("#um-summary b")).to_contain_text(" against ")
    return page.locator(
        "#um-summary > :not(:has-text('Seed')), #um-differences td"
    ).all_text_contents()


def test_each_side_comes_back_as_it_was_from_a_link_and_from_a_trace(visit, served):
    page = visit()
    tab(page, "Compare")
    press(page, "Irreversible or remasking")
    assert form(visit(url=copied(page, "Copy link"))) == form(page)
    page.bring_to_front()
    change(page, "Left", preset="fluent", seed=1, pair_score="pmi", repetition="off")
    change(page, "Right", seed=2)
    change(page, "Both", format="json_schema")
    press(page)
    assert [run["settings"]["seed"] for run in ran(page)] == [1, 2]
    before, trace, other = form(page), saved(page), visit(url=copied(page, "Copy link"))
    assert form(other) == before
    press(other, "Guidance or none")
    upload(other, trace)
    assert form(other) == before


def test_an_opened_trace_restores_the_form_and_a_hostile_one_stays_text(visit, cli, tmp_path):
    page, path = visit(PROMPTS[0], seed=9), tmp_path / "trace.json"
    stored = json.loads((ROOT / "tests/formats/v1/comparison.json").read_text())["runs"]
    upload(page, ROOT / "tests/formats/v1/comparison.json")
    expect(page.locator("[data-part=message]")).to_contain_text(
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
    page.keyboard.press("Escape")
    assert answers(page) == [HOSTILE]
    expect(page.locator(".um-turn").last).to_have_text(run["messages"][-1]["content"])
    replay = saved(page, "Save HTML replay").read_text()
    assert saved(page, "Save GIF").read_bytes().startswith(b"GIF89a")
    assert "<script" not in saved(page, "Save SVG").read_text()
    path.write_text(json.dumps(trace)[:-20])
    upload(page, path)
    expect(page.locator("#um-toast")).to_contain_text("trace.json is not valid JSON")

    page.goto("data:text/html,")
    page.set_content(replay)
    assert answers(page) == [HOSTILE]


def test_links_of_the_earlier_releases_give_the_same_text(visit, served):
    first, second = (
        json.loads((ROOT / f"tests/formats/{version}/expected.json").read_text())
        for version in ("v1", "v2")
    )
    page = visit(url=served)

    def follow(link):
        page.goto(f"{served}/{link}")
        page.wait_for_selector("#um-app[data-ready]")

    for shared in (first["shared"], second["shared"], second["comparison"]):
        follow(shared["link"])
        press(page)
        texts = shared.get("texts") or [shared["text"]]
        assert [run["result"]["text"] for run in ran(page)] == texts
    follow(second["infill"]["link"])
    press(page, "Fill holes")
    assert copied(page, "Copy text") == second["infill"]["text"]
    follow('?prompt=Hi&settings={"ste')
    expect(page.locator("#um-toast")).to_contain_text("The link is cut short")


def test_copied_python_gives_no_warning(visit, served, capfd):
    page = visit(url=served)
    tab(page, "Compare")
    press(page, "Guidance or none")
    with warnings.catch_warnings(action="error", category=UserWarning):
        exec(copied(page, "Copy as Python"), {})
    assert capfd.readouterr().out == "".join(run["result"]["text"] + "\n" for run in ran(page))


def test_a_long_svg_is_whole_and_a_cut_link_or_trace_is_refused(visit, tmp_path):
    page = visit(length=500, steps=4, block_length=500, min_tokens=500)
    press(page)
    texts = ElementTree.parse(saved(page, "Save SVG")).findall("{*}g[@opacity='1']/{*}text")
    drawn = sorted((int(one.get("y")), int(one.get("x")), one.text) for one in texts)
    assert "".join(text for *_, text in drawn).endswith(answers(page)[0].replace("\n", "↵"))

    trace, link = json.loads(saved(page).read_text()), copied(page, "Copy link")
    del trace["runs"][0]["steps"][1]
    (tmp_path / "trace.json").write_text(json.dumps(trace))
    upload(page, tmp_path / "trace.json")
    expect(page.locator("#um-toast")).to_contain_text("a step is missing")
    for end in (link.index("prompt=") + 10, link.index("&settings")):
        expect(visit(url=link[:end]).locator("#um-toast")).to_contain_text("The link is cut short")


def test_on_a_space_a_link_points_at_its_page_and_a_reload_does_not_follow_it_again(
    visit, guided, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setenv("SPACE_ID", "owner/name")
        app = guided.serve(port=free_port(), block=False)
    try:
        link = f"{app.local_url}?{urlencode({'prompt': 'Hi', 'settings': json.dumps(SHORT)})}"
        page = visit(url=link)
        press(page)
        assert copied(page, "Copy link").startswith("https://huggingface.co/spaces/owner/name?v=4&")
        prompt(page).fill("A draft")
        page.goto(link)
        page.wait_for_selector("#um-app[data-ready]")
        expect(prompt(page)).to_have_value("A draft")
    finally:
        app.close()


def test_a_link_to_a_server_with_a_key_opens_after_the_login(context, guided):
    app, page = guided.serve(port=free_port(), block=False, api_key="k"), context.new_page()
    try:
        page.goto(f"{app.local_url}?{urlencode({'prompt': 'Hi', 'settings': json.dumps(SHORT)})}")
        page.get_by_label("username").fill("me")
        page.get_by_label("password").fill("k")
        page.keyboard.press("Enter")
        expect(prompt(page)).to_have_value("Hi")
        press(page)
        assert answers(page) == [guided.generate("Hi", **SHORT).text.strip()]
    finally:
        page.close()
        app.close()
        context.clear_cookies()
