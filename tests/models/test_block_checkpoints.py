"""What is read from the newer families' files, and what is refused."""

import json
import subprocess
import sys

import pytest
import torch
import twins
from support import EOS, TINY, edit_json

import unmask
from unmask.models.loading import hardware
from unmask.models.loading.folder import FolderLoader
from unmask.text.answers import answer_and_reasoning, thought_length


def loader_of(tmp_path, name, config):
    (folder := tmp_path / name).mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config))
    return FolderLoader(str(folder))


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
    loader = loader_of(tmp_path, "model", config)
    counted = loader.dimensions.parameters / 1e9
    assert counted == pytest.approx(billions, abs=0.5 if isinstance(billions, int) else 0.06)
    monkeypatch.setattr(hardware, "free_bytes", lambda _: 2 * loader.dimensions.parameters)
    with pytest.raises(unmask.UnmaskError, match=f"needs about {2.3 * counted:.1f} GB"):
        loader.place(hardware.LoadOptions.of("cpu", "auto", None))


def test_real_sizes_of_sdar_and_of_a_byod_base(tmp_path):
    with torch.device("meta"):
        parent = twins.causal("qwen3", **{k: v for k, v in SDAR.items() if k != "model_type"})
    matrices = sum(one.numel() for one in parent.parameters() if one.ndim == 2)
    assert loader_of(tmp_path, "sdar", SDAR).dimensions.parameters == matrices

    llama = loader_of(
        tmp_path, "llama", {"model_type": "llama"} | sizes(128256, 4096, 14336, 32, 32, 8)
    )
    (adapter := tmp_path / "BYOD-Llama").mkdir()
    (adapter / "adapter_config.json").write_text('{"peft_type": "LORA", "lora_alpha": 1024}')
    (adapter / "resolved_config.json").write_text("{}")
    assert FolderLoader(llama.name, str(adapter)).dimensions.parameters == 8_030_261_248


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
    loader = loader_of(tmp_path, name, config)
    assert (loader.family.traits.block, loader.family.presets[0]) == (block, preset)
    assert [notice in one for one in loader.notices] == [True] * bool(notice)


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
        loader_of(tmp_path, name, config)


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
    assert answer_and_reasoning(ids, request.encoded, engine.checkpoint) == ("the cat", "the owl")
    assert thought_length(ids[1:], request.encoded, engine.checkpoint) == 0  # so it streams


@pytest.mark.slow
def test_no_model_class_is_imported_under_the_meta_device(tmp_path):
    """torch 2.8 fails at that, and only in a new process."""
    twins.llada2(tmp_path / "llada2")
    code = """
import sys, torch, unmask

class Watch:
    def find_spec(self, name, *_):
        if name.endswith(".modeling_glm4_moe"):
            print(torch.get_default_device())

sys.meta_path.insert(0, Watch())
unmask.load(sys.argv[1], None, "cpu")
"""
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "llada2"], text=True)
    assert printed.split() == ["cpu"]
