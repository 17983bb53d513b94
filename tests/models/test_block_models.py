"""SDAR, LLaDA2, Nemotron and DiffusionGemma, against their oracles on tiny random weights."""

import re
from functools import cache
from types import SimpleNamespace

import numpy as np
import openai
import pytest
import torch
import twins
from gradio_client import Client
from support import EOS, EOT, MASK, PROMPTS, TABLES, free_port
from twins import logits_under

import unmask
from unmask.runs import traces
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
    pairs = ((text, pipe._engine.prepare(text, {}).encoded.before) for text in texts)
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
    ("preset", "levels", "a_block"),
    [
        ("llada2", (0.95, None), None),
        ("llada2", (0.95, None), 3),
        ("llada2", (0.95, None), 5),
        ("llada2.1", (0.7, 0.5), None),
        ("llada2.1-fast", (0.5, 1e-30), None),
    ],
)
@pytest.mark.slow
def test_llada2_equals_diffusers_at_every_step(made, preset, levels, a_block, remainder):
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
        num_inference_steps=a_block or 9,  # it edits no more once these are used up
        threshold=levels[0],
        editing_threshold=levels[1],
        max_post_steps=15,  # it takes one more
        eos_early_stop=False,
        mask_token_id=MASK,
        callback_on_step_end=keep,
        callback_on_step_end_tensor_inputs=["block_x", "transfer_index", "editing_transfer_index"],
    )
    own = {"preset": preset, "block_length": 8, "steps": a_block and 3 * a_block}
    frames = [*pipe.stream(text, length=length, early_stop=False, **own)]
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
        steps = [*unmask.decode_ids(logits_fn, [0], 1, **settings)]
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
    default = {"llada2": "llada2.1"}.get(family, family)
    assert page["defaultPreset"] == run["default_preset"] == default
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
        ("gemma", {"cfg_scale": 1}, "cfg_scale, drafts and beams need a mask"),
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
