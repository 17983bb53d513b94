"""A model as config.json, tokenizer files and safetensors, run by torch."""

from typing import Any

import torch

from decoding.denoiser import Denoiser
from unmask.errors import UnmaskError
from unmask.models import hardware
from unmask.models.codecs import Codec, read_codec
from unmask.models.encoder import Encoder, EncoderShape, is_masked_lm
from unmask.models.families import ENCODER, FAMILIES, Family
from unmask.models.files import MODERNBERT, SMALL_CHAT, ModelFiles
from unmask.models.hardware import Placement
from unmask.models.shape import Shape
from unmask.models.transformer.weights import read_transformer

_SLOW = "The model does not fit in float32, so it runs in BF16, which is slow on a CPU."


class FolderSource:
    caches = ("prefix", "dual")

    def __init__(self, name: str) -> None:
        self.files = files = ModelFiles(name)
        self.revision, self.config = files.revision, files.json("config.json")
        self.family = family = _family(name, self.config)
        self.shape: Shape | EncoderShape = (
            EncoderShape(files)
            if family is ENCODER
            else Shape.from_config(self.config, family, source=f"The config.json of {name}")
        )

    def more_endings(self) -> Any:
        return self.files.optional_json("generation_config.json").get("eos_token_id")

    def codec(self) -> Codec:
        return read_codec(self.files, self.family)

    def place(self, wanted: hardware.Wish) -> Placement:
        device, parameters = wanted.device, self.shape.parameters
        on_cpu = device.type == "cpu"
        roomy = on_cpu and hardware.fits(parameters * torch.float32.itemsize, device)
        dtype = wanted.dtype or (torch.float32 if roomy else torch.bfloat16)
        smaller = f"a quantized GGUF file, {SMALL_CHAT}, {MODERNBERT} or a larger device"
        hardware.require_room(self.files.name, parameters * dtype.itemsize, device, smaller)
        return Placement(device, dtype, _SLOW if on_cpu and not (roomy or wanted.dtype) else None)

    def read_weights(self, placement: Placement) -> Denoiser:
        if isinstance(self.shape, EncoderShape):
            return Encoder(self.files, placement)
        return read_transformer(self.files, self.family, self.shape, placement)


def _family(name: str, config: dict[str, Any]) -> Family:
    model_type = str(config.get("model_type"))
    if model_type == "a2d-qwen3" and "bd3lm" in name.lower():
        raise UnmaskError(f"{name} is a BD3LM checkpoint, whose sampler is not supported.")
    if model_type in FAMILIES:
        return FAMILIES[model_type]
    if is_masked_lm(model_type):
        return ENCODER
    raise UnmaskError(
        f"The config.json of {name} has model_type {model_type!r:.40}, which is neither a masked "
        f"language model nor one of {', '.join(FAMILIES)}."
    )
