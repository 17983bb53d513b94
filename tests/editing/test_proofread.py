"""Finding the doubtful words of a text."""

import json
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unmask
from unmask.editing.cost import cost_of
from unmask.editing.doubts import edit_distance
from unmask.editing.proofreading import prepare_proofread
from unmask.editing.windows import windows
from unmask.engine.requests import Request

TEXT = "The old fox counts the stars. "
PARTS = ["the ", "old ", "fox", "🦊", "\r\n", "\n\n", "[MASK]", "it’s ", "蜜" * 70, "a/b.c ", "\t"]
texts = st.lists(st.sampled_from(PARTS), max_size=30).map(lambda parts: "".join(parts) + "cat")


def applied(text, suggestion):
    return text[: suggestion.start] + suggestion.replacements[0] + text[suggestion.end :]


@settings(max_examples=20)
@given(texts)
def test_suggestions_point_at_their_text_and_never_overlap(plain, text):
    found = plain.proofread(text, threshold=-1000)
    assert [one.score for one in found] == sorted((one.score for one in found), reverse=True)
    end = 0
    for one in sorted(found, key=lambda one: one.start):
        assert end <= one.start < one.end
        assert text[one.start : one.end] == one.text not in one.replacements
        end = one.end


@settings(max_examples=30)
@given(texts)
def test_every_character_is_judged_in_exactly_one_window(plain, text):
    cut = windows(text, plain._engine.checkpoint)
    assert "".join(one.units[i].text for one in cut for i in one.judged) == "".join(text.split())


def test_the_cost_follows_the_windows_and_not_the_words(guided, forwards):
    engine, text = guided._engine, TEXT * 30
    request = prepare_proofread(engine, text, -1000)
    frames = [*engine.frames(Request.from_dict(json.loads(json.dumps(request.to_dict()))))]
    count = len([*windows(text, engine.checkpoint)])
    assert len(frames) == len(forwards.seen) == cost_of(request).probe_calls == count == 5
    assert max(len(passes) for passes, _ in forwards.seen) <= 9
    assert frames[-1].result.tokens_read == cost_of(request).probe_tokens
    found = json.loads(json.dumps(frames[-1].result.to_dict()))["suggestions"]
    assert max(one["end"] for one in found) > len(text) - len(TEXT)
    (late,) = engine.frames(request, deadline=0)
    assert "only the first part" in late.result.notices[0]


def test_a_text_may_be_longer_than_the_context(plain):
    checkpoint, text = plain._engine.checkpoint, "蜜" * 3000 + TEXT * 400
    calls = prepare_proofread(plain._engine, text).edit["calls"]
    assert max(tokens for tokens, _ in calls) < checkpoint.context < len(text)


def test_code_and_numbers_are_left_alone(plain):
    assert plain.proofread("12 + x_y /usr/bin a@b.org f(x)=3", threshold=-1000) == []


@given(st.text("abc", max_size=5), st.text("abc", max_size=5))
def test_the_edit_distance_is_that_of_its_definition(a, b):
    @cache
    def least(a, b):
        if not a or not b:
            return len(a + b)
        ways = [least(a[1:], b) + 1, least(a, b[1:]) + 1, least(a[1:], b[1:]) + (a[0] != b[0])]
        return min(ways + [least(a[2:], b[2:]) + 1] * (len(a) > 1 and a[:2] == b[1::-1]))

    assert edit_distance(a, b) == least(a, b)


@pytest.mark.parametrize(
    ("text", "threshold", "cause"),
    [
        (5, None, "must be a string"),
        (" \n", None, "is empty"),
        ("a\ud800", None, "not valid Unicode"),
        (TEXT, float("nan"), "threshold must be a number"),
        (TEXT, "high", "threshold must be a number"),
    ],
)
def test_bad_input_is_named(plain, text, threshold, cause):
    with pytest.raises(unmask.UnmaskError, match=cause):
        plain.proofread(text, threshold=threshold)


def test_a_model_that_cannot_see_ahead_refuses_by_name(pangu):
    with pytest.raises(unmask.UnmaskError, match=r"cannot proofread, because .* to the right"):
        pangu.proofread(TEXT)


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        ("She go to the market every morning.", "She goes to the market every morning."),
        (
            "This road is much longer\nthen the old one.",
            "This road is much longer\nthan the old one.",
        ),
        ("We walked to the the station.", "We walked to the station."),
        ("They wanted go home early.", "They wanted to go home early."),
        ("You will recieve a letter next week.", "You will receive a letter next week."),
    ],
)
def test_modernbert_mends_each_kind_of_mistake(modernbert, wrong, right):
    assert applied(wrong, modernbert.proofread(wrong)[0]) == right
    assert modernbert.proofread(right) == []


def test_separate_accents_are_read_as_whole_letters(guided):
    whole, apart = (
        guided.proofread(f"The {word} cat sleep at the barn.", threshold=-30)
        for word in ("caf\xe9", "cafe\u0301")
    )
    assert whole
    assert [(one.replacements, one.score) for one in apart] == [
        (one.replacements, one.score) for one in whole
    ]
