"""A model in one GGUF file, on this machine or on the Hub."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from gguf import LlamaFileType

from decoding.denoiser import Denoiser
from unmask.errors import UnmaskError
from unmask.files import hub
from unmask.files.stamps import content_stamp
from unmask.models.backends.gguf import library
from unmask.models.backends.gguf.codec import ROLE_KEYS, GgufCodec
from unmask.models.backends.gguf.denoiser import GgufDenoiser
from unmask.models.backends.gguf.header import ARCHITECTURE, ORIGINAL, Header
from unmask.models.families.catalogue import AUTOREGRESSIVE, FAMILIES, Family
from unmask.models.families.dimensions import Dimensions
from unmask.models.loading import hardware
from unmask.models.loading.placement import Placement
from unmask.models.tokenizers.codecs import Codec

SIZE_KEYS = {  # Llama's config -> the key under the architecture's name
    "vocab_size": "vocab_size",
    "hidden_size": "embedding_length",
    "intermediate_size": "feed_forward_length",
    "num_hidden_layers": "block_count",
    "num_attention_heads": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv",
    "head_dim": "attention.key_length",
    "max_position_embeddings": "context_length",
}


class GgufLoader:
    caches = ("prefix",)
    notices, shadows, compiles = (), False, False

    def __init__(self, name: str) -> None:
        path, self.revision = _locate(name)
        self.name = name
        self._header = header = Header(path)
        self.family = _family(header)
        prefix = header.get(ARCHITECTURE, str)
        sizes = {ours: header.get(f"{prefix}.{key}", int) for ours, key in SIZE_KEYS.items()}
        sizes["vocab_size"] = (
            len(header.get("tokenizer.ggml.tokens", list, [])) or sizes["vocab_size"]
        )
        self.dimensions = Dimensions.from_config(sizes, FAMILIES["llama"], source=str(path))
        library.try_out(path)
        self.config: dict[str, Any] = {
            f"{role}_token_id": header.get(key, int) for role, key in ROLE_KEYS.items()
        }

    def more_endings(self) -> Any:
        return [self.config["eot_token_id"], self.config["eom_token_id"]]

    def stamp(self, whole: bool = False) -> str:
        return content_stamp(str(self._header.path), whole)

    def codec(self) -> Codec:
        return GgufCodec(self._header)

    def place(self, options: hardware.LoadOptions) -> Placement:
        """Chooses a placement. Its dtype is the cache's; the weights stay as they are stored."""
        path = self._header.path
        if options.quantize:
            raise UnmaskError(
                "quantize cannot be used with a GGUF file, whose weights stay as they are."
            )
        if options.device_named and options.device.type != "cpu":
            raise UnmaskError(
                f"A GGUF file runs on the CPU, not on {options.device}; use gpu_layers (-ngl)."
            )
        layers, notice = options.gpu_layers or 0, None
        if layers and not library.can_offload():
            notice = "No layer is offloaded: llama-cpp-python has no GPU back end, or finds no GPU."
            layers = 0
        device = torch.device("cpu")
        if not layers:
            hardware.require_room(str(path), path.stat().st_size, device, "a smaller quantization")
        stored = self._header.get("general.file_type", int, LlamaFileType.ALL_F32)
        labels = {kind.value: kind.name.partition("_")[2] for kind in LlamaFileType}
        dtype = options.dtype or (torch.float32 if labels.get(stored) == "F32" else torch.float16)
        label = f"{labels.get(stored, 'GGUF')} through llama.cpp"
        label += f", with gpu_layers={layers}" * bool(layers)
        return Placement(
            device,
            dtype,
            notice,
            label,
            options.threads,
            gpu_layers=layers,
            weight_bytes=path.stat().st_size,
        )

    def read_weights(self, placement: Placement) -> Denoiser:
        return GgufDenoiser(self._header, placement)


def _locate(name: str) -> tuple[Path, str | None]:
    """Finds the file from a path, or from owner/repo[@revision]/file.gguf."""
    path, (*repo, filename) = Path(name).expanduser(), name.split("/", 2)
    if path.is_file():
        return path, None
    if len(repo) != 2 or path.parent.is_dir() or not hub.is_repo_id("/".join(repo)):
        raise UnmaskError(f"The model {name} is neither a file nor owner/repo/file.gguf.")
    owned, revision = hub.split_revision("/".join(repo))
    path = hub.download(owned, filename, revision)
    return path, path.parents[filename.count("/")].name


def _family(header: Header) -> Family:
    known = {family.gguf_name: family for family in FAMILIES.values() if family.gguf_name}
    name = header.get(ORIGINAL, str) or header.get(ARCHITECTURE, str)
    if name not in known:
        raise UnmaskError(
            f"{header.path} has the architecture {name!r:.40}, not one of {', '.join(known)}."
        )
    family = known[name]
    traits = family.traits
    if not traits.knows_masks:
        return family
    if not traits.sees_ahead and not header.get("diffusion.block_attention", bool):
        return replace(family, traits=AUTOREGRESSIVE)
    shift = int(header.get("diffusion.shift_logits", bool, traits.shift))
    if traits.lead and not shift:
        raise UnmaskError(f"{header.path} has block attention without shifted logits: unsupported.")
    return replace(family, traits=replace(traits, shift=shift))
