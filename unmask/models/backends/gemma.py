"""transformers' DiffusionGemma: its encoder fills a cache, which its decoder reads."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from decoding.denoiser import Attention, Pass
from unmask.models.backends.pretrained import ModuleDimensions, on_meta, placed, pretrained
from unmask.models.backends.transformers_layers import config_of
from unmask.models.backends.weight_updates import Destination, destinations_of
from unmask.models.families.catalogue import Family
from unmask.models.loading.files import ModelFiles
from unmask.models.loading.placement import Placement
from unmask.models.runner.kv_cache import KVCache


def _without_vision(model: Any) -> Any:
    del model.model.encoder.vision_tower, model.model.encoder.embed_vision
    return model


def gemma_dimensions(files: ModelFiles, stated: dict[str, Any], family: Family) -> ModuleDimensions:
    from transformers import DiffusionGemmaForBlockDiffusion

    config = config_of(files, stated, family)
    empty = _without_vision(on_meta(DiffusionGemmaForBlockDiffusion, config))
    layers = config.get_text_config().per_layer_config
    widest = max(one.num_key_value_heads * one.head_dim for one in layers)  # their heads differ
    return replace(ModuleDimensions.of(empty), cache_sizes=(len(layers), 2, widest))


def read_gemma(
    files: ModelFiles, dimensions: ModuleDimensions, placement: Placement
) -> "GemmaDenoiser":
    from transformers import DiffusionGemmaForBlockDiffusion

    model = pretrained(
        DiffusionGemmaForBlockDiffusion,
        files,
        placement.dtype,
        config=dimensions.config,
        exact=True,
    )
    return GemmaDenoiser(placed(_without_vision(model), placement), dimensions)


class GemmaDenoiser:
    """Runs pass by pass, since a canvas of 256 tokens is a batch in itself."""

    def __init__(self, model: Any, dimensions: ModuleDimensions) -> None:
        self._model, self._config = model, model.config.get_text_config()
        layers = self._config.per_layer_config
        self._shapes = [(one.num_key_value_heads, one.head_dim) for one in layers]
        like = model.get_input_embeddings().weight
        self.kv_cache = KVCache(dimensions.cache_sizes, dimensions.max_position_embeddings, like)

    def destinations(self) -> dict[str, Destination]:
        return destinations_of(self._model)

    def __call__(self, passes: Sequence[Pass]) -> Tensor:
        model, outputs = self._model, []
        with self.kv_cache.forward(passes):
            for one in passes:
                ids, cache = torch.from_numpy(one.ids[None]).to(model.device), self._cache_of(one)
                if one.attention is Attention.CAUSAL:
                    model.model.encoder(ids, cache=cache)
                    continue
                hint = None if one.hint is None else one.hint[None].to(model.dtype)
                output = model(decoder_input_ids=ids, cache=cache, self_conditioning_logits=hint)
                outputs.append(output.logits[0, one.logit_positions])
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs or [torch.empty(0)])

    def _cache_of(self, one: Pass) -> Any:
        """Returns transformers' cache of the tokens before a pass. It also writes to their slot.

        That cache alone could not be shared, as it forgets what lies before the sliding window.
        """
        from transformers import DynamicCache

        assert one.cache
        slots = [  # each [keys and values, 1, heads, positions, d]
            layer[:, None, :, : heads * size].unflatten(3, (heads, size)).transpose(2, 3)
            for layer, (heads, size) in zip(
                self.kv_cache.contents(one.cache.slot), self._shapes, strict=True
            )
        ]
        cache: Any = DynamicCache(config=self._config)
        for number, slot in enumerate(slots):
            cache.update(*slot[..., : one.start, :], number)
        layers = cache.layers

        def update(keys: Tensor, values: Tensor, number: int, **_: Any) -> Any:
            slots[number].narrow(3, one.start, len(one.ids)).copy_(torch.stack([keys, values]))
            return layers[number].update(keys, values)

        cache.update = update
        return cache
