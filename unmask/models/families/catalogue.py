"""The model families that we run. A family is data: names, and how it is read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from decoding.denoiser import Attention, Traits
from unmask.errors import UnmaskError

CONTEXT_CAUSAL = Traits(Attention.CAUSAL, shift=1, lead=True)
AUTOREGRESSIVE = Traits(Attention.CAUSAL, shift=1, lead=True, knows_masks=False)

_LLAMA_TENSORS = {
    "embedding": "model.embed_tokens",
    "final_norm": "model.norm",
    "head": "lm_head",
    "attention_norm": "model.layers.{}.input_layernorm",
    "q": "model.layers.{}.self_attn.q_proj",
    "k": "model.layers.{}.self_attn.k_proj",
    "v": "model.layers.{}.self_attn.v_proj",
    "q_norm": "model.layers.{}.self_attn.q_norm",
    "k_norm": "model.layers.{}.self_attn.k_norm",
    "out": "model.layers.{}.self_attn.o_proj",
    "mlp_norm": "model.layers.{}.post_attention_layernorm",
    "gate": "model.layers.{}.mlp.gate_proj",
    "up": "model.layers.{}.mlp.up_proj",
    "down": "model.layers.{}.mlp.down_proj",
}
_LLADA_TENSORS = {
    "embedding": "model.transformer.wte",
    "final_norm": "model.transformer.ln_f",
    "head": "model.transformer.ff_out",
    "attention_norm": "model.transformer.blocks.{}.attn_norm",
    "q": "model.transformer.blocks.{}.q_proj",
    "k": "model.transformer.blocks.{}.k_proj",
    "v": "model.transformer.blocks.{}.v_proj",
    "out": "model.transformer.blocks.{}.attn_out",
    "mlp_norm": "model.transformer.blocks.{}.ff_norm",
    "gate": "model.transformer.blocks.{}.ff_proj",
    "up": "model.transformer.blocks.{}.up_proj",
    "down": "model.transformer.blocks.{}.ff_out",
}


@dataclass(frozen=True)
class Family:
    traits: Traits
    gguf_name: str = ""  # its architecture in a GGUF file
    architecture: str | None = None  # the one class in a checkpoint's own code that we reproduce
    backend: Literal["native", "encoder", "decoder", "gemma", "byod"] = "native"  # how it is loaded
    tensors: Mapping[str, str] = field(default_factory=lambda: _LLAMA_TENSORS)
    config_names: Mapping[str, str] = field(default_factory=dict)  # its name -> Llama's
    # Config values that the transformer takes for granted. An absent or null one passes.
    assumes: Mapping[str, Any] = field(
        default_factory=lambda: {"hidden_act": "silu", "use_sliding_window": False}
    )
    tokenizer_class: str = "AutoTokenizer"  # in transformers, or "sentencepiece"
    mask_token: str | None = None  # where the config gives no id
    ending_tokens: tuple[str, ...] = ("<|eot_id|>", "<|im_end|>")  # beside EOS, where they exist
    reasoning_tokens: tuple[str, str] | None = None
    chat_needs_token: str | None = None  # base models lack it, and may still ship a template
    template_arguments: Mapping[str, Any] = field(default_factory=dict)
    licence_notice: str | None = None
    transformers_type: str | None = None  # the model_type whose layers run it, where ours cannot
    renames: Mapping[str, str] = field(default_factory=dict)  # in tensors' names, for that type
    mask_id: int | None = None  # where the config gives none, and the token's name varies
    mask_text: str | None = None  # an ordinary token that stands for a mask
    reasons_unasked: bool = False  # or only after the opening token, in the prompt or at once
    reasoning_label: str = ""  # with which reasoning begins
    default_system: str | None = None
    no_system_turn: bool = False  # a system prompt goes before the user's first text
    template_omits: str | None = None  # a pattern, taken out of the rendered chat once
    presets: tuple[str, ...] = ()  # its authors' samplers, the default first
    preset_values: Mapping[str, Any] = field(default_factory=dict)  # from the checkpoint's files

    @property
    def encoder(self) -> bool:
        """BERT-like: its text is closed by a separator, and it was not trained to write."""
        return self.backend == "encoder"

    @property
    def has_mask_token(self) -> bool:
        return self.traits.knows_masks and not self.traits.random_noise and not self.mask_text

    def check(self, config: Mapping[str, Any], source: str) -> None:
        for key, assumed in self.assumes.items():
            if config.get(key) not in (None, assumed):
                raise UnmaskError(
                    f"{source} sets {key} to {config[key]!r:.40}, which unmask does not support."
                )

    @property
    def kind(self) -> str:
        """A word for people. Code asks the traits."""
        if self.traits.sees_ahead:
            return "encoder" if self.encoder else "bidirectional"
        if self.traits.grid or self.traits.random_noise:
            return "block-causal" if self.traits.grid else "uniform-noise"
        return "context-causal" if self.traits.knows_masks else "autoregressive"


_THINK = "<think>", "</think>"

ALL_ENDINGS = *Family.ending_tokens, "<|endoftext|>"  # with which Qwen's kin pad an answer

ENCODER = Family(Traits(), backend="encoder", ending_tokens=())

FAMILIES: dict[str, Family] = {
    "llada": Family(
        Traits(),
        "llada",
        architecture="LLaDAModelLM",
        tensors=_LLADA_TENSORS,
        config_names={
            "d_model": "hidden_size",
            "n_layers": "num_hidden_layers",
            "n_heads": "num_attention_heads",
            "n_kv_heads": "num_key_value_heads",
            "mlp_hidden_size": "intermediate_size",
            "embedding_size": "vocab_size",
            "max_sequence_length": "max_position_embeddings",
            "weight_tying": "tie_word_embeddings",
        },
        assumes={
            "block_type": "llama",
            "activation_type": "silu",
            "layer_norm_type": "rms",
            "rope": True,
            "alibi": False,
            "attention_layer_norm": False,
            "input_emb_norm": False,
            "scale_logits": False,
            "clip_qkv": None,
        },
        tokenizer_class="PreTrainedTokenizerFast",
        mask_token="<|mdm_mask|>",
        chat_needs_token="<|eot_id|>",
    ),
    "Dream": Family(
        Traits(shift=1),
        "dream",
        architecture="DreamModel",
        ending_tokens=ALL_ENDINGS,
        tokenizer_class="Qwen2Tokenizer",
        mask_token="<|mask|>",
    ),
    "a2d-qwen3": Family(
        Traits(),
        "a2d-qwen3",
        ending_tokens=ALL_ENDINGS,
        tokenizer_class="Qwen2Tokenizer",
        mask_token="<|mask|>",
        template_arguments={"enable_thinking": False},
    ),
    "PanguEmbedded": Family(
        CONTEXT_CAUSAL,
        "pangu-embedded",
        architecture="PanguEmbeddedForCausalLM",
        tokenizer_class="sentencepiece",
        mask_token="[unused0]",
        reasoning_tokens=("[unused16]", "[unused17]"),
        reasons_unasked=True,
        licence_notice=(
            "Powered by openPangu. openPangu is a trademark of Huawei Technologies Co., Ltd. "
            "The openPangu Model License forbids use within the European Union."
        ),
    ),
    "sdar": Family(
        Traits(Attention.CAUSAL, block=4, grid=True),
        architecture="SDARForCausalLM",
        ending_tokens=ALL_ENDINGS,
        tokenizer_class="Qwen2Tokenizer",
        mask_id=151_669,
        reasoning_tokens=_THINK,
        presets=("sdar",),
        licence_notice="SDAR's weights are under the Apache License 2.0.",
    ),
    "llada2_moe": Family(
        Traits(Attention.CAUSAL, block=32, grid=True),
        architecture="LLaDA2MoeModelLM",
        backend="decoder",
        transformers_type="glm4_moe",
        config_names={"num_experts": "n_routed_experts", "num_shared_experts": "n_shared_experts"},
        assumes={
            "hidden_act": "silu",
            "score_function": "sigmoid",
            "norm_topk_prob": True,
            "use_bias": False,
            "use_qkv_bias": False,
            "use_sliding_window": False,
            "rope_scaling": None,
        },
        renames={
            "word_embeddings": "embed_tokens",
            "attention.query_layernorm": "self_attn.q_norm",
            "attention.key_layernorm": "self_attn.k_norm",
            "attention.dense": "self_attn.o_proj",
            "attention.query_key_value": "self_attn.qkv_proj",
            "expert_bias": "e_score_correction_bias",
        },
        tokenizer_class="PreTrainedTokenizerFast",
        mask_token="<|mask|>",
        ending_tokens=("<|role_end|>", "<|endoftext|>"),
        presets=("llada2", "llada2.1", "llada2.1-fast"),
        licence_notice="LLaDA2's weights are under the Apache License 2.0.",
    ),
    "nemotron_labs_diffusion": Family(
        Traits(Attention.CAUSAL, lead=True, block=32),
        architecture="NemotronLabsDiffusionModel",
        backend="decoder",
        transformers_type="ministral3",
        assumes={"hidden_act": "silu", "sliding_window": None, "dlm_paradigm": "bidirectional"},
        renames={"encoder.": "model.", "diffusion_head": "lm_head"},
        tokenizer_class="PreTrainedTokenizerFast",
        reasoning_tokens=_THINK,
        template_arguments={"enable_thinking": False},
        presets=("nemotron",),
        licence_notice=(
            "Nemotron-Labs-Diffusion is reported to be under the NVIDIA Nemotron Open Model "
            "License; read the terms on its page."
        ),
    ),
    "diffusion_gemma": Family(
        Traits(Attention.CAUSAL, block=256, random_noise=True),
        backend="gemma",
        transformers_type="diffusion_gemma",
        assumes={},
        ending_tokens=("<turn|>", "<|tool_response>"),
        reasoning_tokens=("<|channel>", "<channel|>"),
        reasoning_label="thought\n",
        presets=("gemma",),
        licence_notice=(
            "DiffusionGemma is reported to be under the Apache License 2.0; read its own terms."
        ),
    ),
    "llama": Family(AUTOREGRESSIVE, "llama"),
    "qwen2": Family(AUTOREGRESSIVE, "qwen2"),
    "qwen3": Family(AUTOREGRESSIVE, "qwen3", reasoning_tokens=_THINK, reasons_unasked=True),
}

# An adapter that makes an ordinary model fill masks. It runs as its base's type.
BYOD = Family(
    Traits(causal_base=True),
    backend="byod",
    assumes={},
    ending_tokens=("<|eot_id|>", "<end_of_turn>"),
    default_system="You are a helpful assistant.",
    template_omits=r"Cutting Knowledge Date: .*\nToday Date: .*\n\n",
    presets=("byod",),
)
# The types of its bases, each with the licence of the published adapter.
BYOD_BASES = {
    "llama": "the Llama 3.1 Community License",
    "qwen2": "the Apache License 2.0",
    "gemma2": "the Gemma Terms of Use",
    **dict.fromkeys(("mistral", "ministral"), "the Mistral Research License (research use only)"),
}
