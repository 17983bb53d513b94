"""A model as config.json, tokenizer files and safetensors, run by torch."""

from typing import Any

import transformers

from decoding.denoiser import Denoiser
from unmask.errors import UnmaskError
from unmask.files.stamps import content_stamp, digest
from unmask.models import hardware
from unmask.models.codecs import Codec, read_codec
from unmask.models.families import ENCODER, FAMILIES, Family
from unmask.models.files import MODERNBERT, SMALL_CHAT, ModelFiles
from unmask.models.hardware import Placement
from unmask.models.pretrained import EncoderShape, PretrainedDenoiser, is_masked_lm, pretrained
from unmask.models.shape import Shape
from unmask.models.transformer.weights import read_transformer


class FolderSource:
    def __init__(self, name: str) -> None:
        self.files = files = ModelFiles(name)
        self.name, self.revision, self.config = name, files.revision, files.json("config.json")
        self.family = family = _family(name, self.config)
        _refuse_what_is_not_applied(files, self.config)
        self.shadows = not family.encoder
        self.caches = () if family.encoder else ("prefix", "dual")
        self.shape: Shape | EncoderShape = (
            EncoderShape(files)
            if family.encoder
            else Shape.from_config(self.config, family, source=f"The config.json of {name}")
        )

    @property
    def notices(self) -> list[str]:
        return self.files.notices

    def stamp(self) -> str:
        return digest([self.config, content_stamp(str(self.files.folder))])

    def more_endings(self) -> Any:
        return self.files.optional_json("generation_config.json").get("eos_token_id")

    def codec(self) -> Codec:
        return read_codec(self.files, self.family)

    def place(self, wanted: hardware.Wish) -> Placement:
        parameters, device = self.shape.parameters, wanted.device
        dtype, notice = (
            (wanted.dtype, None) if wanted.dtype else hardware.dtype_for(parameters, device)
        )
        smaller = f"a quantized GGUF file, {SMALL_CHAT}, {MODERNBERT} or a larger device"
        hardware.require_room(self.files.name, parameters * dtype.itemsize, device, smaller)
        return Placement(device, dtype, notice)

    def read_weights(self, placement: Placement) -> Denoiser:
        if isinstance(self.shape, EncoderShape):
            return PretrainedDenoiser(
                pretrained(transformers.AutoModelForMaskedLM, self.files, placement)
            )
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


def _refuse_what_is_not_applied(files: ModelFiles, config: dict[str, Any]) -> None:
    instead = "load it with transformers and pass the module to unmask.load"
    if isinstance(quantized := config.get("quantization_config"), dict):
        method = str(quantized.get("quant_method", "an unknown method"))[:40].upper()
        raise UnmaskError(
            f"{files.name} is quantized with {method}; use a GGUF file, or {instead}."
        )
    if (files.folder / "adapter_config.json").exists():
        raise UnmaskError(
            f"{files.name} holds a LoRA adapter, which is not applied; merge it, or {instead}."
        )
