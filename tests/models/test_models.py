"""Our transformer against transformers' own, and what loading says when it fails."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from support import EOS, EOT, LLADA, MASK, edit_json, twin

import unmask
from decoding.denoiser import Pass
from unmask.engine import self_test
from unmask.models.checkpoint import Checkpoint
from unmask.models.loading import default_model, hardware
from unmask.models.loading.default_model import LLADA as LLADA_8B
from unmask.models.loading.default_model import MODERNBERT, SMALL_CHAT, picks


def full_logits(model, ids):
    return model(torch.tensor([ids]), attention_mask=torch.zeros(1, 1, len(ids), len(ids))).logits[
        0
    ]


@pytest.mark.parametrize(("model_type", "shift"), [("Dream", 1), ("a2d-qwen3", 0)])
@torch.no_grad()
def test_a_diffusion_layout_equals_transformers_under_a_full_mask(tmp_path, model_type, shift):
    parent = twin(tmp_path, model_type)
    pipe = unmask.load(tmp_path, scorer=None, device="cpu")
    prompt = pipe._engine.prepare("Name a city.", {}).encoded.before
    ids = [*prompt, *[MASK] * 6]
    expected = full_logits(parent, ids)
    ours = pipe._engine.model.denoiser([Pass(np.array(ids), np.arange(len(ids)))])
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=0)

    for cache in ("none", "prefix", "dual"):
        frame = next(pipe.stream("Name a city.", preset="llada", length=6, cache=cache))
        probabilities = expected[len(prompt) - shift :].softmax(-1)
        for one in frame.predictions:
            stated = probabilities[one.position, one.token_id].item()
            assert one.confidence == pytest.approx(stated, abs=1e-5)


@pytest.mark.parametrize("cache", ["prefix", "dual"])
def test_with_one_layer_the_caches_are_exact_under_a_shift(tmp_path, cache):
    """A first layer's keys depend on their own token alone, so they never go stale."""
    twin(tmp_path, "Dream", num_hidden_layers=1)
    pipe = unmask.load(tmp_path, scorer=None, device="cpu")
    settings = {"length": 12, "block_length": 4, "early_stop": False}
    expected = pipe.generate("Name a city.", **settings).token_ids
    assert pipe.generate("Name a city.", cache=cache, **settings).token_ids == expected


@pytest.mark.parametrize("model_type", ["llama", "qwen2", "qwen3"])
def test_autoregression_equals_greedy_generate(tmp_path, model_type):
    parent = twin(tmp_path, model_type)
    pipe = unmask.load(tmp_path, scorer=None, device="cpu")
    prompt = pipe._engine.prepare("Name a city.", {}).encoded.before
    banned = [*pipe._engine.checkpoint.vocabulary.banned_ids]
    expected = parent.generate(
        torch.tensor([prompt]), max_new_tokens=12, suppress_tokens=banned, eos_token_id=[EOS, EOT]
    )
    result = pipe.generate("Name a city.", length=12)
    assert result.token_ids == expected[0, len(prompt) :].tolist()
    assert result.forwards == len(result.token_ids)


def test_real_smollm_equals_greedy_generate(smollm):
    folder = smollm._engine.checkpoint.loader.files.folder
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    chat = [{"role": "user", "content": "What is the capital of France, and why go there?"}]
    inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    expected = model.generate(**inputs, max_new_tokens=32, do_sample=False)
    result = smollm.generate(chat, length=32)
    assert result.token_ids == expected[0, inputs["input_ids"].shape[1] :].tolist()
    assert "Paris" in result.text


def test_real_modernbert_writes_with_the_starter_tables(modernbert):
    result = modernbert.infill("The capital of France is [MASK], a city on the [MASK*2].")
    assert result.text.startswith("The capital of France is Paris, a city on the ")
    assert (result.settings["tables"], result.settings["ngram_order"]) == ("starter", 3)
    prompts = ["Honey bees live in large colonies. Each spring, the workers", "Water boils at"]
    rows = modernbert.generate_batch(prompts, length=8, steps=2)
    assert [row.text for row in rows] == [
        modernbert.generate(prompt, length=8, steps=2).text for prompt in prompts
    ]


def test_modernbert_passes_the_self_test_and_noise_fails_it(modernbert, tmp_path):
    self_test.self_test(modernbert._engine)
    assert self_test.copies_a_word(modernbert._engine)
    twin(tmp_path, "a2d-qwen3")
    with pytest.raises(unmask.UnmaskError, match="self-test"):
        self_test.self_test(noise := unmask.load(tmp_path, scorer=None)._engine)
    assert not self_test.copies_a_word(noise)


def test_llada_endings_and_banned_ids():
    vocabulary = Checkpoint(str(LLADA)).vocabulary
    assert (vocabulary.mask_id, vocabulary.ending_ids) == (MASK, (EOS, EOT))
    assert set(vocabulary.banned_ids) == {491, 493, *range(499, 512)}


def test_llada_base_gets_no_chat_template(llada_copy):
    path = llada_copy / "tokenizer.json"
    edit_json(path, added_tokens=json.loads(path.read_text())["added_tokens"][:5])
    pipe = unmask.load(llada_copy, scorer=None)
    encoded = pipe._engine.prepare("The old fox", {}).encoded
    assert pipe._engine.checkpoint.tokenizer.decode(encoded.before) == "The old fox"


@pytest.mark.parametrize(
    ("fixture", "typed"),
    [("plain", "<|mdm_mask|> a <|eot_id|>"), ("pangu", "[unused0]a[unused10]")],
)
def test_a_typed_special_token_stays_text(request, fixture, typed):
    engine = request.getfixturevalue(fixture)._engine
    special = {engine.checkpoint.vocabulary.mask_id, *engine.checkpoint.vocabulary.ending_ids}
    hostile, harmless = (engine.prepare(text, {}).encoded.before for text in (typed, "Hi"))
    assert [i for i in hostile if i in special] == [i for i in harmless if i in special]
    assert typed in engine.checkpoint.tokenizer.decode(hostile)


def test_pangu_states_its_licence_and_keeps_reasoning_apart(pangu):
    from unmask.text.answers import answer_and_reasoning

    assert "European Union" in pangu.notices[0]
    engine = pangu._engine
    encode = engine.checkpoint.tokenizer.encode
    ids = [6, *encode("the owl"), 7, *encode("the cat"), 5]
    encoded = engine.prepare("Hi", {}).encoded
    assert answer_and_reasoning(ids, encoded, engine.checkpoint) == ("the cat", "the owl")


SHARD = "model-00002-of-00002.safetensors"


def _drop_a_tensor(folder):
    save_file(dict([*load_file(folder / SHARD).items()][1:]), folder / "other")
    (folder / "other").replace(folder / SHARD)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (shutil.rmtree, "neither a folder nor a Hub id"),
        (lambda f: (f / "config.json").unlink(), "no config.json"),
        (lambda f: (f / "config.json").write_text("{"), "config.json is not valid JSON"),
        (lambda f: edit_json(f / "config.json", model_type="other"), "model_type 'other'"),
        (lambda f: edit_json(f / "config.json", n_heads=0), "n_heads"),
        (lambda f: edit_json(f / "config.json", alibi=True), "alibi"),
        (lambda f: edit_json(f / "config.json", d_model=128), "config.json calls for"),
        (lambda f: edit_json(f / "config.json", n_layers=2), "which nothing uses"),
        (lambda f: (f / "tokenizer.json").unlink(), "no tokenizer.json"),
        (lambda f: (f / "tokenizer.json").write_text("[]"), "the tokenizer"),
        (lambda f: (f / SHARD).unlink(), SHARD),
        (lambda f: (f / SHARD).write_bytes((f / SHARD).read_bytes()[:-9]), f"{SHARD} is damaged"),
        (lambda f: (f / "adapter_config.json").write_text("{}"), "LoRA adapter"),
        (
            lambda f: edit_json(f / "config.json", quantization_config={"quant_method": "gptq"}),
            "GPTQ",
        ),
        (_drop_a_tensor, "lack model.transformer"),
    ],
)
def test_a_damaged_model_is_named(llada_copy, damage, cause):
    damage(llada_copy)
    with pytest.raises(unmask.UnmaskError, match=cause) as refusal:
        unmask.load(llada_copy, scorer=None)
    assert "\n" not in str(refusal.value)


def test_a_cpu_gets_float32_then_bf16_then_a_refusal_before_the_weights(llada_copy, monkeypatch):
    parameters = Checkpoint(str(LLADA)).dimensions.parameters

    def load(bytes_a_parameter):
        monkeypatch.setattr(hardware, "free_bytes", lambda _: parameters * bytes_a_parameter)
        return unmask.load(llada_copy, scorer=None, device="cpu")

    assert "float32" in repr(load(5))
    tight = load(3)
    assert "BF16" in tight.notices[0]
    assert tight.generate("Count from 2 to 7.", length=16).text.startswith("2, 3, 4")
    (llada_copy / SHARD).unlink()
    with pytest.raises(unmask.UnmaskError, match=r"needs about .* try "):
        load(1)


@pytest.mark.parametrize(("device", "free", "first"), [("cuda", 48e9, 0), ("mps", 8e9, 1)])
def test_auto_takes_llada_only_where_it_fits(monkeypatch, device, free, first):
    monkeypatch.setattr(hardware, "free_bytes", lambda _: free)
    names = [
        one.name for one in picks(hardware.LoadOptions(torch.device(device), False, None, None))
    ]
    assert names == [LLADA_8B, SMALL_CHAT, MODERNBERT][first:]


def test_auto_passes_over_a_model_that_fails_and_says_so(monkeypatch, tmp_path):
    twin(tmp_path, "a2d-qwen3")
    monkeypatch.setattr(default_model, "SMALL_CHAT", str(tmp_path))
    monkeypatch.setattr(default_model, "MODERNBERT", str(LLADA))
    pipe = unmask.load(scorer=None, device="cpu")
    assert pipe.model_name == str(LLADA)
    assert "self-test" in pipe.notices[0]
    assert "there is no GPU" in repr(pipe)
