"""transformers' DiffusionGemma: its encoder fills a cache, which its decoder reads."""

import copy
from collections.abc import Sequence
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


def _without_vision(model: Any) -> Any:
    del model.model.encoder.vision_tower, model.model.encoder.embed_vision
    return model


def gemma_dimensions(files: ModelFiles, stated: dict[str, Any], family: Family) -> ModuleDimensions:
    from transformers import DiffusionGemmaForBlockDiffusion

    config = config_of(files, stated, family)
    empty = _without_vision(on_meta(DiffusionGemmaForBlockDiffusion, config))
    return ModuleDimensions.of(empty, config.get_text_config().per_layer_config[0])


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
    return GemmaDenoiser(placed(_without_vision(model), placement))


class GemmaDenoiser:
    """Pass by pass: a canvas of 256 tokens is a batch in itself."""

    def __init__(self, model: Any) -> None:
        self._model = model

    def destinations(self) -> dict[str, Destination]:
        return destinations_of(self._model)

    def __call__(self, passes: Sequence[Pass]) -> Tensor:
        model, outputs = self._model, []
        for one in passes:
            assert one.cache
            ids, cache = torch.from_numpy(one.ids[None]).to(model.device), one.cache.slot
            if one.attention is not Attention.CAUSAL:
                hint = None if one.hint is None else one.hint[None].to(model.dtype)
                logits = model(
                    decoder_input_ids=ids, cache=cache, self_conditioning_logits=hint
                ).logits
                outputs.append(logits[0, one.logit_positions])
            elif cache is None or cache.get_seq_length() < one.kv_length:
                # This cache only appends, and a pass may be run again after a failure.
                one.cache.slot = model.model.encoder(ids, cache=copy.deepcopy(cache)).cache
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs)
