"""Finding the doubtful words of a text."""

import json
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unmask
from unmask.editing.cost import cost_of
from unmask.editing.proofreader import prepare_proofread
from unmask.editing.prose import prose_of
from unmask.editing.slips import edit_distance, letters_apart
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
    assert "".join(one.units[i].text for one in cut for i in one.judged) == "".join(
        prose_of(text).text.split()
    )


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


def judged(text, pipe):
    """The words that may get a suggestion, read from the text at their offsets."""
    units = (one.units[i] for one in windows(text, pipe._engine.checkpoint) for i in one.judged)
    return " ".join(text[unit.start : unit.end] for unit in units if unit.is_word)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Run\n\n```sh\nmv test tests\n```\nnow.", "Run now"),
        ("- Run\n\n  ~~~\n  mv test tests\n  ~~~\n> ```\n> mv a b", "Run"),
        ("Run\n\n    mv test tests\n", "Run"),
        ("Run `mv a b`, ``a ` b c`` or <code>mv a b</code>.", "Run or"),
        ("<pre>\nmv a b\n\nmv a b\n</pre>\n\n<!-- a b c -->\n<p>Go <b>on</b></p>", "Go on"),
        ("---\ntitle: the old fox\n---\nHello", "Hello"),
        ("\ufeff---\ntitle: the old fox\n---\nHello", "Hello"),
        ("\ufeff```\nmv a b\n```\nHello", "Hello"),
        ("See https://a.org/the/fox, <https://a.org/b> or ![an old fox](a.png).", "See or"),
        ('[The _old_ fox](a "b c d") and [a cat][id]\n\n[id]: /a "b c"', "The old fox and a cat"),
        ("**Very** ~~old~~ <em>red</em> fox🦊 un**happy** a_b", "Very old red fox"),
        ("| Old | fox |\n|---|---|\n|red| `a b c` |", "Old fox red"),
        ("> 1. Old\n>    fox\n\nRed\n===", "Old fox Red"),
        ("Dear Sam,\n\n    We saw a fox\nand a cat.", "Dear Sam We saw a fox and a cat"),
    ],
)
def test_only_the_prose_of_a_document_is_judged(plain, text, words, line_end):
    assert judged(text.replace("\n", line_end), plain) == words


@pytest.mark.parametrize(
    "text",
    ["## fox\nfox runs", "- fox\n- fox", "fox\n===\nfox", "<li>fox</li> <li>fox</li>", "`fox` fox"],
)
def test_a_word_is_not_doubled_across_blocks(plain, text):
    assert all("" not in one.replacements for one in plain.proofread(text, threshold=-1000))


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        ("the the", "the"),
        ("the [the fox](url)", "the [fox](url)"),
        ("> the\r\n> the fox", "> the\r\n> fox"),
        ("**the** the fox", "**the** fox"),
    ],
)
def test_deleting_a_doubled_word_leaves_markup_and_lines(plain, wrong, right):
    (deletion,) = (one for one in doubts_in(wrong, plain) if one.replacements == [""])
    assert applied(wrong, deletion) == right


def doubts_in(text, pipe):
    """With deletions that outweigh any doubt about the words beside them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("unmask.editing.doubts._DELETION", -1000)
        return pipe.proofread(text)


@pytest.mark.parametrize(
    "pair",
    [
        "had not",
        "now not",
        "can can't",
        "doesn't does",
        "ever never",
        "safe unsafe",
        "Maria I",
        "Sue She",
    ],
)
def test_a_fix_never_changes_a_negation_or_a_name(pair):
    assert letters_apart(*pair.split()) is None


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
        ("This road is _longer then_ the old one.", "This road is _longer than_ the old one."),
        ("It is [longer then](a.md) the old one.", "It is [longer than](a.md) the old one."),
        ("It is <em>longer then</em> the old one.", "It is <em>longer than</em> the old one."),
        ("We were happier then😀 ever.", "We were happier than😀 ever."),
        ("Read the [the guide](url) first.", "Read the [guide](url) first."),
        ("I think its going to rain.", "I think it's going to rain."),
        ("I think their going to be late.", "I think they're going to be late."),
        ("I’m sure its going to rain.", "I’m sure it’s going to rain."),
        ("You should of told me.", "You should have told me."),
    ],
)
def test_modernbert_mends_each_kind_of_mistake(modernbert, wrong, right):
    assert applied(wrong, modernbert.proofread(wrong)[0]) == right
    assert modernbert.proofread(right) == []


@pytest.mark.parametrize("word", ["less", "more"])
def test_modernbert_finds_a_slip_that_is_made_twice(modernbert, word):
    text = f"It takes less then ten minutes. It costs {word} then five dollars."
    assert [one.replacements[0] for one in modernbert.proofread(text)] == ["than", "than"]


@pytest.mark.parametrize(
    "text",
    [
        "## Backups\nBackups run every night.",
        "The dog wagged its tail, and left on its own.",
        "Its tail is long.",
        "It had rained all night, and Maria stayed at home.",
        "Rename the folder:\n\n```sh\nmv test tests\n```\n",
    ],
)
def test_modernbert_leaves_clean_text_alone(modernbert, text):
    assert modernbert.proofread(text) == []


def test_separate_accents_are_read_as_whole_letters(guided):
    whole, apart = (
        guided.proofread(f"The {word} cat sleep at the barn.", threshold=-30)
        for word in ("caf\xe9", "cafe\u0301")
    )
    assert whole
    assert [(one.replacements, one.score) for one in apart] == [
        (one.replacements, one.score) for one in whole
    ]
