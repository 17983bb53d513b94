"""Animations, and the feed that the viewer is sent."""

import json
from xml.etree import ElementTree

import pytest
from support import PROMPTS

from unmask.errors import UnmaskError
from unmask.runs import exports
from unmask.runs.film import film_of
from unmask.web.page.actions import Actions
from unmask.web.page.ledger import Ledger
from unmask.web.page.player import Player
from unmask.web.worker import Worker


def words_of_each_frame(run):
    """Below the title and the prompt."""
    frames = film_of([run._recorded]).frames[1:]
    return ["".join(mark.text for mark in frame[2:]).replace("∎", "") for frame in frames]


@pytest.mark.parametrize(
    "asked",
    [
        {"length": 16, "steps": 8, "remask": 2, "min_tokens": 16, "temperature": 2},
        {"length": 8, "steps": 4, "max_length": 24, "min_tokens": 8},
        {"infill": "The [MASK*?] looks at the [MASK*0-4]."},
    ],
    ids=["remasking", "growing", "holes"],
)
def test_each_frame_of_an_animation_holds_whole_tokens(guided, asked):
    run = guided.trace(None if "infill" in asked else PROMPTS[1], seed=1, **asked)
    shown = words_of_each_frame(run)
    for words, frame in zip(shown, run.frames, strict=True):
        whole = "".join(filter(None, frame.pieces))
        assert words == whole[: len(words)]
        assert words == whole or whole[len(words) :].startswith("<|")
    assert shown[-1] == run.result.text
    assert all(exports.exported([run._recorded], suffix) for suffix in (".gif", ".html"))


def test_an_animation_has_a_key_and_names_what_its_font_cannot_draw(guided):
    run = guided.trace("蜜蜂", preset="guided", length=16, steps=2)._recorded
    key = ElementTree.fromstring(exports.exported([run], ".svg")).findall("{*}text")
    assert [one.text for one in key] == [
        "masked",
        "early",
        "late",
        "chosen over the model's favourite",
    ]
    with pytest.raises(UnmaskError, match=r"cannot draw '蜂', '蜜'; save the run as SVG"):
        exports.exported([run], ".gif")


def test_the_feed_only_grows_and_not_with_the_square_of_the_steps(guided):
    player = Player(Worker(guided._engine), Ledger())

    def size(n):
        edits = {"length": str(n), "steps": str(n), "block_length": str(n), "early_stop": False}
        sides = [{"preset": "llada", "edits": edits}]
        sent = ""
        for feed in player.play(
            json.dumps({"page": "p", "number": n, "messages": "Hi", "sides": sides})
        ):
            assert feed.startswith(sent)
            sent = feed
        assert sent.count('"kind":"step"') == n
        return len(sent)

    assert size(128) * 3 > size(384)


def test_json_with_a_null_schema_is_refused(guided):
    side = {"preset": "llada", "edits": {"format": "json_schema", "json_schema": " null "}}
    sent = {"page": "p", "number": 1, "messages": "Hi", "sides": [side]}
    *_, feed = Player(Worker(guided._engine), Ledger()).play(json.dumps(sent))
    assert "The schema is null" in json.loads(feed.splitlines()[-1])["error"]


def test_a_link_from_a_server_with_other_tables_says_so(guided):
    query = '?v=2&prompt=Hi&settings={"choice":"viterbi","tables":"expanded"}'
    form = Actions(Worker(guided._engine), Ledger()).call({"do": "link", "query": query})["form"]
    assert "the n-gram tables 'expanded', and this server has only 'tables'" in form["fault"]
    assert form["prompt"] == "Hi"


@pytest.mark.parametrize(("more", "room"), [("", 2), ("&infill=a[MASK]", 1)])
def test_a_link_with_more_runs_than_the_page_holds_says_so(guided, more, room):
    def opened(count):
        sides = json.dumps([{"label": str(n), "settings": {}} for n in range(count)])
        sent = {"do": "link", "query": f"?sides={sides}{more}"}
        return Actions(Worker(guided._engine), Ledger()).call(sent)["form"]

    assert "fault" not in opened(room)
    assert opened(3)["sides"] == opened(room)["sides"]
    assert opened(3)["fault"] == f"The link holds 3 runs; the page has room for {room}."
