"""Reads a family's tensors into our transformer, one at a time."""

from dataclasses import dataclass

import torch
from torch import Tensor

from unmask.models.backends.native.linear import Linear
from unmask.models.backends.native.transformer import Layer, Product, Transformer
from unmask.models.families.catalogue import Family
from unmask.models.families.dimensions import Dimensions
from unmask.models.loading.placement import Placement
from unmask.models.loading.quantizing import quantized
from unmask.models.loading.shards import Shards


@dataclass(frozen=True)
class _Reader:
    shards: Shards
    placement: Placement

    def stacked(self, shapes: dict[str, tuple[int, ...]]) -> Tensor:
        """The named tensors, one below the other, on the host."""
        return self._joined([self.shards.claim(name, shape)() for name, shape in shapes.items()])

    def placed(self, name: str, *shape: int) -> Tensor:
        return self.stacked({f"{name}.weight": shape}).to(self.placement.device)

    def repeated(self, counts: dict[str, int], size: int) -> Tensor:
        """Each named vector as that many rows."""
        rows = [self.shards.claim(name, (size,))().expand(n, -1) for name, n in counts.items()]
        return self._joined(rows).to(self.placement.device)

    def _joined(self, parts: list[Tensor]) -> Tensor:
        """On the host, since ZeroGPU computes nothing before a request.

        It is a copy, so no file stays mapped.
        """
        rows = [len(part) for part in parts]
        whole = torch.empty(sum(rows), *parts[0].shape[1:], dtype=self.placement.dtype)
        for target, part in zip(whole.split(rows), parts, strict=True):
            target.copy_(part)
        return whole

    def linear(self, shapes: dict[str, tuple[int, int]], may_quantize: bool = True) -> Product:
        weight = self.stacked({f"{stem}.weight": shape for stem, shape in shapes.items()})
        biases: dict[str, tuple[int, ...]] = {f"{stem}.bias": s[:1] for stem, s in shapes.items()}
        bias = self.stacked(biases) if biases.keys() & self.shards.unread.keys() else None
        if self.placement.quantize and may_quantize:
            return quantized(weight, bias, self.placement)
        device = self.placement.device
        return Linear(weight.to(device), None if bias is None else bias.to(device))


def read_transformer(
    shards: Shards, family: Family, dimensions: Dimensions, placement: Placement
) -> Transformer:
    reader, names = _Reader(shards, placement), family.tensors
    table = dimensions.vocab_size, dimensions.hidden_size
    # The largest tensors come first, while there is room for their mapped copies.
    embedding = reader.placed(names["embedding"], *table)
    tied = dimensions.tie_word_embeddings and shards.stays_tied(family)
    head = Linear(embedding) if tied else reader.linear({names["head"]: table}, may_quantize=False)
    layers = [
        _read_layer(reader, family, dimensions, i) for i in range(dimensions.num_hidden_layers)
    ]
    final_norm = reader.placed(names["final_norm"], dimensions.hidden_size)
    shards.refuse_unused()
    return Transformer(dimensions, embedding, layers, final_norm, head)


def _read_layer(reader: _Reader, family: Family, dimensions: Dimensions, number: int) -> Layer:
    stems = {role: name.format(number) for role, name in family.tensors.items()}

    def linear(*roles: str) -> Product:
        return reader.linear({stems[role]: dimensions.matrices[role] for role in roles})

    qk_norm = None
    if f"{stems.get('q_norm')}.weight" in reader.shards.unread:
        heads = {"q_norm": dimensions.num_attention_heads, "k_norm": dimensions.kv_heads}
        norms = {f"{stems[role]}.weight": count for role, count in heads.items()}
        qk_norm = reader.repeated(norms, dimensions.head_size)
    return Layer(
        attention_norm=reader.placed(stems["attention_norm"], dimensions.hidden_size),
        qkv=linear("q", "k", "v"),
        qk_norm=qk_norm,
        out=linear("out"),
        mlp_norm=reader.placed(stems["mlp_norm"], dimensions.hidden_size),
        gate_up=linear("gate", "up"),
        down=linear("down"),
    )
