"""A constraint on a canvas that is too short, grows, or gains bans; and on another device."""

import json
import re
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sure_model import sure  # noqa: F401

from decoding.choosing.constraint import shortlist
from decoding.sampler.transfers import Downloads
from unmask.constraints.patterns import pattern_of

# ruff: noqa: F811

FRUITS = {"properties": {"fruits": {"items": {"type": "string"}}}, "required": ["fruits"]}
SIX = json.dumps({"fruits": ["apple", "banana", "cherry", "date", "fig", "grape"]})
WAYS = [{"steps": 1}, {"steps": 8}, {"preset": "autoregressive", "block_length": 1, "steps": None}]


@pytest.mark.parametrize(
    "schema", [FRUITS, FRUITS | {"maxProperties": 1}], ids=["plain", "guarded"]
)
@pytest.mark.parametrize("way", WAYS, ids=str)
@pytest.mark.parametrize(
    ("spare", "reason"), [(-20, "length"), (-2, "length"), (1, "ending"), (2, "ending")]
)
def test_the_reason_is_length_only_if_the_length_closed_the_answer(
    sure, schema, way, spare, reason
):
    result = sure(SIX, spare, json_schema=schema, **way)
    assert json.loads(result.text)["fruits"][0] == "apple"
    assert (result.finish_reason, result.text == SIX) == (reason, reason == "ending")
    assert any("closed" in notice for notice in result.notices) == (reason == "length")


def test_a_model_that_sees_the_cap_may_have_squeezed_its_answer_to_fit(guided, sure, forwards):
    whole = sure(SIX, 0, json_schema=FRUITS)
    assert (whole.text, whole.finish_reason, len(whole.notices)) == (SIX, "length", 1)
    assert sure("the fox", 0, one_of=["the fox", "a cat"]).finish_reason == "ending"
    forwards.script = None
    counted = guided.generate("Count from 2 to 7.", regex=r"[\d, ]+\.", length=8, preset="guided")
    assert (counted.text, counted.finish_reason) == ("2, 3, 4, 5.", "length")


def test_a_causal_model_is_cut_only_where_its_answer_does_not_fit(smollm):
    prompt = "Copy as JSON: apple, banana, cherry, date, fig, grape."
    whole = smollm.generate(prompt, json_schema=FRUITS)
    fits, cut = (
        smollm.generate(prompt, json_schema=FRUITS, length=length)
        for length in (whole.tokens - 1, whole.tokens - 6)
    )
    assert (fits.text, fits.finish_reason, cut.finish_reason) == (whole.text, "ending", "length")


def test_a_suppressed_ending_still_closes_a_format_that_needs_it(pangu):
    assert pangu.generate("Hi", one_of=["2"], length=4, suppress_ending="logits").text == "2"


def test_a_text_that_is_valid_wherever_it_stops_can_be_cut_too(sure):
    assert sure("the old fox runs", -1, regex="[a-z ]+").finish_reason == "length"
    assert sure("the old fox runs", 1, regex="[a-z ]+").finish_reason == "ending"


@pytest.mark.parametrize("schema", [FRUITS, FRUITS | {"maxProperties": 1}])
def test_the_canvas_grows_to_hold_the_answer(guided, schema):
    result = guided.generate("Hi", json_schema=schema, length=4, max_length=48, steps=2)
    assert [*json.loads(result.text)] == ["fruits"]


def test_a_trial_canvas_is_judged_by_its_own_bans_and_tokens(guided):
    engine = guided._engine
    request = engine.prepare("Hi", {"regex": "[12]{3}", "length": 2, "max_length": 4})
    canvas, (one, two, letter) = (
        engine.canvas(request),
        map(engine.checkpoint.tokenizer.encode, "12a"),
    )
    constraint, trial = engine.constraint(request, canvas), canvas.with_tokens({1: one[0]})
    assert constraint.allows(trial)
    assert not constraint.allows(canvas.with_tokens({1: letter[0]}))
    trial.bans = {2: np.array(one + two)}  # beyond its present length
    assert not constraint.allows(trial)
    assert constraint.allows(canvas)


def test_pins_and_banned_phrases_hold_beside_a_guard(sure):
    schema = {"type": "array", "items": {"maxLength": 30}}
    text = sure('["the fox", "the owl"]', 8, json_schema=schema, ban=["fox"], pins={1: '"'}).text
    assert not re.search(r"\bfox\b", text)
    assert "owl" in " ".join(json.loads(text))


def test_the_shortlist_on_a_device_equals_the_one_on_the_host(guided):
    automaton = guided._engine.fitter.automaton(pattern_of({"json_schema": FRUITS}))
    rng = np.random.default_rng(0)
    rows = rng.integers(-9, 0, (6, len(automaton.classes))).astype(np.float32)  # with many ties
    rows[rng.random(rows.shape) < 0.2] = -np.inf
    usable, asked = rng.random((6, automaton.width)) < 0.5, np.arange(6)
    given = torch.tensor(rows)
    asked_for = SimpleNamespace(log_probs=given, downloads=Downloads()), automaton, usable, asked, 5
    found = shortlist.on_the_device(*asked_for)()
    ids, log_probs, class_ids, bests = shortlist.shortlist(*asked_for)()[:4]
    np.testing.assert_array_equal(given, rows)
    np.testing.assert_array_equal(found.ids, ids)
    np.testing.assert_array_equal(found.log_probs, log_probs)
    np.testing.assert_array_equal(found.class_log_probs, bests)
    np.testing.assert_array_equal(found.class_ids[bests > -np.inf], class_ids[bests > -np.inf])
    np.testing.assert_array_equal(found.asked_log_probs, rows.diagonal())
