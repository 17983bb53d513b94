"""LoRA adapters against PEFT, BYOD against its described sampler, and quantized weights."""

import copy
import json
import shutil
from importlib.util import find_spec

import numpy as np
import pytest
import torch
import twins
from support import LLADA, MASK, PROMPTS, edit_json, encoder_twin, twin, unavailable
from twins import logits_under, with_lora

import unmask
from decoding.denoiser import Attention, Pass
from unmask.models.loading import default_model, hardware, quantization
from unmask.models.loading.folder import FolderLoader
from unmask.models.loading.placement import Placement
from unmask.runs import snippets

IDS = np.array([5, 60, 7, MASK, 300, MASK, 41])
EVERYTHING = torch.ones(len(IDS), len(IDS), dtype=torch.bool)


@torch.inference_mode()
def ours(pipe, ids=IDS, **more):
    return pipe._engine.model.denoiser([Pass(ids, np.arange(len(ids)), **more)]).float()


def load(*arguments, **options):
    return unmask.load(*arguments, scorer=None, device="cpu", **options)


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
@pytest.mark.parametrize(
    ("model_type", "options"),
    [
        ("Dream", {}),
        ("Dream", {"target_modules": "all-linear", "use_rslora": True}),
        ("Dream", {"use_dora": True, "bias": "all"}),
        ("Dream", {"rank_pattern": {"v_proj": 2}, "alpha_pattern": {r"1\.self_attn.q_proj": 3}}),
        ("Dream", {"target_modules": ["embed_tokens", "lm_head"], "modules_to_save": ["norm"]}),
        ("Dream", {"layers_to_transform": 1, "target_modules": ["q_proj", "absent"]}),
        ("Dream", {"target_modules": ".*_proj", "exclude_modules": ["k_proj"]}),
        ("a2d-qwen3", {"modules_to_save": ["lm_head"]}),  # which was tied
    ],
)
def test_an_adapter_equals_pefts_merge(tmp_path, model_type, options):
    base = twin(tmp_path / "base", model_type)
    before = logits_under(base, IDS, EVERYTHING)
    merged = with_lora(base, tmp_path / "lora", **options).merge_and_unload()
    expected = logits_under(merged, IDS, EVERYTHING)
    assert (expected - before).abs().max() > 0.1
    pipe = load(tmp_path / "base", adapter=tmp_path / "lora")
    torch.testing.assert_close(ours(pipe), expected, atol=2e-4, rtol=0)


def test_an_adapter_on_an_encoder_and_on_a_parents_layers(tmp_path):
    wrapped = with_lora(
        encoder_twin(tmp_path / "bert"), tmp_path / "a", target_modules=["query", "dense"]
    )
    expected = wrapped.merge_and_unload()(torch.from_numpy(IDS)[None]).logits[0]
    torch.testing.assert_close(ours(load(tmp_path / "bert", adapter=tmp_path / "a")), expected)

    shutil.copytree(tmp_path / "a", tmp_path / "bert", dirs_exist_ok=True)
    torch.testing.assert_close(ours(load(tmp_path / "bert")), expected)

    merged = with_lora(twins.nemotron(tmp_path / "n"), tmp_path / "b").merge_and_unload()
    twins.edit_tensors(
        tmp_path / "b/adapter_model.safetensors",
        lambda t: t.update({k.replace("model.layers", "encoder.layers"): t.pop(k) for k in [*t]}),
    )
    found = ours(load(tmp_path / "n", adapter=tmp_path / "b"))
    torch.testing.assert_close(found, logits_under(merged, IDS, EVERYTHING), atol=5e-4, rtol=0)


@pytest.fixture
def lora(tmp_path):
    """On tiny-llada, under the names of its own layout."""
    from random_llada import as_llama

    wrapped = with_lora(as_llama(LLADA, "cpu", torch.float32), folder := tmp_path / "lora")

    def rename(tensors):
        for name in [*tensors]:
            its = name.replace("layers", "transformer.blocks").replace(".self_attn", "")
            tensors[its] = tensors.pop(name)

    twins.edit_tensors(folder / "adapter_model.safetensors", rename)
    edit_json(folder / "adapter_config.json", base_model_name_or_path=str(LLADA))
    return folder, logits_under(wrapped.merge_and_unload(), IDS, EVERYTHING)


def test_every_way_to_name_an_adapter_applies_it(lora, llada_copy, cli, plain):
    folder, expected = lora
    shutil.copytree(folder, llada_copy, dirs_exist_ok=True)
    pipes = [load(LLADA, adapter=folder), load(folder), load(llada_copy)]
    for pipe in pipes:
        torch.testing.assert_close(ours(pipe), expected, atol=2e-4, rtol=0)
        assert pipe._engine.checkpoint.loader.stamp() != plain._engine.checkpoint.loader.stamp()
    assert "is applied" in pipes[2].notices[0]
    run = pipes[0].trace(PROMPTS[0], length=8)
    assert f"--adapter={folder}" in snippets.as_command([run._recorded])
    printed = cli(
        "generate",
        PROMPTS[0],
        "-m",
        LLADA,
        "--adapter",
        folder,
        "--scorer=none",
        "--length=8",
        "--json",
    )
    assert json.loads(printed.out)["logprobs"] == run.result.logprobs
    with pytest.raises(unmask.UnmaskError, match="only one"):
        load(llada_copy, adapter=folder)


def test_an_adapter_on_the_hub_is_a_model(lora, hub):
    hub.repos["someone/lora"] = {file.name: file.read_bytes() for file in lora[0].iterdir()}
    torch.testing.assert_close(ours(load("someone/lora")), lora[1], atol=2e-4, rtol=0)
    hub.repos["someone/both"] = hub.repos["someone/lora"] | {"model.safetensors": b"huge"}
    hub.repos["someone/both"]["config.json"] = (LLADA / "config.json").read_bytes()
    assert FolderLoader("someone/both").files.name == "someone/both"
    assert "model.safetensors" not in [name for *_, name in hub.downloads]


def _tensors(change):
    return lambda folder: twins.edit_tensors(folder / "adapter_model.safetensors", change)


def _config(**changes):
    return lambda folder: edit_json(folder / "adapter_config.json", **changes)


def _pickle(folder):
    (folder / "adapter_model.safetensors").unlink()
    torch.save({"a": print}, folder / "adapter_model.bin")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (_config(peft_type="IA3"), "peft_type = 'IA3'"),
        (_config(init_lora_weights="pissa"), "pissa"),
        (_config(use_qalora=True), "use_qalora"),
        (_config(alpha_pattern={"(": 1}), "alpha_pattern"),
        (_config(base_model_name_or_path="/nowhere/model"), "base of the adapter"),
        (_config(base_model_name_or_path=None), "names no base"),
        (_tensors(lambda t: t.popitem()), "does not fit"),
        (_tensors(lambda t: t.clear()), "holds no tensor"),
        (
            _tensors(lambda t: t.update({"x.lora_A.weight": torch.ones(1)})),
            "x.weight, which the model lacks",
        ),
        (lambda folder: (folder / "adapter_model.safetensors").unlink(), "no adapter_model"),
        (_pickle, "more than tensors"),
        (_config(r=8), "contradicts .* is 4, not 8"),
        (_config(rank_pattern={"v_proj": 2}), "v_proj is 4, not 2"),
        (_config(use_dora=True), "lacks magnitudes"),
        (_config(target_modules=["q_proj", "k_proj", "v_proj"]), "k_proj, for which no factors"),
        (_config(target_modules=r".*[qv]_proj|.*attn_out"), "attn_out, for which no factors"),
        (_config(target_modules=["q_proj"]), "v_proj, which it does not target"),
        (_config(layers_to_transform=0), r"1\.q_proj, which it does not target"),
    ],
)
def test_an_adapter_that_cannot_be_applied_is_named(lora, damage, cause):
    damage(lora[0])
    with pytest.raises(unmask.UnmaskError, match=cause):
        load(lora[0])


# Without the second, every position is certain, and rounding would decide their order.
CAPPED = {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 4.0}


@pytest.mark.parametrize("every", [None, 1, 4])
@pytest.mark.parametrize(
    ("base", "sizes"),
    [("llama", {}), ("qwen2", {}), ("ministral", {}), ("gemma2", CAPPED)],
)
def test_byod_equals_its_sampler_over_peft(tmp_path, base, sizes, every):
    model = twins.byod(tmp_path / "BYOD-x", base, **sizes)
    pipe, text = load(tmp_path / "BYOD-x"), "a cat"
    prompt = pipe._engine.prepare(text, {}).encoded.before
    (mask,) = pipe._engine.checkpoint.tokenizer.encode("a")
    assert mask in prompt
    order = {"order": "autoregressive", "check_every": every} if every else {}
    frames = pipe.stream(
        text, length=12, steps=6, seed=2, converge_stop=False, early_stop=False, **order
    )

    ids, rng, forwards = torch.tensor(prompt + [mask] * 12), np.random.default_rng(2), 0
    is_open, everything = torch.arange(len(ids)) >= len(prompt), torch.ones(len(ids), len(ids)) > 0
    for s, frame in enumerate(frames, 1):
        positions, rows = is_open.nonzero()[:, 0], range(int(is_open.sum()))
        logits = logits_under(model, ids, everything)[positions]
        logits[:, [token for token in twins.NEVER if token != MASK]] = -torch.inf
        best = logits.topk(3)
        probs = (best.values / 0.7).softmax(-1)
        picks = (probs.cumsum(-1) <= torch.from_numpy(rng.random((len(rows), 1)))).sum(-1)
        tokens, scores, forwards = best.indices[rows, picks], probs[rows, picks], forwards + 1
        assert [p.confidence for p in frame.predictions] == pytest.approx(scores.tolist(), abs=1e-3)
        if every and s < 6 and (s % every == 0 or s == 5):
            with model.disable_adapter():
                checked = model(ids.index_put([positions], tokens)[None]).logits[0].softmax(-1)
            scores, forwards = checked[positions - 1, tokens], forwards + 1
        endings = torch.isin(tokens, torch.tensor(pipe._engine.checkpoint.vocabulary.ending_ids))
        chosen = (scores.double().log() - 1000 * endings).topk(2).indices
        ids[positions[chosen]], is_open[positions[chosen]] = tokens[chosen], False
        assert frame.token_ids == ids.masked_fill(is_open, 512)[len(prompt) :].tolist()
        assert frame.forwards == forwards
    assert frame.done


@pytest.mark.parametrize("kept_as", ["lad_run_config.json", "../resolved_config.json"])
def test_byods_other_layouts_and_its_licence(tmp_path, kept_as):
    twins.byod(folder := tmp_path / "best", "qwen2")
    (folder / "resolved_config.json").rename(folder / kept_as)
    loader = FolderLoader(str(folder))
    assert (loader.family.mask_text, loader.family.kind) == ("a", "bidirectional")
    assert "Apache License 2.0" in loader.family.licence_notice


def test_byod_may_write_its_mask_and_takes_its_norms(tmp_path):
    twins.byod(folder := tmp_path / "BYOD-x")
    assert load(folder).generate("Hi", regex="a", length=3).text == "a"
    torch.save(
        {"base_model.model.model.norm.weight": torch.zeros(64)}, folder / "normalization_state.pt"
    )
    assert not ours(load(folder)).any()
    edit_json(folder / "resolved_config.json", mask_token=None)
    with pytest.raises(unmask.UnmaskError, match=r"'MASK' .* tokens, not one"):
        load(folder)


@pytest.mark.parametrize(
    ("base", "expected"),
    [
        ("llama", "system:You are a helpful assistant.;user:Hi;"),
        ("gemma2", "user:You are a helpful assistant.\n\nHi;"),
    ],
)
def test_byod_is_prompted_as_it_was_trained(tmp_path, base, expected):
    twins.byod(tmp_path / "BYOD-x", base)
    dates = (
        "{% if m.role == 'system' %}Cutting Knowledge Date: then\nToday Date: now\n\n{% endif %}"
    )
    template = "{% for m in messages %}{{ m.role }}:" + dates + "{{ m.content }};{% endfor %}"
    edit_json(tmp_path / "base/tokenizer_config.json", chat_template=template)
    engine = load(tmp_path / "BYOD-x")._engine
    assert engine.checkpoint.tokenizer.decode(engine.prepare("Hi", {}).encoded.before) == expected


@pytest.fixture
def _bitsandbytes():
    if not find_spec("bitsandbytes"):
        unavailable("the extra `quantize` is not installed")


quantizes = pytest.mark.usefixtures("_bitsandbytes")


def rounded(model, bits):
    """With each layer's weights as bitsandbytes stores them."""
    from bitsandbytes import functional as bnb

    model = copy.deepcopy(model)
    for layer in model.model.layers.modules():
        if isinstance(layer, torch.nn.Linear) and bits == "4bit":
            layer.weight.data = bnb.dequantize_4bit(
                *bnb.quantize_4bit(layer.weight.data, quant_type="nf4")
            )
        elif isinstance(layer, torch.nn.Linear):
            scales = layer.weight.data.abs().amax(1, keepdim=True) / 127
            layer.weight.data = (layer.weight.data / scales).round() * scales
    return model


@pytest.mark.slow
@quantizes
@pytest.mark.parametrize(("bits", "most"), [("4bit", 0.05), ("8bit", 0.08)])
@pytest.mark.parametrize("family", ["Dream", "nemotron"])
def test_quantized_logits_are_those_of_the_rounded_weights(tmp_path, family, bits, most):
    model = twin(tmp_path, family) if family == "Dream" else twins.nemotron(tmp_path)
    pipe = load(tmp_path, quantize=bits, dtype="float32")
    expected = logits_under(rounded(model, bits), IDS, EVERYTHING)
    error = (ours(pipe) - expected).norm() / expected.norm()
    assert (ours(pipe) - logits_under(model, IDS, EVERYTHING)).norm() / expected.norm() > 1e-4
    assert error < most
    assert f"{bits[0]}-bit weights" in repr(pipe)


@quantizes
@pytest.mark.parametrize("shape", [(64, 128), (64, 96), (48, 128), (33, 50)])
def test_a_4_bit_layer_of_any_shape_multiplies_by_its_rounded_weights(shape):
    from bitsandbytes import functional as bnb

    seeded = torch.Generator().manual_seed(0)
    weight, x = torch.randn(shape, generator=seeded), torch.randn(3, shape[1], generator=seeded)
    expected = x @ bnb.dequantize_4bit(*bnb.quantize_4bit(weight, quant_type="nf4")).T
    placement = Placement(torch.device("cpu"), torch.float32, quantize="4bit")
    found = quantization.quantized(weight, None, placement)(x)
    assert (found - expected).norm() < 0.02 * expected.norm()


@quantizes
@pytest.mark.parametrize("bits", ["4bit", "8bit"])
def test_a_quantized_adapter_equals_pefts_merge_quantized(bits, tmp_path):
    merged = with_lora(twin(tmp_path / "base", "Dream"), tmp_path / "lora").merge_and_unload()
    twin(tmp_path / "merged", "Dream")
    twins.edit_tensors(
        tmp_path / "merged/model.safetensors", lambda t: t.update(merged.state_dict())
    )
    expected, unadapted = (
        ours(load(tmp_path / name, quantize=bits)) for name in ("merged", "base")
    )
    adapted = ours(load(tmp_path / "base", adapter=tmp_path / "lora", quantize=bits))
    assert (adapted - expected).norm() < (unadapted - expected).norm() / 20


@quantizes
@pytest.mark.parametrize("bits", ["4bit", "8bit"])
def test_quantized_models_still_answer(bits, smollm, tmp_path, caplog):
    pipe = load(LLADA, quantize=bits)
    for cache in ("none", "dual"):
        assert pipe.generate("Count from 2 to 7.", length=16, cache=cache).text.startswith(
            "2, 3, 4"
        )
    assert (
        "Paris"
        in load(smollm.model_name, quantize=bits)
        .generate("What is the capital of France?", length=12)
        .text
    )
    twins.byod(tmp_path / "BYOD-x")
    byod = load(tmp_path / "BYOD-x", quantize=bits)
    causal = {"attention": Attention.CAUSAL}
    assert not torch.equal(ours(byod, **causal), ours(byod, adapted=False, **causal))
    assert "MatMul8bitLt" not in caplog.text


@pytest.mark.parametrize(
    ("free", "installed", "bits"),
    [(7.4e9, True, "4bit"), (15e9, True, "4bit"), (15e9, False, None), (5e9, True, None)],
)
def test_auto_quantizes_llada_for_a_small_card(monkeypatch, free, installed, bits):
    monkeypatch.setattr(hardware, "free_bytes", lambda _: free)
    monkeypatch.setattr(quantization, "is_installed", lambda: installed)
    first = next(default_model.picks(hardware.LoadOptions(torch.device("cuda"), False, None, None)))
    assert (first.name == default_model.LLADA, first.quantize) == (bool(bits), bits)
    assert ("'.[quantize]'" in first.reason) == (not installed)


def test_quantize_is_refused_where_it_cannot_work(monkeypatch, tmp_path):
    with pytest.raises(unmask.UnmaskError, match="4bit or 8bit"):
        load(LLADA, quantize=4)
    monkeypatch.setattr(quantization, "is_installed", lambda: True)
    twins.llada2(tmp_path)
    with pytest.raises(unmask.UnmaskError, match="mostly experts"):
        load(tmp_path, quantize="4bit")
    monkeypatch.setattr(quantization, "is_installed", lambda: False)
    with pytest.raises(unmask.UnmaskError, match=r"needs bitsandbytes; .*pip install"):
        load(LLADA, quantize="4bit")


def test_a_byod_adapter_on_another_kind_of_base_is_pointed_out(tmp_path):
    twins.byod(tmp_path / "BYOD-Llama")
    twins.sdar(tmp_path / "sdar")
    pipe = unmask.load(tmp_path / "sdar", None, "cpu", adapter=tmp_path / "BYOD-Llama")
    assert "applied as a plain LoRA" in " ".join(pipe.notices)
    twin(tmp_path / "qwen3", "qwen3")
    with pytest.raises(unmask.UnmaskError, match="would be run from left to right"):
        load(tmp_path / "qwen3", adapter=tmp_path / "BYOD-Llama")
