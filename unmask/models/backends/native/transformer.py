"""One pre-norm Llama-style transformer for every dense family."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional

from decoding.denoiser import Pass
from unmask.models.backends.attention import Attending
from unmask.models.backends.packing import Packed, pack
from unmask.models.backends.pool import Pool
from unmask.models.families.dimensions import Dimensions, Rope

Product = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Layer:
    attention_norm: Tensor
    qkv: Product
    qk_norm: Tensor | None  # [heads + kv heads, head size]
    out: Product
    mlp_norm: Tensor
    gate_up: Product
    down: Product


@dataclass
class Transformer:
    dimensions: Dimensions
    embedding: Tensor
    layers: Sequence[Layer]
    final_norm: Tensor
    head: Product
    _rotations: Tensor | None = None  # for as many positions as have been needed

    def __post_init__(self) -> None:
        self._eps = torch.tensor(self.dimensions.rms_norm_eps)
        self.pool, self._lock = Pool(self.dimensions.cache_sizes), threading.Lock()

    def __call__(self, passes: Sequence[Pass]) -> Tensor:
        with self._lock:  # another forward may rearrange the pool
            packed = pack(passes, self.pool, self.embedding)
            x, mixed = self.through_layers(packed, self._rotations_for(passes))
            # The last layer's other outputs feed nothing.
            x = self._after_attention(self.layers[-1], x[packed.wanted], mixed[packed.wanted])
        return self.head(self._norm(x, self.final_norm))[
            : sum(len(one.logit_positions) for one in passes)
        ]

    def _rotations_for(self, passes: Sequence[Pass]) -> Tensor:
        needed = max(1024, *(one.start + len(one.ids) for one in passes))
        if self._rotations is None or self._rotations.shape[0] < needed:
            made = _rotations(self.dimensions, 1 << int(needed - 1).bit_length())
            self._rotations = made.to(self.embedding.device)
        return self._rotations

    def through_layers(self, packed: Packed, rotations: Tensor) -> tuple[Tensor, Tensor]:
        """The last layer's input and its attention's output, each [tokens, width]."""
        attend = Attending(packed, self.embedding.dtype)
        heads = self.dimensions.num_attention_heads, 2 * self.dimensions.kv_heads
        x = self.embedding[attend.ids]
        cos, sin = rotations[attend.positions].unbind(1)
        q, kv = self._project(self.layers[0], x, cos, sin).split_with_sizes(heads, 1)
        mixed = attend(0, q, kv)
        for number, (before, layer) in enumerate(pairwise(self.layers), 1):
            x, qkv = self.between_attentions(before, layer, x, mixed, cos, sin)
            q, kv = qkv.split_with_sizes(heads, 1)
            mixed = attend(number, q, kv)
        return x, mixed

    def between_attentions(
        self, before: Layer, layer: Layer, x: Tensor, mixed: Tensor, cos: Tensor, sin: Tensor
    ) -> tuple[Tensor, Tensor]:
        x = self._after_attention(before, x, mixed)
        return x, self._project(layer, x, cos, sin)

    def _after_attention(self, layer: Layer, x: Tensor, mixed: Tensor) -> Tensor:
        x = layer.out(mixed).add_(x)
        gate, up = layer.gate_up(self._norm(x, layer.mlp_norm)).chunk(2, -1)
        return x.add_(layer.down(functional.silu(gate, inplace=True) * up))

    def _norm(self, x: Tensor, weight: Tensor) -> Tensor:
        """In float32, and cast back before the weight, as the models were trained."""
        if x.device.type == "cpu" and x.dtype == torch.float32:  # torch's is a dozen operations
            size = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
            return (x * self._eps.addcmul(size, size, value=1 / x.shape[-1]).rsqrt_()).mul_(weight)
        normed = functional.rms_norm(x.float(), x.shape[-1:], eps=self.dimensions.rms_norm_eps)
        return normed.to(x.dtype).mul_(weight)

    def _project(self, layer: Layer, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        """Rotated queries and keys, then values: [tokens, all of their heads, head size]."""
        size = self.dimensions.head_size
        qkv = layer.qkv(self._norm(x, layer.attention_norm)).view(x.shape[0], -1, size)
        turned = qkv[:, : -self.dimensions.kv_heads]
        qk = turned if layer.qk_norm is None else self._norm(turned, layer.qk_norm)
        turned.copy_((qk * cos).addcmul_(qk.roll(size // 2, -1), sin))
        return qkv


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


def _rotations(dimensions: Dimensions, positions: int) -> Tensor:
    """Float32 cosines and signed sines [positions, 2, 1, head size]. j pairs with j + half."""
    angles = torch.arange(positions).float()[:, None] * frequencies(
        dimensions.rope, dimensions.head_size
    )
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([cos, cos, -sin, sin], -1).view(positions, 2, 1, -1)
