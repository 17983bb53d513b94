"""SDAR, LLaDA2, Nemotron and DiffusionGemma, against their oracles on tiny random weights."""

import json
import re
from functools import cache
from types import SimpleNamespace

import numpy as np
import openai
import pytest
import torch
import twins
from gradio_client import Client
from support import EOS, EOT, MASK, PROMPTS, TABLES, TINY, edit_json, free_port
from twins import logits_under

import unmask
from unmask.models import hardware
from unmask.models.folder import FolderSource
from unmask.runs import traces
from unmask.text.answers import answer_and_reasoning, reasoning_marks
from unmask.web.limits import admit
from unmask.web.page.content import configuration

NAMES = {
    "sdar": "SDAR-4B-Chat",
    "llada2": "LLaDA2.1-mini",
    "nemotron": "Nemotron-Labs-Diffusion-3B",
    "gemma": "diffusiongemma",
    "byod": "BYOD-Llama",
}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    @cache
    def make(family):
        folder = tmp_path_factory.mktemp(family) / NAMES[family]
        oracle = getattr(twins, family)(folder)
        return unmask.load(folder, TABLES, "cpu"), oracle, folder

    return make


def prompt_with(pipe, block, remainder):
    """A text and its ids, whose count leaves this remainder."""
    texts = ("Name a city" + "." * dots for dots in range(40))
    pairs = ((text, pipe._engine.prepare(text, {}).framing.before) for text in texts)
    return next(pair for pair in pairs if len(pair[1]) % block == remainder)


def grid(n, block):
    blocks = torch.arange(n) // block
    return blocks[None] <= blocks[:, None]


def by_threshold(confidence, masked, level):
    confidence = confidence.masked_fill(~masked, -1)
    return (confidence > level) | (confidence == confidence.max())


def assert_predicts(frame, probabilities):
    for one in frame.predictions:
        for candidate in one.candidates:
            stated = probabilities[one.position, candidate.token_id].item()
            assert candidate.probability == pytest.approx(stated, abs=2e-5, rel=2e-3)


@pytest.mark.parametrize("remainder", [0, 1, 3])
@pytest.mark.parametrize(("family", "block"), [("sdar", 4), ("llada2", 8)])
def test_a_grid_model_equals_its_parent_under_the_block_mask(made, family, block, remainder):
    pipe, parent, _ = made(family)
    (text, prompt), length = prompt_with(pipe, block, remainder), 14
    settings = {"commit": "threshold", "threshold": 0.6, "temperature": 0, "block_length": block}
    frames = [*pipe.stream(text, length=length, early_stop=False, **settings)]
    ids = torch.tensor(prompt + [MASK] * (length + -(len(prompt) + length) % block))
    for frame in frames:
        probabilities = logits_under(parent, ids, grid(len(ids), block)).softmax(-1)
        assert_predicts(frame, probabilities[len(prompt) :])
        confidence, tokens = probabilities.max(-1)
        blocks = torch.arange(len(ids)) // block
        chosen = by_threshold(confidence, (ids == MASK) & (blocks == blocks[ids == MASK][0]), 0.6)
        ids = torch.where(chosen, tokens, ids)
        assert frame.token_ids == ids[len(prompt) :][:length].tolist()
    assert MASK not in frames[-1].result.token_ids
    assert 14 // block < len(frames) < 14


def test_sdar_samples_and_trusts_the_filtered_probability(made):
    pipe = made("sdar")[0]
    text, _ = prompt_with(pipe, 4, 0)
    own = pipe.generate(text, length=8).settings
    assert (own["block_length"], own["temperature"], own["threshold"], own["steps"]) == (
        4,
        1,
        0.85,
        8,
    )
    assert pipe.generate(text, length=8, top_k=1, early_stop=False).forwards == 2


@pytest.mark.parametrize("remainder", [0, 5])
@pytest.mark.parametrize(
    ("preset", "levels"),
    [("llada2", (0.95, None)), ("llada2.1", (0.7, 0.5)), ("llada2.1-fast", (0.5, 1e-30))],
)
@pytest.mark.slow
def test_llada2_equals_diffusers_at_every_step(made, preset, levels, remainder):
    from diffusers import BlockRefinementScheduler, LLaDA2Pipeline

    pipe, parent, _ = made("llada2")
    text, prompt = prompt_with(pipe, 8, remainder)
    length, expected = 24 - remainder, []

    class OnTheGrid(torch.nn.Module):  # diffusers passes no block mask
        device, dtype = parent.device, parent.dtype

        def forward(self, ids, **_):
            return SimpleNamespace(logits=logits_under(parent, ids[0], grid(ids.shape[1], 8))[None])

    def keep(pipeline, step, index, seen):
        if levels[1] or seen["transfer_index"].any():  # else it spends a forward on nothing
            expected.append(
                (
                    seen["block_x"][0, len(prompt) :].tolist(),
                    int(seen["editing_transfer_index"].sum()),
                )
            )
        return {}

    oracle = LLaDA2Pipeline(OnTheGrid(), BlockRefinementScheduler())
    oracle.set_progress_bar_config(disable=True)
    oracle(
        input_ids=torch.tensor(prompt),
        gen_length=length,
        block_length=8,
        num_inference_steps=9,  # it edits no more once these are used up
        threshold=levels[0],
        editing_threshold=levels[1],
        max_post_steps=15,  # it takes one more
        eos_early_stop=False,
        mask_token_id=MASK,
        callback_on_step_end=keep,
        callback_on_step_end_tensor_inputs=["block_x", "transfer_index", "editing_transfer_index"],
    )
    frames = [*pipe.stream(text, preset=preset, length=length, block_length=8, early_stop=False)]
    padded = [(ids + [MASK] * (length - len(ids)), edits) for ids, edits in expected]
    assert [(frame.token_ids, len(frame.edited)) for frame in frames] == padded
    assert any(frame.edited for frame in frames) == bool(levels[1])
    assert all(f.token_ids[: f.settled] == frames[-1].token_ids[: f.settled] for f in frames)


@pytest.mark.parametrize("remainder", [0, 3])
def test_nemotron_equals_ministral3(made, remainder):
    pipe, parent, _ = made("nemotron")
    text, prompt = prompt_with(pipe, 8, remainder)
    frames, ids = (
        iter(pipe.stream(text, length=24, threshold=0.6, early_stop=False)),
        torch.tensor(prompt),
    )
    for _ in range(3):
        lead = logits_under(parent, ids, grid(len(ids), 1))[-1].argmax()
        ids = torch.cat([ids, lead[None], torch.full([7], MASK)])
        assert next(frames).token_ids[: len(ids) - len(prompt)] == ids[len(prompt) :].tolist()
        visible = grid(len(ids), 1)
        visible[-8:] = True
        while MASK in ids:
            probabilities, frame = logits_under(parent, ids, visible).softmax(-1), next(frames)
            assert_predicts(frame, probabilities[len(prompt) :])
            confidence, tokens = probabilities.max(-1)
            ids = torch.where(by_threshold(confidence, ids == MASK, 0.6), tokens, ids)
            assert frame.token_ids[: len(ids) - len(prompt)] == ids[len(prompt) :].tolist()
    assert frame.done


def test_nemotrons_likelihood_is_its_causal_one(made):
    pipe, parent, _ = made("nemotron")
    prompt, answer = prompt_with(pipe, 1, 0)[1], pipe._engine.checkpoint.tokenizer.encode("the owl")
    log_probs = logits_under(parent, prompt + answer, grid(len(prompt + answer), 1)).log_softmax(-1)
    expected = sum(log_probs[len(prompt) - 1 + i, token] for i, token in enumerate(answer)).item()
    assert pipe.log_likelihood("Name a city", "the owl") == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("remainder", [0, 3])
@pytest.mark.parametrize(
    ("length", "bound", "stable", "level"),
    [(24, 0.1, 1, 0.005), (13, 1.5, 1, 0.005), (16, 5.0, 0, 0.25), (16, 50.0, 1, 9.0)],
)
def test_gemma_equals_generate_given_the_same_draws(
    made, monkeypatch, remainder, length, bound, stable, level
):
    from transformers import EntropyBoundSamplerConfig

    pipe, model, _ = made("gemma")
    text, prompt = prompt_with(pipe, 8, remainder)
    own = {"entropy_bound": bound, "stable_steps": stable, "stable_entropy": level}
    frames = [*pipe.stream(text, length=length, seed=5, **own)]
    rng, noise, logits = np.random.default_rng(5), [], []

    def randint(low, high, size, device):  # it draws noise after a canvas's last step too
        noise[:] = noise or [torch.from_numpy(rng.integers(high, size=size))]
        return noise[0]

    def multinomial(probs, num_samples):
        noise.clear()
        return torch.searchsorted(
            probs.cumsum(-1), torch.from_numpy(rng.random((len(probs), 1))).float()
        )

    monkeypatch.setattr(torch, "randint", randint)
    monkeypatch.setattr(torch, "multinomial", multinomial)
    with model.lm_head.register_forward_hook(
        lambda _, __, out: logits.append(30 * (out[0] / 30).tanh())
    ):
        expected = model.generate(
            torch.tensor([prompt]),
            max_new_tokens=length,
            sampler_config=EntropyBoundSamplerConfig(bound),
            stability_threshold=stable,
            confidence_threshold=level,
        ).sequences[0, len(prompt) :]
    ids = frames[-1].result.token_ids
    assert ids == expected[: len(ids)].tolist()
    assert len(ids) == length or ids[-1] in (EOS, EOT)
    assert frames[-1].forwards == len(logits)
    for frame, own in zip(frames, logits, strict=True):
        assert_predicts(frame, own.softmax(-1).repeat(3, 1))


def test_a_block_that_stops_changing_is_taken_early():
    def logits_fn(ids):
        return torch.tensor([0.0, 0, 0, 30]).expand(*ids.shape, 4).clone()

    for stable in (0, 1, 3):
        settings = {"preset": "gemma", "length": 4, "stable_steps": stable}
        steps = [*unmask.decode_ids(logits_fn, [0], **settings)]
        assert [step.settled for step in steps] == [0] * stable + [4]


@pytest.mark.parametrize("family", NAMES)
def test_guidance_shapes_batches_traces_and_the_page_work(made, family, tmp_path):
    pipe, short = made(family)[0], {"length": 10, "seed": 3}
    guided = pipe.trace(PROMPTS[0], choice="viterbi", pair_score="conditional", **short)
    assert any(c.ngram_term for f in guided.frames for p in f.predictions for c in p.candidates)
    for more in ({}, {"choice": "sample"}):
        assert re.fullmatch(
            "[a-c]{4}-[0-9]+", pipe.generate("Hi", regex="[a-c]{4}-[0-9]+", **short, **more).text
        )
    together = pipe.generate_batch(PROMPTS[:3], **short)
    assert [one.token_ids for one in together] == [
        pipe.generate(p, **short).token_ids for p in PROMPTS[:3]
    ]
    assert all(len(one.token_ids) <= 10 and one.tokens <= 10 for one in together)
    assert all(len(one.logprobs) == len(one.token_ids) for one in together)
    assert pipe.generate(PROMPTS[0], **together[0].settings).token_ids == together[0].token_ids
    assert pipe.infill("The old[MASK*3]", prompt="Hi").text.startswith("The old")

    pipe.trace(PROMPTS[1], **short).save(tmp_path / "run.json")
    (run,) = traces.read(tmp_path / "run.json")
    assert run["result"]["token_ids"] == together[1].token_ids
    page = configuration(pipe._engine)
    assert (
        page["frontRow"][0] == run["default_preset"] == {"llada2": "llada2.1"}.get(family, family)
    )
    assert {*page["frontRow"]} <= page["presets"].keys()
    assert re.search("Licen[cs]e", " ".join(pipe.notices), re.IGNORECASE)
    for preset in page["presets"]:
        assert pipe.generate("Hi", preset=preset, length=4).finish_reason in ("ending", "length")


@pytest.mark.parametrize("family", ["sdar", "nemotron", "byod"])
def test_drafts_change_no_answer(made, family):
    pipe, settings = made(family)[0], {"length": 12, "temperature": 0, "cfg_scale": 0.5}
    assert (
        pipe.generate("Hi", drafts=4, **settings).token_ids
        == pipe.generate("Hi", **settings).token_ids
    )


@pytest.mark.parametrize(
    ("family", "settings", "cause"),
    [
        ("gemma", {"cfg_scale": 1}, "cfg_scale and drafts need a mask"),
        ("gemma", {"drafts": 2}, "drafts cannot"),
        ("llada2", {"commit": "edit", "regex": "a"}, "commit=edit could break"),
        ("llada2", {"cache": "dual"}, "no dual cache"),
        ("nemotron", {"commit": "edit"}, "commit=edit cannot revise"),
        ("sdar", {"order": "autoregressive"}, "needs a BYOD adapter"),
        ("sdar", {"commit": "verify"}, "commit=verify needs"),
    ],
)
def test_what_cannot_work_is_refused_by_name(made, family, settings, cause):
    with pytest.raises(unmask.SettingsError, match=cause):
        made(family)[0].generate("Hi", **settings)


@pytest.mark.slow
@pytest.mark.parametrize("family", NAMES)
def test_check_tries_each_familys_own_sampler(made, cli, family):
    said = cli("check", "--model", made(family)[2], "--scorer", TABLES, status=1).out
    assert f"FAIL  preset={family} " in said  # the weights are random
    assert "choice=viterbi" in said
    assert ("order=autoregressive" in said) == (family == "byod")
    assert "error:" not in said


@pytest.mark.parametrize("family", ["llada2", "gemma"])
def test_a_server_gives_the_final_tokens_and_holds_blocks_to_its_limits(made, family):
    pipe = made(family)[0]
    asked = {"seed": 1, "block_length": 8, "min_tokens": 20}
    expected = pipe.trace(PROMPTS[0], length=20, **asked)
    assert any(frame.edited for frame in expected.frames)
    app = pipe.serve(port=free_port(), block=False)
    try:
        client = openai.OpenAI(base_url=f"{app.local_url}v1", api_key="unused")
        chat = {"model": "any", "messages": [{"role": "user", "content": PROMPTS[0]}]}
        stream = client.chat.completions.create(
            **chat, max_tokens=20, logprobs=True, stream=True, extra_body=asked
        )
        choices = [chunk.choices[0] for chunk in stream]
        original = Client(app.local_url, verbose=False, analytics_enabled=False)
        assert (
            "Denoising"
            in original.predict(
                "Hi",
                max_new_tokens=1,
                num_steps=64,
                api_name="/generate",
            )[0]
        )
    finally:
        app.close(verbose=False)
    assert "".join(one.delta.content or "" for one in choices) == expected.result.text
    logprobs = [token.logprob for one in choices if one.logprobs for token in one.logprobs.content]
    assert logprobs == pytest.approx(expected.result.logprobs, abs=1e-3)
    with pytest.raises(unmask.SettingsError, match="block_length may be at most 1,024"):
        admit(pipe._engine, "Hi", {"length": 8, "block_length": 100_000})
    with pytest.raises(unmask.SettingsError, match="at most the model's context"):
        pipe.generate("Hi", length=8, block_length=100_000)


def source_of(tmp_path, name, config):
    (folder := tmp_path / name).mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config))
    return FolderSource(str(folder))


def sizes(vocabulary, width, mlp, layers, heads, kv_heads):
    own = dict(zip(TINY, (vocabulary, width, mlp, layers, heads, kv_heads), strict=True))
    return own | {"head_dim": 128, "max_position_embeddings": 32768, "rms_norm_eps": 1e-6}


SDAR = {"model_type": "sdar"} | sizes(151936, 4096, 12288, 36, 32, 8)
LLADA2 = {"model_type": "llada2_moe"} | sizes(157184, 2048, 5120, 20, 16, 4) | twins.ROUTING
LLADA2 |= {"num_experts": 256, "num_experts_per_tok": 8, "num_shared_experts": 1, "n_group": 8}
LLADA2 |= {"moe_intermediate_size": 512, "partial_rotary_factor": 0.5, "rope_theta": 600000}
NEMOTRON = {"model_type": "nemotron_labs_diffusion", "block_size": 32}
NEMOTRON |= {"rope_parameters": twins.YARN | {"original_max_position_embeddings": 16384}}
GEMMA = sizes(262144, 2816, 2112, 30, 16, 8) | {"head_dim": 256, "num_global_key_value_heads": 2}
GEMMA |= {"num_experts": 128, "top_k_experts": 8, "moe_intermediate_size": 704}


@pytest.mark.parametrize(
    ("config", "billions"),
    [
        (SDAR, 8),
        (LLADA2, 16),
        (NEMOTRON | sizes(131072, 4096, 14336, 34, 32, 8), 8),
        (NEMOTRON | sizes(131072, 5120, 16384, 40, 32, 8), 14),
        ({"model_type": "diffusion_gemma", "text_config": GEMMA}, 25.2),
    ],
)
def test_real_sizes_give_the_published_count_and_a_refusal_before_any_weight(
    tmp_path, monkeypatch, config, billions
):
    source = source_of(tmp_path, "model", config)
    counted = source.shape.parameters / 1e9
    assert counted == pytest.approx(billions, abs=0.5 if isinstance(billions, int) else 0.06)
    monkeypatch.setattr(hardware, "free_bytes", lambda _: 2 * source.shape.parameters)
    with pytest.raises(unmask.UnmaskError, match=f"needs about {2.3 * counted:.1f} GB"):
        source.place(hardware.Wish.of("cpu", "auto", None))


def test_real_sizes_of_sdar_and_of_a_byod_base(tmp_path):
    with torch.device("meta"):
        parent = twins.causal("qwen3", **{k: v for k, v in SDAR.items() if k != "model_type"})
    matrices = sum(one.numel() for one in parent.parameters() if one.ndim == 2)
    assert source_of(tmp_path, "sdar", SDAR).shape.parameters == matrices

    llama = source_of(
        tmp_path, "llama", {"model_type": "llama"} | sizes(128256, 4096, 14336, 32, 32, 8)
    )
    (adapter := tmp_path / "BYOD-Llama").mkdir()
    (adapter / "adapter_config.json").write_text('{"peft_type": "LORA", "lora_alpha": 1024}')
    (adapter / "resolved_config.json").write_text("{}")
    assert FolderSource(llama.name, str(adapter)).shape.parameters == 8_030_261_248


@pytest.mark.parametrize(
    ("name", "config", "block", "preset", "notice"),
    [
        ("SDAR-8B-Chat", SDAR, 4, "sdar", None),
        ("models--JetLM--SDAR-8B-Chat-b32/snapshots/abc", SDAR, 32, "sdar", None),
        ("mine", SDAR | {"block_size": 16}, 16, "sdar", None),
        ("mine", SDAR, 4, "sdar", "set block_length"),
        ("LLaDA2.0-mini-CAP", LLADA2, 32, "llada2", None),
        ("LLaDA2.1-runs/mine", LLADA2, 32, "llada2", "set preset=llada2.1"),
    ],
)
def test_what_only_a_name_tells_is_read_there_or_said_to_be_unknown(
    tmp_path, name, config, block, preset, notice
):
    source = source_of(tmp_path, name, config)
    assert (source.family.traits.block, source.family.presets[0]) == (block, preset)
    assert [notice in one for one in source.notices] == [True] * bool(notice)


@pytest.mark.parametrize(
    ("name", "config", "cause"),
    [
        ("LLaDA2.2-mini", LLADA2, "is LLaDA2.2"),
        ("mine", LLADA2 | {"expert_capacity": 48}, "is LLaDA2.2"),
        ("mine", LLADA2 | {"score_function": "softmax"}, "score_function"),
        ("mine", LLADA2 | {"n_group": None}, "lacks n_group"),
        ("mine", LLADA2 | {"num_hidden_layers": 10**9}, "layers"),
        ("mine", LLADA2 | {"hidden_size": "wide"}, "Cannot read the config.json"),
        ("mine", NEMOTRON | {"block_size": None}, "no usable block size"),
        ("mine", SDAR | {"quantization_config": {"quant_method": "awq"}}, "quantized with AWQ"),
    ],
)
def test_a_checkpoint_that_would_run_wrongly_is_refused(tmp_path, name, config, cause):
    with pytest.raises(unmask.UnmaskError, match=cause):
        source_of(tmp_path, name, config)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda t: t.pop("model.layers.1.attention.dense.weight"), "lack model.layers.1"),
        (lambda t: t.pop("model.layers.1.mlp.experts.3.up_proj.weight"), "weights of"),
        (lambda t: t.update(extra=torch.ones(1)), "hold extra"),
        (lambda t: t.update({"a.qweight": torch.ones(1)}), "GPTQ or AWQ"),
    ],
)
def test_damaged_weights_are_named(tmp_path, change, cause):
    twins.llada2(tmp_path)
    twins.edit_tensors(tmp_path / "model.safetensors", change)
    with pytest.raises(unmask.UnmaskError, match=cause):
        unmask.load(tmp_path, None, "cpu")


def test_gemmas_own_files_set_its_sampler_and_its_thought_is_kept_apart(tmp_path):
    twins.gemma(tmp_path)
    edit_json(
        tmp_path / "generation_config.json",
        t_min=0.1,
        sampler_config={"entropy_bound": 0.3, "_cls_name": "EntropyBoundSamplerConfig"},
    )
    path = tmp_path / "tokenizer.json"
    path.write_text(
        path.read_text()
        .replace("<|start_header_id|>", "<|channel>")
        .replace("<|end_header_id|>", "<channel|>")
    )
    engine = unmask.load(tmp_path, None, "cpu")._engine
    request = engine.prepare("Hi", {"length": 17})
    s, tokenizer = request.settings, engine.checkpoint.tokenizer
    assert (s.block_length, s.steps, s.final_temperature, s.entropy_bound) == (8, 18, 0.1, 0.3)
    opening, closing = (tokenizer.codec.vocab[name] for name in ("<|channel>", "<channel|>"))
    ids = [
        opening,
        *tokenizer.encode("thought\nthe owl"),
        closing,
        *tokenizer.encode("the cat"),
        EOS,
    ]
    assert answer_and_reasoning(ids, request.framing, engine.checkpoint) == ("the cat", "the owl")
    assert reasoning_marks(ids[1:], request.framing, engine.checkpoint) is None  # so it streams
