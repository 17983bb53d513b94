"""Other words for a span."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unmask
from unmask.editing.cost import cost_of
from unmask.editing.entailment import Entailment
from unmask.editing.rewrites import prepare_rewrite
from unmask.engine.requests import Request

TEXT = "The old fox counts the stars."
PARTS = ["The", " old", " fox ", "é", "🦊", "\r\n", "  ", "[MASK]", "<|eot_id|>", "e\u0301", "."]


@settings(max_examples=20)
@given(data=st.data())
def test_nothing_outside_the_span_changes(guided, data):
    text = "".join(
        data.draw(
            st.permutations(["cat", *data.draw(st.lists(st.sampled_from(PARTS), max_size=5))])
        )
    )
    start, end = sorted(data.draw(st.integers(0, len(text))) for _ in range(2))
    preset = data.draw(st.sampled_from(["guided", "fast", "revise"]))
    versions = guided.rewrite(text, start, end, n=2, preset=preset, steps=2)
    texts = [one.text for one in versions]
    assert len(texts) == len({*texts} - {text}) <= 2
    for new in texts:
        assert new.startswith(text[:start])
        assert new[start:].endswith(text[end:])
        assert "\ufffd" not in new


def test_versions_differ_come_best_first_and_replay(guided):
    versions = guided.rewrite(TEXT, 8, 11, n=5, temperature=1)
    scores = [one.holes[0]["score"] for one in versions]
    assert len({one.text for one in versions} - {TEXT}) == 5
    assert scores == sorted(scores, reverse=True)
    assert [one.text for one in versions] == [
        f"The old {one.holes[0]['text']} counts the stars." for one in versions
    ]
    again = guided.rewrite(TEXT, 8, 11, n=5, **versions[0].settings)
    assert [one.text for one in again] == [one.text for one in versions]


def test_a_text_longer_than_the_context_is_read_near_the_span(guided):
    text = f"{TEXT} " * 3000
    start = len(TEXT) * 1500 + 1500 + 8
    (version,) = guided.rewrite(text, start, start + 3, n=1, steps=2)
    assert version.text == text[:start] + version.holes[0]["text"] + text[start + 3 :]


def test_a_constraint_describes_the_whole_text_or_else_the_new_words(guided):
    def words(**constraint):
        return {one.holes[0]["text"] for one in guided.rewrite(TEXT, 8, 11, **constraint)}

    assert words(one_of=["fox", "cat", "red (owl)"]) == {"cat", "red (owl)"}
    assert words(one_of=[TEXT, TEXT.replace("fox", "owl")]) == {"owl"}
    assert [bool(re.fullmatch(r"\d\d", one)) for one in words(regex=r"^\d\d$")] == [True] * 4
    with pytest.raises(unmask.SettingsError, match="regex can be met neither"):
        words(regex=r"\d{200}")
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    (version,) = guided.rewrite('{"n": 12}', 6, 8, n=1, json_schema=schema)
    assert json.loads(version.text)["n"] != 12


@pytest.mark.parametrize(
    ("constraint", "cause"),
    [
        ({"regex": "[a-z]+", "one_of": ["owl"]}, "regex and one_of cannot be combined"),
        ({"one_of": "owl"}, "one_of"),
        ({"one_of": [3]}, "one_of"),
        ({"regex": 3}, "regex"),
        ({"regex": "a)(b"}, "regex"),
    ],
)
@pytest.mark.parametrize("copies", [1, 300])
def test_a_bad_constraint_is_refused_however_long_the_text_is(guided, constraint, cause, copies):
    with pytest.raises(unmask.SettingsError, match=cause):
        guided.rewrite(" ".join([TEXT] * copies), 8, 11, **constraint)


def test_banned_words_stay_out(guided):
    first = guided.rewrite(TEXT, 8, 11, n=1)[0].holes[0]["text"].split()[0]
    for version in guided.rewrite(TEXT, 8, 11, ban=[first]):
        assert first not in version.holes[0]["text"].split()


def test_with_no_other_words_it_says_so(guided):
    with pytest.warns(UserWarning, match="no other words"):
        assert guided.rewrite(TEXT, 8, 11, one_of=["fox"]) == []


def test_the_instruction_and_the_original_reach_a_chat_model(guided, forwards):
    guided.rewrite(TEXT, 8, 11, n=1, prompt="more formal", cache="none")
    for passes, _ in forwards.seen:
        read = guided.tokenizer.decode(passes[0].ids.tolist())
        assert "more formal" in read
        assert TEXT in read


def test_it_crosses_a_fork_as_plain_data_and_keeps_to_its_cost(guided, forwards):
    engine = guided._engine
    request = prepare_rewrite(engine, TEXT, 8, 18, 3, None, {"steps": 2})
    frames = [*engine.frames(Request.from_dict(json.loads(json.dumps(request.to_dict()))))]
    result, cost = json.loads(json.dumps(frames[-1].result.to_dict())), cost_of(request)
    assert len(result["versions"]) == 3
    assert (
        len(frames)
        == len(forwards.seen)
        == result["forwards"]
        <= cost.probe_calls + 2 * cost.rounds
    )
    a_step = cost.rows * (len(request.encoded.before) + request.settings.length)
    read = [sum(len(one.ids) for one in passes) for passes, _ in forwards.seen]
    assert read[0] <= cost.probe_tokens_at_once
    assert max(read) <= max(a_step, cost.probe_tokens_at_once)
    (late,) = engine.frames(request, deadline=0)
    assert (late.result.finish_reason, late.result.versions) == ("time", [])


@pytest.mark.parametrize(
    ("arguments", "more", "cause"),
    [
        ((TEXT, 8, 99), {}, "outside the text, which has 29 characters"),
        ((TEXT, -3, 5), {}, "outside the text"),
        ((TEXT, 9, 3), {}, "after its end"),
        ((TEXT, 1.5, 3), {}, "start must be a whole number"),
        ((TEXT, 1, 3), {"n": 0}, "n must be from 1"),
        ((TEXT, 1, 3), {"prompt": ["a"]}, "prompt of a rewrite"),
        ((TEXT, 1, 3), {"pins": {0: "A"}}, "pins cannot be used"),
        ((TEXT, "owl"), {}, "does not contain 'owl'"),
        ((TEXT, "he"), {}, "2 times"),
        ((TEXT, "fox", 2), {}, "n goes by name"),
        (("fox " * 300, 0, 1200), {}, "too long to check its meaning"),
        ((None, 0, 0), {}, "must be a string"),
        ((" ", 0, 1), {}, "is empty"),
        (("a\ud800", 0, 1), {}, "not valid Unicode"),
        (("z " * 9000, 0, 18000), {}, "too long"),
    ],
)
def test_bad_input_is_named(plain, arguments, more, cause):
    with pytest.raises(unmask.UnmaskError, match=cause):
        plain.rewrite(*arguments, **more)


def test_a_model_that_cannot_see_ahead_refuses_by_name(pangu):
    with pytest.raises(unmask.UnmaskError, match=r"cannot rewrite, because .* to the right"):
        pangu.rewrite(TEXT, 8, 11)


def test_a_span_can_be_named_by_its_words(guided):
    named, placed = (guided.rewrite(TEXT, *span, n=2, seed=0) for span in (["fox"], [8, 11]))
    assert [one.text for one in named] == [one.text for one in placed] != []


@pytest.mark.parametrize("text", ["Hi,\n\n{} runs.", "The **{}** runs.", "{} runs."])
def test_a_version_adds_no_space(guided, text):
    versions = guided.rewrite(text.format("fox"), "fox")
    assert versions
    assert [one.text for one in versions] == [
        text.format(one.holes[0]["text"].strip()) for one in versions
    ]


def test_only_versions_that_keep_the_meaning_are_offered(guided, monkeypatch):
    text, asked = f"Go home. {TEXT} It runs.", []
    first = guided.rewrite(text, "fox", n=1)[0].holes[0]["text"]

    def rejects_the_first(self, old, versions):
        asked.append(old)
        return [float(new != TEXT.replace("fox", first)) for new in versions]

    monkeypatch.setattr(Entailment, "agreement", rejects_the_first)
    others = [one.holes[0]["text"] for one in guided.rewrite(text, "fox")]
    assert (len(others), first in others, {*asked}) == (4, False, {TEXT})
    monkeypatch.setattr(Entailment, "agreement", lambda *given: [0.9] * len(given[2]))
    with pytest.warns(UserWarning, match="no other words .* that keep its meaning"):
        assert guided.rewrite(text, "fox") == []


def test_only_versions_that_fit_their_sentence_are_offered(guided, forwards):
    chosen = {"seed": 0, "cache": "none"}
    first, model = guided.rewrite(TEXT, "fox", n=1, **chosen)[0].holes[0]["text"], forwards.denoiser

    def doubts_it_without_the_prompt(passes):
        logits = model(passes).clone()
        if "Rewrite" not in guided.tokenizer.decode(passes[0].ids.tolist()):
            logits[:, guided.tokenizer.encode(f" {first}")] -= 2000
        return logits

    forwards.denoiser = doubts_it_without_the_prompt
    others = [one.holes[0]["text"] for one in guided.rewrite(TEXT, "fox", **chosen)]
    assert (len(others), first in others) == (4, False)


def test_without_the_entailment_model_no_rewrite_goes_unchecked(guided, monkeypatch, tmp_path):
    monkeypatch.setenv("UNMASK_MEANING_MODEL", str(tmp_path))
    with pytest.raises(unmask.UnmaskError, match="needs an entailment model"):
        guided.rewrite(TEXT, "fox")
    for may_change_the_meaning in ({"prompt": "a bird"}, {"one_of": ["owl"]}):
        assert guided.rewrite(TEXT, "fox", n=1, **may_change_the_meaning)


@pytest.mark.parametrize(
    ("text", "phrase", "right", "wrong"),
    [
        ("The food at this restaurant is {}.", "very good", "good|excellent", r"\bnot\b"),
        ("I {} your plan.", "agree with", "agree to|support|like|in agreement", "disagree|not|n't"),
        (
            "{} it rained, we stayed at home.",
            "Due to the fact that",
            "Because|reason",
            "Despite|though",
        ),
        ("The old bridge is {} for heavy trucks.", "not safe", "unsafe", "^(very )?safe"),
        ("Users may not {} the mount command.", "execute", "run", r"^to |execute to"),
        ("Hi Sam,\n\n{} for your letter.", "Thanks", "Thank you", r"^\W"),
    ],
)
def test_modernbert_keeps_the_meaning(modernbert, text, phrase, right, wrong):
    with pytest.warns(UserWarning, match="does not chat: prompt"):
        versions = modernbert.rewrite(text.format(phrase), phrase, prompt="formal")
    words = [one.holes[0]["text"] for one in versions]
    assert re.search(right, words[0])
    assert not any(re.search(wrong, one) for one in words)
