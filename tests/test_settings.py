"""Presets, defaults and refusals."""

import math

import numpy as np
import pytest

import unmask
from unmask.settings.presets import PRESETS
from unmask.settings.resolution import Abilities, resolve

BOTH = Abilities(
    "bidirectional", 500, 4096, {"original": 2, "expanded": 3}, caches=("prefix", "dual")
)


def resolved(abilities=BOTH, **request):
    return resolve(request, abilities).model_dump()


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        ({}, {"steps": 32, "choice": "viterbi", "tables": "expanded", "ngram_order": 3}),
        ({}, {"length": 128, "block_length": 128, "top_k": 16, "pace": "round"}),
        ({"preset": "space"}, {"length": 64, "tables": "original", "converge_stop": True}),
        ({"preset": "llada"}, {"steps": 128, "choice": "independent", "top_k": 0, "pace": "front"}),
        ({"preset": "fast"}, {"commit": "threshold", "threshold": 0.9, "cache": "dual"}),
        ({"preset": "revise"}, {"steps": 32, "pace": "ceil", "remask": 1, "ending_delay": 0}),
        ({"preset": "llada", "length": 5}, {"block_length": 5, "steps": 5}),
        ({"preset": "fluent", "choice": "independent"}, {"order": "confidence", "left_bias": 0}),
        ({"block_length": 2}, {"steps": 64}),
        ({"tables": "original"}, {"ngram_order": 2}),
        ({"preset": "revise", "commit": "apd"}, {"remask": 0}),
        ({"choice": "independent", "top_k": 10**6}, {"top_k": 500}),
        ({"steps": 4.0, "length": np.int64(8)}, {"steps": 4, "length": 8}),
    ],
)
def test_what_is_left_out_is_filled(request_, expected):
    assert resolved(**request_).items() >= expected.items()


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("kind", ["encoder", "bidirectional", "context-causal", "autoregressive"])
@pytest.mark.parametrize("tables", [{}, {"mine": 2}, {"mine": 3}])
def test_every_preset_runs_everywhere_and_replays(preset, kind, tables):
    abilities = Abilities(kind, 500, 100, tables)
    complete = resolved(abilities, preset=preset)
    assert resolved(abilities, **complete) == complete
    assert tables or complete["choice"] == "independent"


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"step": 4}, "no setting 'step'; did you mean steps"),
        ({"preset": "quick"}, "preset must be one of"),
        ({"length": 0}, "length"),
        ({"length": "8"}, "length"),
        ({"steps": True}, "steps"),
        ({"steps": 2.5}, "steps"),
        ({"temperature": math.nan}, "temperature"),
        ({"temperature": -1}, "temperature"),
        ({"top_p": 0}, "top_p"),
        ({"ngram_weight": 5.1}, "ngram_weight"),
        ({"ngram_order": 4}, "ngram_order"),
        ({"ending_delay": 0.5}, "ending_delay"),
        ({"choice": "beam"}, "choice"),
        ({"remask": 1, "commit": "apd"}, "remask"),
        ({"order": "path_margin", "choice": "independent"}, "path_margin"),
        ({"choice": "viterbi", "top_k": 0}, "top_k"),
        ({"length": 32, "block_length": 8, "steps": 3}, "steps must be at least 4"),
        ({"tables": "other"}, "tables must be one of"),
    ],
)
def test_a_bad_setting_is_named_in_one_line(guided, settings, named):
    with pytest.raises(ValueError, match=named) as refusal:
        guided.stream("Name a city.", **settings)
    assert isinstance(refusal.value, unmask.SettingsError)
    assert "\n" not in str(refusal.value)


def test_what_the_model_or_the_tables_lack_is_refused(plain, pangu):
    with pytest.raises(unmask.SettingsError, match="needs n-gram tables"):
        plain.generate("Hi", choice="viterbi")
    with pytest.raises(unmask.SettingsError, match="no prefix cache"):
        pangu.generate("Hi", cache="prefix")
    with pytest.raises(unmask.UnmaskError, match="context-causal model cannot infill"):
        pangu.infill("The [MASK*2] runs.")
    assert pangu.infill("The old[MASK*2]", prompt="Tell me about the cat.").tokens == 2


@pytest.mark.parametrize(
    ("prompt", "cause"),
    [
        (" \n", "prompt is empty"),
        ([], "prompt is empty"),
        (7, "prompt must be text"),
        ([{"role": "robot", "content": "Hi"}], "Message 1"),
        ("\ud800", "not valid Unicode"),
        ("z " * 5000, "prompt is too long"),
        ("z" * 10**7, "prompt is too long"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_bad_prompt_is_named(plain, prompt, cause):
    with pytest.raises(unmask.UnmaskError, match=cause):
        plain.generate(prompt)


@pytest.mark.parametrize("text", ["No hole.", "[MASK*0]", "[MASK*x]", "[MASK*999999999999]", 5])
def test_a_bad_template_is_named(plain, text):
    with pytest.raises(unmask.UnmaskError, match=r"hole|infill"):
        plain.infill(text)


def test_the_public_api():
    public = {"load", "decode_ids", "Pipeline", "Result", "Frame", "Step"}
    assert set(unmask.__all__) == public | {"UnmaskError", "SettingsError"}
    assert all(getattr(unmask, name).__doc__ for name in unmask.__all__)
    methods = {name for name in vars(unmask.Pipeline) if not name.startswith("_")}
    assert methods == {"generate", "stream", "infill", "generate_batch"} | {
        "model_name",
        "table_names",
        "notices",
    }
