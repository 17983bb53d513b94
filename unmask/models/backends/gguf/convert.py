"""Writes a safetensors checkpoint as GGUF, a slice of a tensor at a time."""

import logging
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
import torch
from torch import Tensor

from scorers.files import drafted
from unmask.errors import UnmaskError
from unmask.models.backends.gguf import library
from unmask.models.backends.gguf.header import ORIGINAL
from unmask.models.backends.gguf.loader import SIZE_KEYS
from unmask.models.backends.gguf.vocabulary import add_tokenizer
from unmask.models.backends.native.transformer import frequencies
from unmask.models.checkpoint import Checkpoint
from unmask.models.families.catalogue import Family
from unmask.models.families.dimensions import Dimensions
from unmask.models.loading.folder import FolderLoader
from unmask.models.loading.hardware import usable_cores
from unmask.models.loading.shards import Shards

_STEMS = {
    "embedding": "token_embd",
    "final_norm": "output_norm",
    "head": "output",
    "attention_norm": "attn_norm",
    "q": "attn_q",
    "k": "attn_k",
    "v": "attn_v",
    "q_norm": "attn_q_norm",
    "k_norm": "attn_k_norm",
    "out": "attn_output",
    "mlp_norm": "ffn_norm",
    "gate": "ffn_gate",
    "up": "ffn_up",
    "down": "ffn_down",
}
_TYPES = {torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16"}
_INTERLEAVED = "llama", "llada"  # llama.cpp rotates their dimensions in neighbouring pairs
_ROWS_AT_ONCE = 4096


class _Entry(NamedTuple):
    name: str
    shape: tuple[int, ...]
    read: Callable[[], Tensor]


def convert(
    checkpoint: Checkpoint, out: Path, quant: str, progress: Callable[[float, int], None]
) -> None:
    loader, dimensions = checkpoint.loader, checkpoint.dimensions
    if (
        not isinstance(loader, FolderLoader)
        or not isinstance(dimensions, Dimensions)
        or not loader.family.gguf_name
    ):
        raise UnmaskError(
            f"{checkpoint.name} cannot be converted: it is a GGUF file already, or of a family "
            "that unmask does not run through llama.cpp."
        )
    shards = Shards(loader.files, loader.adapter)
    entries = [*_entries(shards, checkpoint.family, dimensions)]
    shards.refuse_unused()
    direct = {"f32": torch.float32, "f16": torch.float16}
    with drafted(out) as draft:
        if quant in direct:
            _write(checkpoint, dimensions, entries, direct[quant], draft, progress)
        else:
            stored = entries[0].read().dtype
            with tempfile.TemporaryDirectory(prefix=f".{out.name}.", dir=out.parent) as folder:
                whole = Path(folder, "unquantized.gguf")
                lossless = stored if stored in _TYPES else torch.float32
                _write(checkpoint, dimensions, entries, lossless, whole, progress)
                logging.getLogger("unmask").info("\nQuantizing.")
                library.quantize(whole, draft, quant, usable_cores())
        library.try_out(draft)


def _entries(shards: Shards, family: Family, dimensions: Dimensions) -> Iterator[_Entry]:
    width, architecture = (dimensions.hidden_size,), family.gguf_name.removeprefix("a2d-")
    table = dimensions.vocab_size, dimensions.hidden_size

    def entry(role: str, layer: int | None, size: tuple[int, ...], kind: str = "weight") -> _Entry:
        read = shards.claim(f"{family.tensors[role].format(layer)}.{kind}", size)
        if role in ("q", "k") and architecture in _INTERLEAVED:
            read = partial(_interleaved, read, dimensions.head_size)
        block = "" if layer is None else f"blk.{layer}."
        return _Entry(f"{block}{_STEMS[role]}.{kind}", size, read)

    def stored(role: str, layer: int, kind: str) -> bool:
        return f"{family.tensors.get(role, '').format(layer)}.{kind}" in shards.unread

    yield entry("embedding", None, table)
    yield entry("final_norm", None, width)
    if not (dimensions.tie_word_embeddings and shards.stays_tied(family)):
        yield entry("head", None, table)
    if dimensions.rope.rope_type != "default":
        unscaled = dimensions.rope.model_copy(update={"rope_type": "default"})
        slowed = frequencies(unscaled, dimensions.head_size) / frequencies(
            dimensions.rope, dimensions.head_size
        )
        yield _Entry("rope_freqs.weight", (len(slowed),), lambda: slowed)
    for layer in range(dimensions.num_hidden_layers):
        yield from (entry(role, layer, width) for role in ("attention_norm", "mlp_norm"))
        for role, size in dimensions.matrices.items():
            yield entry(role, layer, size)
            if stored(role, layer, "bias"):
                yield entry(role, layer, size[:1], "bias")
        if stored("q_norm", layer, "weight"):
            yield from (
                entry(role, layer, (dimensions.head_size,)) for role in ("q_norm", "k_norm")
            )


def _interleaved(read: Callable[[], Tensor], head_size: int) -> Tensor:
    """Puts row j of each head's first half beside row j of its second."""
    return read().unflatten(0, (-1, 2, head_size // 2)).transpose(1, 2).flatten(0, 2)


def _write(
    checkpoint: Checkpoint,
    dimensions: Dimensions,
    entries: list[_Entry],
    dtype: torch.dtype,
    path: Path,
    progress: Callable[[float, int], None],
) -> None:
    def dtype_of(entry: _Entry) -> torch.dtype:
        return dtype if len(entry.shape) == 2 else torch.float32

    writer = gguf.GGUFWriter(path, checkpoint.family.gguf_name.removeprefix("a2d-"))
    _add_model(writer, checkpoint.family, dimensions)
    writer.add_file_type(
        gguf.LlamaFileType["ALL_F32" if dtype == torch.float32 else f"MOSTLY_{_TYPES[dtype]}"]
    )
    add_tokenizer(writer, checkpoint, scratch=path)
    sizes = [int(np.prod(entry.shape)) * dtype_of(entry).itemsize for entry in entries]
    for entry, size in zip(entries, sizes, strict=True):
        kind = gguf.GGMLQuantizationType[_TYPES[dtype_of(entry)]]
        writer.add_tensor_info(entry.name, entry.shape, np.dtype(np.float32), size, kind)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
    finally:
        writer.close()
    with path.open("ab") as file:
        writer.write_padding(file, file.tell())
        for done, entry in enumerate(entries, 1):
            for rows in entry.read().split(_ROWS_AT_ONCE):
                file.write(rows.to(dtype_of(entry)).contiguous().view(torch.uint8).numpy().data)
            writer.write_padding(file, file.tell())
            progress(sum(sizes[:done]) / sum(sizes), done)


def _add_model(writer: Any, family: Family, dimensions: Dimensions) -> None:
    sizes = dimensions.model_dump() | {
        "num_key_value_heads": dimensions.kv_heads,
        "head_dim": dimensions.head_size,
    }
    for ours, key in SIZE_KEYS.items():
        writer.add_uint32(f"{writer.arch}.{key}", sizes[ours])
    writer.add_value_length(dimensions.head_size)
    writer.add_rope_dimension_count(dimensions.head_size)
    writer.add_rope_freq_base(dimensions.rope.rope_theta)
    writer.add_layer_norm_rms_eps(dimensions.rms_norm_eps)
    if writer.arch != family.gguf_name:
        writer.add_string(ORIGINAL, family.gguf_name)
    if family.traits.knows_masks:
        writer.add_diffusion_shift_logits(bool(family.traits.shift))
    if family.traits.knows_masks and not family.traits.sees_ahead:
        writer.add_bool("diffusion.block_attention", True)
    if family.traits.sees_ahead:
        writer.add_causal_attention(False)
