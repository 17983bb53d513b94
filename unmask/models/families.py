"""The model families that our transformer runs. A family is data: names, and how it is read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from decoding.denoiser import Attention, Traits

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
    encoder: bool = (
        False  # BERT-like: its text is closed by a separator, and it was not trained to write
    )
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

    @property
    def kind(self) -> str:
        """A word for people. Code asks the traits."""
        if self.traits.sees_ahead:
            return "encoder" if self.encoder else "bidirectional"
        return "context-causal" if self.traits.knows_masks else "autoregressive"


_THINK = "<think>", "</think>"

ALL_ENDINGS = *Family.ending_tokens, "<|endoftext|>"  # with which Qwen's kin pad an answer

ENCODER = Family(Traits(), encoder=True, ending_tokens=())

FAMILIES: dict[str, Family] = {
    "llada": Family(
        Traits(),
        "llada",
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
        tokenizer_class="sentencepiece",
        mask_token="[unused0]",
        reasoning_tokens=("[unused16]", "[unused17]"),
        licence_notice=(
            "Powered by openPangu. openPangu is a trademark of Huawei Technologies Co., Ltd. "
            "The openPangu Model License forbids use within the European Union."
        ),
    ),
    "llama": Family(AUTOREGRESSIVE, "llama"),
    "qwen2": Family(AUTOREGRESSIVE, "qwen2"),
    "qwen3": Family(AUTOREGRESSIVE, "qwen3", reasoning_tokens=_THINK),
}
