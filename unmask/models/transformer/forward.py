"""One pre-norm Llama-style transformer for every family.

The passes of a forward are packed end to end, so a batch has no padding: the projections see
one matrix of tokens, and attention runs pass by pass.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from decoding.denoiser import Attention, Pass
from decoding.types import Bools, Ints
from unmask.models.shape import Rope, Shape
from unmask.models.transformer.products import Linear


@dataclass(frozen=True)
class Layer:
    attention_norm: Tensor
    qkv: Linear
    qk_norm: Tensor | None  # [heads + kv heads, head size]
    out: Linear
    mlp_norm: Tensor
    gate_up: Linear
    down: Linear


@dataclass(frozen=True)
class Transformer:
    shape: Shape
    embedding: Tensor
    layers: Sequence[Layer]
    final_norm: Tensor
    head: Linear

    def __call__(self, passes: Sequence[Pass]) -> Tensor:
        lengths = [len(one.ids) for one in passes]
        starts = accumulate(lengths, initial=0)
        everything = [np.arange(length) for length in lengths]
        positions = [one.start + rows for one, rows in zip(passes, everything, strict=True)]
        wanted = self._packed([i + one.wanted for i, one in zip(starts, passes, strict=False)])
        rotation = _rotation(self.shape, self._packed(positions))

        x = self.embedding[self._packed([one.ids for one in passes])]  # [tokens, width]
        queried = everything
        for number, layer in enumerate(self.layers):
            q, k, v = self._project(layer, x, rotation)
            if layer is self.layers[-1]:  # its other outputs feed nothing
                x, q, queried = x[wanted], q[:, :, wanted], [one.wanted for one in passes]
            parts = _by_pass(q, queried), _by_pass(k, everything), _by_pass(v, everything)
            mixed = [
                self._attend(number, *one) for one in zip(passes, queried, *parts, strict=True)
            ]
            x += layer.out(mixed[0] if len(mixed) == 1 else torch.cat(mixed))
            gate, up = layer.gate_up(self._norm(x, layer.mlp_norm)).chunk(2, -1)
            x += layer.down(functional.silu(gate, inplace=True) * up)
        return self.head(self._norm(x, self.final_norm))

    def _packed(self, parts: Sequence[Ints | Bools]) -> Tensor:
        return torch.from_numpy(np.concatenate(parts)).to(self.embedding.device)

    def _norm(self, x: Tensor, weight: Tensor) -> Tensor:
        """In float32, and cast back before the weight, as the models were trained."""
        if x.dtype == torch.float32:
            return torch.rms_norm(x, x.shape[-1:], None, self.shape.rms_norm_eps).mul_(weight)
        normed = functional.rms_norm(x.float(), x.shape[-1:], eps=self.shape.rms_norm_eps)
        return normed.to(x.dtype).mul_(weight)

    def _project(
        self, layer: Layer, x: Tensor, rotation: tuple[Tensor, Tensor]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Rotated queries and keys, and values: each [1, its heads, tokens, head size]."""
        shape, (cos, sin) = self.shape, rotation
        qkv = layer.qkv(self._norm(x, layer.attention_norm))
        heads = [shape.num_attention_heads, shape.kv_heads]
        qk, v = qkv.view(1, x.shape[0], -1, shape.head_size).split_with_sizes(
            [sum(heads), heads[1]], 2
        )
        if layer.qk_norm is not None:
            qk = self._norm(qk, layer.qk_norm)
        qk = (qk * cos).addcmul_(qk.roll(shape.head_size // 2, -1), sin).to(x.dtype)
        q, k = qk.transpose(1, 2).split_with_sizes(heads, 1)
        return q, k, v.transpose(1, 2)

    def _attend(self, layer: int, one: Pass, rows: Ints, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """`rows` says which of the pass's tokens the queries belong to. -> [queries, q width]"""
        visible, square = None, False
        if one.store and one.attention is Attention.SHADOW:
            keys, values = (kept.narrow(2, 0, one.reach) for kept in one.store.kept[layer])
            k, v = torch.cat([keys, k], 2), torch.cat([values, v], 2)
            visible = self._packed([np.arange(k.shape[2]) != one.start + rows[:, None]])
        elif one.store:
            if one.store.kept is None:
                size = 1, k.shape[1], one.store.capacity, k.shape[3]
                one.store.kept = [(k.new_empty(size), v.new_empty(size)) for _ in self.layers]
            keys, values = one.store.kept[layer]
            keys.narrow(2, one.start, len(one.ids)).copy_(k)
            values.narrow(2, one.start, len(one.ids)).copy_(v)
            k, v = keys.narrow(2, 0, one.reach), values.narrow(2, 0, one.reach)

        causal = one.attention is Attention.CAUSAL and len(rows) > 0
        if causal and one.start + int(rows[0]) < k.shape[2] - 1:  # it hides something
            square = len(rows) == k.shape[2]
            if not square:
                visible = self._packed([np.arange(k.shape[2]) <= one.start + rows[:, None]])
        mixed = functional.scaled_dot_product_attention(
            q, k, v, visible, is_causal=square, enable_gqa=q.shape[1] != k.shape[1]
        )
        return mixed.transpose(1, 2).reshape(len(rows), q.shape[1] * q.shape[3])


def _by_pass(packed: Tensor, rows: Sequence[Ints]) -> Sequence[Tensor]:
    return [packed] if len(rows) == 1 else packed.split_with_sizes([*map(len, rows)], 2)


def frequencies(rope: Rope, head_size: int) -> Tensor:
    """Float32 radians a position, [head size / 2]."""
    plain = 1.0 / rope.rope_theta ** (
        torch.arange(0, head_size, 2, dtype=torch.float32) / head_size
    )
    if rope.rope_type == "default":
        return plain
    # Llama 3: long waves slow down by `factor`, short ones stay.
    turns = plain * rope.original_max_position_embeddings / (2 * math.pi)
    band = rope.high_freq_factor - rope.low_freq_factor
    kept = ((turns - rope.low_freq_factor) / band).clamp(0, 1)
    return plain * (kept + (1 - kept) / rope.factor)


def _rotation(shape: Shape, positions: Tensor) -> tuple[Tensor, Tensor]:
    """Float32 cosines and signed sines [tokens, 1, head size]. Dimension j pairs with j + half."""
    speeds = frequencies(shape.rope, shape.head_size).to(positions.device)
    angles = positions[:, None, None].float() * speeds
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1)
