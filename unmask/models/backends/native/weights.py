"""Reads a family's tensors into our transformer, one at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import torch
from torch import Tensor

from unmask.models.backends.native.linear import Linear
from unmask.models.backends.native.transformer import AnyLinear, Layer, Transformer
from unmask.models.families.catalogue import Family
from unmask.models.families.dimensions import Dimensions
from unmask.models.loading.placement import Placement
from unmask.models.loading.quantization import quantized
from unmask.models.loading.shards import Shards


@dataclass(frozen=True)
class _Reader:
    shards: Shards
    placement: Placement
    rows: dict[str, tuple[Tensor, slice, tuple[int, ...]]] = field(default_factory=dict)

    def stacked(
        self, shapes: Mapping[str, tuple[int, ...]], repeats: Sequence[int] = (), host: bool = False
    ) -> Tensor:
        """Reads the named tensors one below the other. With `repeats`, each is that many rows.

        They are joined on the host, since ZeroGPU computes nothing before a request. The result
        is a copy, so no file stays mapped.
        """
        parts = [self.shards.claim(name, shape)() for name, shape in shapes.items()]
        parts = [one.expand(n, -1) for one, n in zip(parts, repeats, strict=False)] or parts
        ends = [*accumulate(map(len, parts))]
        spans = [*map(slice, [0, *ends], ends)]
        whole = torch.empty(ends[-1], *parts[0].shape[1:], dtype=self.placement.dtype)
        for span, part in zip(spans, parts, strict=True):
            whole[span] = part
        if not host:
            whole = whole.to(self.placement.device)
            for (name, shape), span in zip(shapes.items(), spans, strict=True):
                self.rows[name] = whole, span, shape
        return whole

    def placed(self, name: str, *shape: int) -> Tensor:
        return self.stacked({f"{name}.weight": shape})

    def linear(self, shapes: dict[str, tuple[int, int]], may_quantize: bool = True) -> AnyLinear:
        host = bool(self.placement.quantize and may_quantize)
        weight = self.stacked({f"{stem}.weight": s for stem, s in shapes.items()}, host=host)
        biases = {f"{stem}.bias": shape[:1] for stem, shape in shapes.items()}
        bias = self.stacked(biases, host=host) if biases.keys() & self.shards.unread else None
        return quantized(weight, bias, self.placement) if host else Linear(weight, bias)


def read_transformer(
    shards: Shards, family: Family, dimensions: Dimensions, placement: Placement
) -> Transformer:
    reader, names = _Reader(shards, placement), family.tensors
    table = dimensions.vocab_size, dimensions.hidden_size
    # The largest tensors come first, while there is room for their mapped copies.
    embedding = reader.placed(names["embedding"], *table)
    tied = dimensions.tie_word_embeddings and shards.stays_tied(family)
    head = Linear(embedding) if tied else reader.linear({names["head"]: table}, may_quantize=False)
    if tied:
        reader.rows[f"{names['head']}.weight"] = embedding, slice(None), table
    layers = [
        _read_layer(reader, family, dimensions, i) for i in range(dimensions.num_hidden_layers)
    ]
    final_norm = reader.placed(names["final_norm"], dimensions.hidden_size)
    shards.refuse_unused()
    return Transformer(dimensions, embedding, layers, final_norm, head, reader.rows)


def _read_layer(reader: _Reader, family: Family, dimensions: Dimensions, number: int) -> Layer:
    stems = {role: name.format(number) for role, name in family.tensors.items()}

    def linear(*roles: str) -> AnyLinear:
        return reader.linear({stems[role]: dimensions.matrices[role] for role in roles})

    qk_norm = None
    if f"{stems.get('q_norm')}.weight" in reader.shards.unread:
        norms = {f"{stems[role]}.weight": (dimensions.head_size,) for role in ("q_norm", "k_norm")}
        qk_norm = reader.stacked(norms, (dimensions.num_attention_heads, dimensions.kv_heads))
    return Layer(
        attention_norm=reader.placed(stems["attention_norm"], dimensions.hidden_size),
        qkv=linear("q", "k", "v"),
        qk_norm=qk_norm,
        out=linear("out"),
        mlp_norm=reader.placed(stems["mlp_norm"], dimensions.hidden_size),
        gate_up=linear("gate", "up"),
        down=linear("down"),
    )
