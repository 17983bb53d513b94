"""Text that must appear at a position, and text that must appear nowhere."""

import json
import re
import unicodedata
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import EOS, MASK, PROMPTS
from test_properties import combinations, guided_pangu, pipe  # noqa: F401

import unmask

CAT = PROMPTS[1]


def holds(text, phrase):
    return re.search(rf"(?<![^\W_]){re.escape(phrase)}(?![^\W_])", text, re.IGNORECASE)


@pytest.fixture
def wanting(plain, monkeypatch):
    """Makes the model want these pieces, each as the tokens that it has alone."""

    def want(*pieces):
        ids = [token for piece in pieces for token in plain.tokenizer.encode(piece)]

        def denoiser(passes):
            (one,) = passes
            logits = torch.linspace(1, 0, 512).repeat(len(one.logit_positions), 1)
            for row, at in enumerate(one.logit_positions - len(one.ids)):
                logits[row, ids[at]] = 9 + (at * 7 % 5) / 10
            return logits

        monkeypatch.setattr(plain._engine, "model", replace(plain._engine.model, denoiser=denoiser))
        return len(ids)

    return want


@settings(max_examples=40)
@given(data=st.data())
def test_pins_hold_under_any_settings(guided, data):
    chosen, fox = data.draw(combinations(guided)), guided.tokenizer.encode(" fox")
    positions = data.draw(st.sets(st.integers(0, chosen["length"] - 1), min_size=1, max_size=3))
    frames = [*guided.stream(CAT, pins=dict.fromkeys(positions, " fox"), **chosen)]
    assert all([frame.token_ids[i]] == fox for frame in frames for i in positions)
    assert frames[-1].result.text.count(" fox") >= len(positions)
    assert MASK not in frames[-1].result.token_ids


@settings(max_examples=40)
@given(data=st.data())
def test_no_banned_phrase_appears_under_any_settings(pipe, data):  # noqa: F811
    chosen = data.draw(combinations(pipe))
    words = re.findall(r"[A-Za-z]+(?: [a-z]+)?", pipe.generate(CAT, **chosen).text) or ["the"]
    ban = data.draw(st.lists(st.sampled_from([*words, *" ".join(words).split()]), min_size=1))
    result = pipe.generate(CAT, ban=[phrase.swapcase() for phrase in ban], **chosen)
    assert not [phrase for phrase in ban if holds(result.text, phrase)]
    assert pipe.tokenizer.mask_id not in result.token_ids


@pytest.mark.parametrize(
    "asked",
    [{"steps": 1}, {}, {"remask": 2}, {"block_length": 3}, {"commit": "edit"}, {"order": "random"}],
    ids=str,
)
@pytest.mark.parametrize(
    ("pieces", "phrase"),
    [
        (["It is", " D", "e", "L", "v", "e", " now"], "delve"),
        (["a", " very", "\n", " go", "od", "."], "very good"),
        (["é", "t", "é", " 猫", "蜂"], "ÉTÉ"),
        (["猫", "蜂", "猫"], "蜂"),
    ],
)
def test_a_phrase_is_kept_out_however_it_is_spelled(plain, wanting, pieces, phrase, asked):
    asked = {"preset": "llada", "length": wanting(*pieces), "seed": 0, **asked}
    assert plain.generate("Hi", **asked).text == "".join(pieces)
    text = " ".join(plain.generate("Hi", ban=[phrase], **asked).text.casefold().split())
    assert not (holds(text, phrase) if phrase.isascii() else phrase.casefold() in text)


@pytest.mark.parametrize("asked", [{"steps": 1}, {}, {"order": "random"}, {"remask": 1}], ids=str)
def test_a_longer_word_is_not_blocked(plain, wanting, asked):
    length = wanting("st", "art", " ", "art", "ist")
    result = plain.generate("Hi", preset="llada", length=length, ban="art", seed=1, **asked)
    assert result.text == "start artist"


def test_a_ban_works_with_a_constraint_and_spares_given_text(plain):
    assert plain.generate(CAT, one_of=["The cat.", "The owl."], ban=["cat"]).text == "The owl."
    with pytest.raises(unmask.UnmaskError, match="cannot avoid the banned 'cat'"):
        plain.generate(CAT, one_of=["The cat."], ban=["cat"])
    text = plain.infill("The cat looks for[MASK*2].", prompt=CAT, ban=["the"]).text
    assert text.startswith("The cat looks for")
    assert not holds(text[3:], "the")
    assert plain.infill("The[MASK] looks", prompt=CAT, ban=["the"]).text == "The old looks"
    assert "old" not in plain.infill("The[MASK] looks", prompt=CAT, ban=["the", "the old"]).text


def test_a_default_length_makes_room_for_a_pin_and_no_ending_cuts_it_off(plain):
    result = plain.generate(PROMPTS[0], pins={0: "Once", 140: " fox"}, steps=8)
    assert result.text.startswith("Once")
    assert plain.tokenizer.decode(result.token_ids[140:141]) == " fox"
    assert EOS not in result.token_ids[:140]


def test_a_pin_is_not_part_of_the_prompt_for_guidance(guided, forwards):
    next(guided.stream(CAT, pins={1: " fox"}, length=3, cfg_scale=1))
    ((_, unprompted), _) = forwards.seen[0]
    assert [token for token in unprompted.ids if token != MASK] == guided.tokenizer.encode(" fox")


def test_an_answer_that_is_all_pins_needs_no_forward(plain):
    result = plain.generate(CAT, pins={0: "The", 1: " fox"}, length=2)
    assert (result.text, result.forwards) == ("The fox", 0)


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"pins": {0: "The old fox", 1: " cat"}}, "pins overlap: 'The old fox' at 0"),
        ({"pins": {0: " fox"}, "ban": ["Fox"]}, "'fox' is both in pins and in ban"),
        ({"pins": {0: " old", 1: " fox"}, "ban": ["old fox"]}, "both in pins and in ban"),
        ({"pins": {7: " old fox"}, "length": 8}, "pins reach position 8"),
        ({"pins": {-1: "a"}}, "keys of pins must be positions"),
        ({"pins": {0: ""}}, "pins"),
        ({"pins": {0: "a"}, "regex": "b+"}, "regex cannot be met with the tokens that are pinned"),
        ({"pins": {0: "a"}, "infill": "The[MASK]"}, "overlap the infill's given text"),
    ],
)
def test_a_bad_pin_is_named(plain, asked, cause):
    with pytest.raises(unmask.SettingsError, match=cause):
        plain.stream(CAT, **asked)


def test_a_model_that_cannot_see_a_pin_coming_refuses_it(pangu):
    assert pangu.generate(CAT, pins={0: "The old"}, length=8).text.startswith("The old")
    with pytest.raises(unmask.UnmaskError, match="cannot lead up to pins"):
        pangu.generate(CAT, pins={6: " fox"}, block_length=4)


@pytest.mark.parametrize("asked", [{"steps": 1}, {"steps": 8}, {"block_length": 1}], ids=str)
@pytest.mark.parametrize(
    ("written", "phrase"),
    [
        (r"one\nthe cat", "the"),
        (r"a caf\u00e9 here", "café"),
        (r"a \u0063at", "cat"),
        (r"very\tgood", "very good"),
        (r"a \ud83d\ude00", "😀"),
        ("I don’t know", "don't"),
        ("I don't know", "don’t"),
        ("a cafe\u0301 here", "café"),
        ("die STRASSE", "Straße"),
    ],
)
def test_a_phrase_is_kept_out_of_json_however_it_is_written(plain, wanting, written, phrase, asked):
    def as_read(text):
        return unicodedata.normalize("NFC", text.replace("’", "'").casefold().replace("\t", " "))

    asked = {"preset": "llada", "length": wanting(f'"{written}"'), **asked}
    asked |= {"json_schema": {"type": "string"}, "seed": 0}
    assert plain.generate("Hi", **asked).text == f'"{written}"'
    text = json.loads(plain.generate("Hi", ban=[phrase], **asked).text)
    assert not holds(as_read(text), as_read(phrase))


def test_an_accent_makes_another_word(plain, wanting):
    length = wanting("a cafe\u0301")
    assert plain.generate("Hi", preset="llada", length=length, ban="cafe").text == "a cafe\u0301"


@pytest.mark.parametrize("asked", [{}, {"steps": 1}, {"block_length": 1}], ids=str)
@pytest.mark.parametrize(
    "form",
    [
        {"one_of": ["San Diego", "Oslo"]},
        {"regex": "San Diego|Oslo"},
        {"json_schema": {"enum": ["San Diego", "Oslo"]}},
    ],
    ids=lambda form: next(iter(form)),
)
def test_a_format_takes_no_way_that_leads_only_to_a_banned_phrase(guided, pangu, form, asked):
    eager = {"logit_bias": {guided.tokenizer.encode("San")[0]: 30}}
    assert guided.generate(PROMPTS[0], **form, **eager, **asked).text.strip('"') == "San Diego"
    for model, more in (guided, eager | asked), (pangu, {}):
        result = model.generate(PROMPTS[0], ban=["Diego"], **form, **more)
        assert result.text.strip('"') == "Oslo"


def test_a_ban_in_a_formats_free_text_takes_another_word_as_it_does_without_one(guided):
    asked = {"preset": "guided", "ban": ["the"], "length": 16, "steps": 1, "seed": 0}
    for prompt in PROMPTS:
        free = guided.generate(prompt, **asked).text
        assert guided.generate(prompt, regex="(?s).*", **asked).text == free


def test_too_many_bans_are_counted(plain):
    with pytest.raises(unmask.SettingsError, match=r"^ban may have 256 entries, not 257\.$"):
        plain.generate("Hi", ban=[f"word{i}" for i in range(257)])
