"""Presets, defaults and refusals."""

import math

import numpy as np
import pytest
from support import PANGU, PROMPTS, encoder_twin, twin

import unmask
from decoding.denoiser import Traits
from unmask.settings.abilities import Abilities
from unmask.settings.presets import PRESETS
from unmask.settings.resolution import resolve

BOTH = Abilities(Traits(), 500, 4096, {"original": 2, "expanded": 3}, caches=("prefix", "dual"))


def resolved(abilities=BOTH, **request):
    return resolve(request, abilities).model_dump()


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        ({}, {"steps": 64, "choice": "viterbi", "tables": "expanded", "ngram_order": 3}),
        ({}, {"length": 128, "block_length": 32, "top_k": 16, "commit": "threshold"}),
        ({}, {"sure_threshold": 0.5, "ending_delay": 0, "cache": "dual", "growth": "gradual"}),
        ({"length": 512}, {"steps": 256}),
        ({"preset": "guided"}, {"steps": 32, "pace": "round", "sure_threshold": 1}),
        ({"remask": 1}, {"remask": 1, "commit": "threshold"}),
        ({"pace": "ceil"}, {"commit": "schedule"}),
        ({"pmi_clip": 1}, {"pair_score": "pmi"}),
        ({"preset": "fluent", "length": 256}, {"block_length": 32, "steps": 32}),
        ({"steps": 3}, {"block_length": 43, "steps": 3}),
        ({"temperature": 0.7}, {"choice": "sample"}),
        ({"temperature": 0.7, "preset": "guided"}, {"choice": "sample"}),
        ({"temperature": 0.7, "preset": "space"}, {"choice": "sample"}),
        ({"preset": "space"}, {"choice": "viterbi", "temperature": 1}),
        ({"temperature": 0.7, "top_p": 0.9}, {"choice": "independent", "top_k": 0}),
        ({"temperature": 0.7, "top_p": 0.9, "choice": "sample"}, {"choice": "sample"}),
        ({"temperature": 0, "top_p": 0.9}, {"choice": "viterbi"}),
        ({}, {"max_length": 1024}),
        ({"preset": "fast"}, {"length": 128, "max_length": 1024}),
        ({"preset": "llada"}, {"max_length": None}),
        ({"preset": "space"}, {"max_length": None}),
        ({"length": 64}, {"max_length": None}),
        ({"steps": 8}, {"max_length": None}),
        ({"max_length": 20}, {"length": 20, "max_length": 20}),
        ({"max_length": 10**5, "preset": "llada"}, {"length": 128, "max_length": 4096}),
        ({"temperature": 0.7, "choice": "viterbi"}, {"choice": "viterbi"}),
        ({"preset": "space"}, {"length": 64, "tables": "original", "converge_stop": True}),
        ({"preset": "llada"}, {"steps": 128, "choice": "independent", "top_k": 0, "pace": "front"}),
        ({"preset": "fast"}, {"commit": "threshold", "threshold": 0.9, "cache": "dual"}),
        ({"preset": "revise"}, {"steps": 32, "pace": "ceil", "remask": 1, "ending_delay": 0}),
        ({"preset": "llada", "length": 5}, {"block_length": 5, "steps": 5}),
        ({"preset": "fluent", "choice": "independent"}, {"order": "confidence", "left_bias": 0}),
        ({"block_length": 2}, {"steps": 64}),
        ({"tables": "original"}, {"ngram_order": 2}),
        ({"preset": "revise", "commit": "edit"}, {"remask": 0}),
        ({"choice": "independent", "top_k": 10**6}, {"top_k": 500}),
        ({"steps": 4.0, "length": np.int64(8)}, {"steps": 4, "length": 8}),
    ],
)
def test_what_is_left_out_is_filled(request_, expected):
    assert resolved(**request_).items() >= expected.items()


@pytest.fixture(scope="module", params=["encoder", "Dream", "pangu", "llama"])
def each_kind(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param != "pangu":
        encoder_twin(folder) if request.param == "encoder" else twin(folder, request.param)
    return PANGU if request.param == "pangu" else folder


@pytest.mark.parametrize("order", [None, 2, 3])
def test_every_preset_runs_everywhere_and_replays(each_kind, order, cli, tmp_path):
    scorer = order and tmp_path / "mine.safetensors"
    if order:
        (tmp_path / "corpus.txt").write_text("The old fox runs.")
        flags = "--min-trigram-count", 1 if order == 3 else 9, "--out", scorer
        cli("scorer", "build", tmp_path / "corpus.txt", "-m", each_kind, *flags)
    pipe = unmask.load(each_kind, scorer=scorer, device="cpu")
    mask_id = pipe._engine.checkpoint.vocabulary.mask_id
    for preset in PRESETS:
        if preset == "verify":  # none of these has LLaDA's unshifted logits and our transformer
            with pytest.raises(unmask.SettingsError, match="commit=verify needs"):
                pipe.generate("Name a city.", preset=preset)
            continue
        if (
            PRESETS[preset].values.get("commit") in ("edit", "renoise")
            and pipe._engine.abilities.traits.lead
        ):
            with pytest.raises(unmask.SettingsError, match="cannot revise"):
                pipe.generate("Name a city.", preset=preset)
            continue
        result = pipe.generate("Name a city.", preset=preset, length=6)
        assert result.token_ids
        assert mask_id not in result.token_ids
        again = pipe.generate("Name a city.", **result.settings)
        assert (again.token_ids, again.settings) == (result.token_ids, result.settings)
        guided = order and preset in ("balanced", "guided", "fluent", "space")
        assert result.settings["choice"] == ("viterbi" if guided else "independent")
        if preset == "guided" and order:
            assert result.settings["ngram_order"] == order


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"step": 4}, "no setting 'step'; did you mean steps"),
        ({"max_new_tokens": 4}, "here it is length"),
        ({"gen_length": 4}, "here it is length"),
        ({"remasking": "low_confidence"}, "here it is order"),
        ({"scorer": "starter"}, "here it is tables"),
        ({"order": "leftmost"}, "order must be one of confidence"),
        ({"options": {"level": 1}}, "no option of order="),
        ({"order": "leftmost"}, "loaded with --plugin"),
        ({"order": len}, "takes the name under which"),
        ({"tools": [len]}, "must be a list of objects such as"),
        ({"preset": "fluet"}, "did you mean fluent"),
        ({"preset": "quick"}, "preset must be one of"),
        ({"length": 0}, "length"),
        ({"length": "8"}, "length"),
        ({"length": 16, "max_length": 8}, "max_length must be at least the length, 16, not 8"),
        ({"logits_eos_inf": True}, "here it is suppress_ending=logits"),
        ({"confidence_eos_eot_inf": True}, "here it is suppress_ending=confidence"),
        ({"logit_bias": {"the": 1}}, "keys of logit_bias must be token ids"),
        ({"logit_bias": {512: 1}}, "logit_bias names the token id 512"),
        ({"logit_bias": {5: 101}}, "logit_bias"),
        ({"processors": ["absent"]}, "processors must name a registered function, not 'absent'"),
        ({"reopen_rule": "absent"}, "reopen_rule must be one of"),
        ({"pair_score": "absent"}, "pair_score must be one of pmi"),
        ({"ban": [" "]}, "ban must hold words"),
        ({"steps": True}, "steps"),
        ({"steps": 2.5}, "steps"),
        ({"temperature": math.nan}, "temperature"),
        ({"temperature": -1}, "temperature"),
        ({"top_p": 0}, "top_p"),
        ({"ngram_weight": 5.1}, "ngram_weight"),
        ({"ngram_order": 4}, "ngram_order"),
        ({"ending_delay": 0.5}, "ending_delay"),
        ({"choice": "beam"}, "choice"),
        ({"remask": 1, "commit": "edit"}, "remask"),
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


@pytest.mark.parametrize(
    ("settings", "notice"),
    [
        ({"choice": "viterbi", "temperature": 1}, "No effect with choice=viterbi: temperature."),
        ({"top_p": 0.5}, "No effect with choice=viterbi: top_p."),
        ({"preset": "guided", "threshold": 0.9}, "No effect with commit=schedule: threshold."),
        ({"preset": "llada", "top_p": 0.5}, "temperature=0: top_p."),
        ({"ngram_weight": 0, "pmi_clip": 1}, "with ngram_weight=0: pmi_clip."),
        ({"preset": "autoregressive", "order": "random"}, "left to right: order."),
        ({"small_block": 8}, "block_length=4: small_block."),
    ],
)
def test_a_setting_with_no_effect_is_reported(guided, cli, served, settings, notice):
    from gradio_client import Client
    from support import LLADA, TABLES

    settings |= {"length": 4}
    with pytest.warns(UserWarning, match="No effect") as caught:
        (reported,) = guided.generate("Hi", **settings).notices
    assert reported.endswith(notice)
    assert (str(caught[0].message), caught[0].filename) == (reported, __file__)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    assert reported in cli("generate", "Hi", "-m", LLADA, "--scorer", TABLES, *flags).err
    client = Client(served, verbose=False, analytics_enabled=False)
    assert client.predict("Hi", settings, api_name="/answer")["notices"] == [reported]


@pytest.mark.filterwarnings("error")
def test_a_replay_and_settings_that_act_are_told_nothing(guided):
    result = guided.generate("Hi", length=4, steps=2, temperature=1, top_k=4, remask=0, seed=1)
    assert result.notices == guided.generate("Hi", **result.settings).notices == []
    assert "infill" in guided._engine.prepare(None, {"length": 99}, "The[MASK]").notices[0]


def test_a_temperature_alone_samples(guided):
    texts = {guided.generate(PROMPTS[1], length=32, temperature=1, seed=s).text for s in range(6)}
    assert len(texts) >= 5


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
    public |= {"evaluate", "order", "commit_rule", "Report", "Run", "StepView"}
    public |= {"logits_processor", "pair_score", "reopen_rule", "ToolCall", "Suggestion"}
    assert set(unmask.__all__) == public | {
        "State",
        "UnmaskError",
        "SettingsError",
        "EngineStopped",
    }
    assert all(getattr(unmask, name).__doc__ for name in unmask.__all__)
    methods = {name for name in vars(unmask.Pipeline) if not name.startswith("_")}
    assert methods == {
        "advance",
        "agenerate",
        "astream",
        "sample_batch",
        "start",
        "update_weights",
        "generate",
        "stream",
        "infill",
        "generate_batch",
        "trace",
        "serve",
        "sample",
        "branch",
        "rewrite",
        "proofread",
        "log_likelihood",
    } | {
        "model_name",
        "table_names",
        "notices",
        "tokenizer",
    }


def test_a_nearly_full_context_is_pointed_out(plain):
    used = len(plain._engine.prepare("z", {}).encoded.before) - 1
    prompt = "z" * (plain._engine.checkpoint.context - used - 5)
    with pytest.warns(UserWarning, match="room for only 5 tokens"):
        assert plain.generate(prompt).settings["length"] == 5
    assert not plain.generate(prompt, length=5).notices
    with pytest.raises(unmask.UnmaskError, match="exceed the model's context"):
        plain.generate(prompt, min_tokens=6)
