"""Tiny random models in the newer families' file layouts. Each function returns the oracle."""

import json
import shutil

import torch
import transformers
from safetensors.torch import load_file, save_file
from support import EOS, EOT, LLADA, MASK, TINY, edit_json

NEVER = [491, 493, MASK, *range(499, 512)]  # which unmask bans, and the oracles do not
SIZES = TINY | {"head_dim": 16, "max_position_embeddings": 512, "rms_norm_eps": 1e-6}
ROUTING = {
    "first_k_dense_replace": 1,
    "moe_intermediate_size": 32,
    "num_experts_per_tok": 2,
    "n_group": 4,
    "topk_group": 2,
    "routed_scaling_factor": 2.5,
}
YARN = {"rope_type": "yarn", "rope_theta": 1e6, "factor": 16.0, "beta_fast": 32.0, "beta_slow": 1.0}
YARN |= {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.1}


def randomised(model, sharpness=0.6, never=NEVER):
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            near_one = "norm" in name or "scal" in name
            tensor.copy_(torch.randn(tensor.shape, generator=generator) / 5 + near_one)
        head = model.get_output_embeddings().weight
        head *= 5 * sharpness
        head[never] = 0
    return model.eval().requires_grad_(False)


def causal(model_type, **sizes):
    config = transformers.AutoConfig.for_model(
        model_type, bos_token_id=491, eos_token_id=EOS, pad_token_id=EOS, **SIZES | sizes
    )
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")


def with_tokenizer(folder):
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(LLADA / name, folder)


def write(folder, config, tensors):
    folder.mkdir(parents=True, exist_ok=True)
    remote = {"auto_map": {"AutoConfig": "absent.Config", "AutoModel": "absent.Model"}}
    ids = {"mask_token_id": MASK, "bos_token_id": 491, "eos_token_id": EOS}
    (folder / "config.json").write_text(json.dumps(ids | config | remote))
    save_file({k: v.clone() for k, v in tensors.items()}, folder / "model.safetensors")
    with_tokenizer(folder)


def sdar(folder):
    model = randomised(causal("qwen3", rope_theta=1e6), sharpness=1.5)
    write(folder, {"model_type": "sdar", "rope_theta": 1e6, **SIZES}, model.state_dict())
    return model


def llada2(folder):
    rope = {"rope_theta": 600000.0, "partial_rotary_factor": 0.5}
    model = randomised(causal("glm4_moe", use_qk_norm=True, n_routed_experts=8, **ROUTING, **rope))
    tensors = {"model.word_embeddings.weight": model.model.embed_tokens.weight}
    for name, tensor in model.state_dict().items():
        if "self_attn" not in name and ".experts." not in name and "embed" not in name:
            tensors[name.replace("e_score_correction_bias", "expert_bias")] = tensor
    for number, layer in enumerate(model.model.layers):
        own, at = layer.self_attn, f"model.layers.{number}"
        fused = torch.cat([own.q_proj.weight, own.k_proj.weight, own.v_proj.weight])
        tensors[f"{at}.attention.query_key_value.weight"] = fused
        tensors[f"{at}.attention.dense.weight"] = own.o_proj.weight
        tensors[f"{at}.attention.query_layernorm.weight"] = own.q_norm.weight
        tensors[f"{at}.attention.key_layernorm.weight"] = own.k_norm.weight
        for k in range(8 if number else 0):
            experts = layer.mlp.experts
            parts = *experts.gate_up_proj[k].chunk(2), experts.down_proj[k]
            for role, part in zip(("gate", "up", "down"), parts, strict=True):
                tensors[f"{at}.mlp.experts.{k}.{role}_proj.weight"] = part
    config = {"model_type": "llada2_moe", "num_experts": 8, "num_shared_experts": 1}
    write(
        folder,
        config | SIZES | ROUTING | rope | {"sliding_window": 4, "rope_scaling": None},
        tensors,
    )
    return model


def nemotron(folder):
    rope = YARN | {"original_max_position_embeddings": 32}  # so that queries are rescaled too
    model = randomised(causal("ministral3", rope_parameters=dict(rope)))
    tensors = {
        name.replace("model.", "encoder.").replace("lm_head", "diffusion_head"): tensor
        for name, tensor in model.state_dict().items()
    }
    config = {"model_type": "nemotron_labs_diffusion", "dlm_paradigm": "bidirectional"}
    write(folder, config | SIZES | {"block_size": 8, "rope_parameters": rope}, tensors)
    return model


def gemma(folder):
    text = SIZES | {"num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 32}
    text |= {"global_head_dim": 32, "num_global_key_value_heads": 1, "sliding_window": 12}
    text |= {"bos_token_id": 491, "eos_token_id": EOS, "pad_token_id": EOS}
    vision = {
        "model_type": "gemma4_vision",
        "hidden_size": 16,
        "intermediate_size": 16,
        "head_dim": 8,
    }
    vision |= {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2}
    vision |= {"position_embedding_size": 4}
    config = transformers.DiffusionGemmaConfig(
        text_config=text, vision_config=vision, canvas_length=8
    )
    never = [token for token in NEVER if token != MASK]
    model = randomised(transformers.DiffusionGemmaForBlockDiffusion(config), never=never)
    model.model.decoder.self_conditioning.down_proj.weight /= 10  # or rounding errors snowball
    model.generation_config.eos_token_id = [EOS, EOT]
    model.generation_config.max_denoising_steps = 6
    model.save_pretrained(folder)
    with_tokenizer(folder)
    return model


def with_lora(model, folder, **options):
    """Saves a random adapter, and returns the model inside PEFT's wrapper."""
    import peft

    config = peft.LoraConfig(
        **{"r": 4, "lora_alpha": 12, "target_modules": ["q_proj", "v_proj"]} | options
    )
    generator = torch.Generator().manual_seed(1)
    with torch.random.fork_rng():  # from which PEFT draws
        torch.manual_seed(0)
        wrapped = peft.get_peft_model(model, config)
    for parameter in wrapped.parameters():
        if parameter.requires_grad:
            parameter.data += torch.randn(parameter.shape, generator=generator) / 10
    wrapped.save_pretrained(folder, save_embedding_layers="embed_tokens" in config.target_modules)
    return wrapped.eval().requires_grad_(False)


def byod(folder, base="llama", **sizes):
    """The mask is the ordinary token "a"."""
    model = randomised(causal(base, **sizes), sharpness=0.3)
    model.save_pretrained(folder.with_name("base"))
    with_tokenizer(folder.with_name("base"))
    wrapped = with_lora(model, folder, init_lora_weights="gaussian")
    edit_json(folder / "adapter_config.json", base_model_name_or_path=str(folder.with_name("base")))
    (folder / "resolved_config.json").write_text('{"mask_token": "a"}')
    return wrapped


def logits_under(model, ids, visible):
    """With no cache. `visible` is [queries, keys]."""
    mask = torch.zeros(visible.shape).masked_fill(~visible, -torch.inf)[None, None]
    return model(input_ids=torch.as_tensor(ids)[None], attention_mask=mask, use_cache=False).logits[
        0
    ]


def edit_tensors(path, change):
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    change(tensors)
    save_file(tensors, path)
