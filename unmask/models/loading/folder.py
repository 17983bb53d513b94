"""A model as config.json, tokenizer files, safetensors and perhaps an adapter."""

from functools import cached_property
from typing import Any

from decoding.denoiser import Denoiser
from unmask.errors import UnmaskError
from unmask.files.stamps import content_stamp, digest
from unmask.models.backends.gemma import gemma_dimensions, read_gemma
from unmask.models.backends.native.weights import read_transformer
from unmask.models.backends.pretrained import (
    ModuleDimensions,
    encoder_dimensions,
    read_encoder,
    reading,
)
from unmask.models.backends.transformers_layers import decoder_dimensions, read_byod, read_decoder
from unmask.models.families.detection import recognise
from unmask.models.families.dimensions import Dimensions
from unmask.models.loading import hardware, quantization
from unmask.models.loading.adapter import Adapter
from unmask.models.loading.files import MODERNBERT, SMALL_CHAT, ModelFiles
from unmask.models.loading.placement import Placement
from unmask.models.loading.shards import Shards
from unmask.models.tokenizers.codecs import Codec, read_codec


class FolderLoader:
    def __init__(self, name: str, adapter: str | None = None) -> None:
        files, self.adapter = _with_adapter(name, adapter)
        self.files = files
        self.name, self.revision, self.config = name, files.revision, files.json("config.json")
        if isinstance(quantized := self.config.get("quantization_config"), dict):
            method = str(quantized.get("quant_method", "an unknown method"))[:40].upper()
            raise quantization.already_quantized(files.name, method)
        family, self._notices = recognise(files, self.config, self.adapter)
        self.family = family
        if self.adapter and not adapter:
            self._notices.append(
                f"The LoRA adapter in {name} is applied to the weights of {files.name}."
            )
        if self.adapter and family.backend == "gemma":
            raise UnmaskError(
                "An adapter cannot be applied to DiffusionGemma; merge it with PEFT first."
            )
        self.shadows = not family.encoder
        self.caches = () if family.encoder else ("prefix", "dual")
        self.dimensions = self._dimensions()
        self.compiles = family.backend == "native"

    def _dimensions(self) -> Dimensions | ModuleDimensions:
        files, family, source = self.files, self.family, f"config.json of {self.files.name}"
        if family.backend == "native":
            return Dimensions.from_config(self.config, family, f"The {source}")
        with reading(f"the {source}"):
            if family.backend == "encoder":
                return encoder_dimensions(files)
            read = gemma_dimensions if family.backend == "gemma" else decoder_dimensions
            return read(files, self.config, family)

    @property
    def notices(self) -> list[str]:
        return [*self.files.notices, *self._notices]

    def stamp(self, whole: bool = False) -> str:
        paths = [self.files.folder, *(self.adapter.paths if self.adapter else [])]
        base, *more = (content_stamp(str(path), whole) for path in paths)
        return digest([self.config, base, *([self.adapter.stated] if self.adapter else []), *more])

    def more_endings(self) -> Any:
        return self.files.optional_json("generation_config.json").get("eos_token_id")

    def codec(self) -> Codec:
        return self._codec

    @cached_property
    def _codec(self) -> Codec:
        """An adapter that brings a tokenizer was trained with it."""
        if self.adapter and self.adapter.files.find("tokenizer.json"):
            return read_codec(self.adapter.files, self.family)
        return read_codec(self.files, self.family)

    def place(self, options: hardware.LoadOptions) -> Placement:
        dimensions, device, name = self.dimensions, options.device, self.files.name
        has_experts = isinstance(dimensions, ModuleDimensions) and dimensions.has_experts
        if options.quantize and has_experts:
            raise UnmaskError(f"{name} is mostly experts, which bitsandbytes cannot quantize.")
        dtype, notice = options.dtype, None
        if dtype is None:
            dtype, notice = hardware.dtype_for(
                dimensions.parameters, device, bool(options.quantize)
            )
        needed = hardware.weight_bytes(
            dimensions.parameters, dimensions.quantizable, dtype, options.quantize
        )
        if self.adapter and self.family.backend == "byod":  # it is held beside the base
            needed += self.adapter.parameters * dtype.itemsize
        smaller = "" if has_experts or options.quantize == "4bit" else "quantize=4bit, "
        smaller += f"a quantized GGUF file, {SMALL_CHAT}, {MODERNBERT} or a larger device"
        hardware.require_room(name, needed, device, smaller)
        if has_experts and self.family.renames:  # they are stacked on the host first
            hardware.require_room(name, needed, hardware.HOST, "a machine with more memory")
        return Placement(device, dtype, notice, quantize=options.quantize, weight_bytes=needed)

    def read_weights(self, placement: Placement) -> Denoiser:
        files, family, dimensions, adapter = self.files, self.family, self.dimensions, self.adapter
        if isinstance(dimensions, Dimensions):
            return read_transformer(Shards(files, adapter), family, dimensions, placement)
        if family.backend == "encoder":
            return read_encoder(files, adapter, dimensions, placement)
        if family.backend == "gemma":
            return read_gemma(files, dimensions, placement)
        if family.backend == "byod":
            assert adapter
            return read_byod(files, adapter, self._mask_id(), dimensions, placement)
        return read_decoder(Shards(files, adapter), family, dimensions, placement)

    def _mask_id(self) -> int:
        text = self.family.mask_text or ""
        (ids,) = self._codec.encode([text])
        if len(ids) != 1:
            raise UnmaskError(
                f"The mask {text!r:.40} of {self.name} is {len(ids)} tokens, not one."
            )
        return ids[0]


def _with_adapter(name: str, named: str | None) -> tuple[ModelFiles, Adapter | None]:
    """Returns the base's files, and the adapter that was named or lies among the model's own."""
    files = ModelFiles(name)
    if not files.has_adapter():
        return files, Adapter(ModelFiles(named, "adapter")) if named else None
    if named:
        raise UnmaskError(f"{name} holds an adapter already, and only one can be applied.")
    adapter = Adapter(files)
    if files.has_weights():
        return files, adapter
    base = adapter.base
    try:
        return ModelFiles(base), adapter
    except UnmaskError as error:
        raise UnmaskError(
            f"{str(error).rstrip('.')}; that is the base of the adapter {name}, so give the "
            "base as the model, and this as adapter."
        ) from error
