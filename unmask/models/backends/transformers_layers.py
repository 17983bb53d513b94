"""Decoders that run on transformers' layers for a related model type, with our attention."""

import re
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from decoding.denoiser import Pass
from unmask.errors import UnmaskError
from unmask.models.backends.pretrained import (
    ModuleDimensions,
    checked_load,
    merge_into,
    on_meta,
    placed,
)
from unmask.models.backends.weight_updates import Destination
from unmask.models.families.catalogue import Family
from unmask.models.loading.adapter import Adapter
from unmask.models.loading.files import ModelFiles
from unmask.models.loading.placement import Placement
from unmask.models.loading.shards import Shards
from unmask.models.runner.attention import PackedAttention
from unmask.models.runner.batch_metadata import batch_metadata
from unmask.models.runner.kv_cache import KVCache

_SIZES = "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads "
_SIZES += "num_key_value_heads max_position_embeddings rms_norm_eps "
# What the config must state, because transformers' default would be a guess.
_REQUIRED = {
    "glm4_moe": _SIZES + "partial_rotary_factor rope_theta first_k_dense_replace num_experts "
    "num_experts_per_tok num_shared_experts moe_intermediate_size n_group topk_group "
    "routed_scaling_factor",
    "ministral3": _SIZES + "head_dim rope_parameters",
}
_DEFAULTS = {"glm4_moe": {"use_qk_norm": True}}
_FOREIGN = {"model_type", "auto_map", "architectures", "quantization_config"} | {
    f"{prefix}{part}_implementation" for prefix in ("", "_") for part in ("attn", "experts")
}
_MOST_LAYERS = 1024


def config_of(files: ModelFiles, stated: dict[str, Any], family: Family) -> Any:
    """Returns the checkpoint's config, as one of the type whose layers run it."""
    import transformers

    source, model_type = f"config.json of {files.name}", family.transformers_type or ""
    family.check(stated, f"The {source}")
    for key in _REQUIRED.get(model_type, "").split():
        if stated.get(key) is None:
            raise UnmaskError(f"The {source} lacks {key}.")
    own = {family.config_names.get(k, k): v for k, v in stated.items() if k not in _FOREIGN}
    own = {key: value for key, value in own.items() if value is not None or key == "sliding_window"}
    if (own.get("text_config") or own).get("num_hidden_layers", 0) > _MOST_LAYERS:
        raise ValueError(f"it has more than {_MOST_LAYERS} layers")
    return transformers.AutoConfig.for_model(model_type, **_DEFAULTS.get(model_type, {}) | own)


def decoder_dimensions(
    files: ModelFiles, stated: dict[str, Any], family: Family
) -> ModuleDimensions:
    config = config_of(files, stated, family)
    dimensions = ModuleDimensions.of(empty_model(config), config)
    context = dimensions.max_position_embeddings
    if family.mask_text:  # our attention has no sliding window, and within one it needs none
        context = min(context, getattr(config, "sliding_window", None) or context)
    return replace(dimensions, max_position_embeddings=context)


def empty_model(config: Any) -> Any:
    return on_meta(_class_of(config), config)


def _class_of(config: Any) -> Any:
    from transformers import MODEL_FOR_CAUSAL_LM_MAPPING

    return MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]


def _attention(
    module: Any,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: None,
    *,
    attend: PackedAttention,
    scaling: float,
    softcap: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    q, kv = (heads[0].transpose(0, 1) for heads in (q, torch.cat([k, v], 1)))
    return attend(module.layer_idx, q, kv, scaling, softcap)[None], None


def _load(
    name: str, tensors: dict[str, Tensor], dimensions: ModuleDimensions, dtype: torch.dtype
) -> Any:
    import transformers

    transformers.AttentionInterface.register("unmask", _attention)
    options = {"config": dimensions.config, "state_dict": tensors, "attn_implementation": "unmask"}
    return checked_load(
        _class_of(dimensions.config), name, None, exact=True, dtype=dtype, **options
    )


def read_decoder(
    shards: Shards, family: Family, dimensions: ModuleDimensions, placement: Placement
) -> "PackedDenoiser":
    tensors: dict[str, Tensor] = {}
    _, kv_heads, head_size = dimensions.cache_sizes
    for name, tensor in shards.everything().items():
        for its, theirs in family.renames.items():
            name = name.replace(its, theirs)
        if "qkv_proj" in name:  # all of q's rows, then k's, then v's
            parts = tensor.tensor_split([-kv_heads * head_size, -kv_heads // 2 * head_size])
            tensors |= {
                name.replace("qkv", role): part for role, part in zip("qkv", parts, strict=True)
            }
        else:
            tensors[name] = tensor
    model = _load(shards.name, tensors, dimensions, placement.dtype)
    return PackedDenoiser(placed(model, placement), dimensions, family.renames)


class PackedDenoiser:
    def __init__(
        self, model: Any, dimensions: ModuleDimensions, renames: Mapping[str, str]
    ) -> None:
        self._model, self._dimensions, self._renames = model, dimensions, renames
        self._like = like = model.get_input_embeddings().weight
        self.kv_cache = KVCache(dimensions.cache_sizes, dimensions.max_position_embeddings, like)

    def __call__(self, passes: Sequence[Pass]) -> Tensor:
        _, heads, head_size = self._dimensions.cache_sizes
        with self.kv_cache.forward(passes):
            batch = batch_metadata(passes, heads * head_size, self._like.device)
            logits: Tensor = self._model(
                batch.ids[None],
                position_ids=batch.positions[None],
                logits_to_keep=batch.logit_index,
                use_cache=False,
                attend=PackedAttention(batch.groups, self.kv_cache.tensor, self._like),
            ).logits
        return logits[0, : batch.logit_count]

    def destinations(self) -> dict[str, Destination]:
        """Undoes what loading did: the renames, the split of q, k and v, and the experts' stack."""
        views: dict[str, list[Tensor]] = defaultdict(list)
        is_fused = "self_attn.qkv_proj" in self._renames.values()
        for name, tensor in self._model.state_dict().items():
            name = re.sub(r"\.[qkv]_proj", ".qkv_proj", name) if is_fused else name
            for its, theirs in self._renames.items():
                name = name.replace(theirs, its)
            stem, is_stack, roles = name.partition(".experts.")
            if not is_stack:
                views[name].append(tensor)
                continue
            for number, expert in enumerate(tensor):
                own = roles.split("_")[:-1]  # gate_up_proj or down_proj
                for role, part in zip(own, expert.chunk(len(own)), strict=True):
                    views[f"{stem}.experts.{number}.{role}_proj.weight"].append(part)
        return {
            name: Destination((sum(map(len, parts)), *parts[0].shape[1:]), parts)
            for name, parts in views.items()
        }


def read_byod(
    files: ModelFiles,
    adapter: Adapter,
    mask_id: int,
    dimensions: ModuleDimensions,
    placement: Placement,
) -> "ByodDenoiser":
    model = _load(files.name, Shards(files).everything(), dimensions, placement.dtype)
    factors = {
        name.removesuffix(".weight"): found
        for name, weight in model.named_parameters(remove_duplicate=False)
        if (found := adapter.factors(name, weight.shape))
    }
    merge_into(model, adapter)  # whole tensors, such as norms
    beside = {
        name: [one.to(placement.dtype).to(placement.device) for one in pair]
        for name, pair in factors.items()
    }
    return ByodDenoiser(placed(model, placement), dimensions, beside, mask_id)


class ByodDenoiser(PackedDenoiser):
    """Its adapter runs beside the base, so that a pass can do without it."""

    def __init__(
        self,
        model: Any,
        dimensions: ModuleDimensions,
        factors: dict[str, list[Tensor]],
        mask_id: int,
    ) -> None:
        super().__init__(model, dimensions, {})
        self._mask_id, self._forward = mask_id, threading.local()
        for name, (a, b) in factors.items():
            model.get_submodule(name).register_forward_hook(partial(self._adapt, a, b))

    def _adapt(
        self, a: Tensor, b: Tensor, module: Any, inputs: tuple[Tensor], output: Tensor
    ) -> Tensor:
        adapted = self._forward.adapted
        return output + functional.linear(functional.linear(inputs[0], a), b) if adapted else output

    def __call__(self, passes: Sequence[Pass]) -> Tensor:
        """Runs the passes. A canvas's mask lies past the vocabulary, as the model's is a word."""
        marker, outputs = self._dimensions.vocab_size, []
        shown = [
            replace(one, ids=np.where(one.ids == marker, self._mask_id, one.ids)) for one in passes
        ]
        for adapted, alike in groupby(shown, lambda one: one.adapted):
            self._forward.adapted = adapted
            outputs.append(super().__call__([*alike]))
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs)
