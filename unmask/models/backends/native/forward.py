"""One pre-norm Llama-style transformer for every dense family."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from decoding.denoiser import Pass
from unmask.models.backends.attention import Attending, Packed, pack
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

    def __call__(self, passes: Sequence[Pass]) -> Tensor:
        return self.forward(*self.prepare(passes))[: sum(len(one.wanted) for one in passes)]

    def prepare(self, passes: Sequence[Pass]) -> tuple[Packed, Tensor]:
        dimensions, device, rotations = self.dimensions, self.embedding.device, self._rotations
        needed = max(1024, *(one.start + len(one.ids) for one in passes))
        if rotations is None or len(rotations) < needed:
            self._rotations = rotations = _rotations(dimensions, 1 << (needed - 1).bit_length()).to(
                device
            )
        return pack(passes, dimensions.cache_sizes, self.embedding), rotations

    def forward(self, packed: Packed, rotations: Tensor) -> Tensor:
        attend, heads = Attending(packed, self.embedding.dtype), self.dimensions.num_attention_heads
        x = self.embedding[attend.ids]  # [tokens, width]
        cos, sin = rotations[attend.positions].unbind(1)
        for number, layer in enumerate(self.layers):
            qkv = self._project(layer, x, cos, sin)
            mixed = attend(number, qkv[:, :heads], qkv[:, heads:])
            if number == len(self.layers) - 1:  # its other outputs feed nothing
                x, mixed = x[attend.wanted], mixed[attend.wanted]
            x += layer.out(mixed)
            gate, up = layer.gate_up(self._norm(x, layer.mlp_norm)).chunk(2, -1)
            x += layer.down(functional.silu(gate, inplace=True) * up)
        return self.head(self._norm(x, self.final_norm))

    def _norm(self, x: Tensor, weight: Tensor) -> Tensor:
        """In float32, and cast back before the weight, as the models were trained."""
        if x.device.type == "cpu" and x.dtype == torch.float32:  # torch's is a dozen operations
            size = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
            return (x * self._eps.addcmul(size, size, value=1 / x.shape[-1]).rsqrt_()).mul_(weight)
        normed = functional.rms_norm(x.float(), x.shape[-1:], eps=self.dimensions.rms_norm_eps)
        return normed.to(x.dtype).mul_(weight)

    def _project(self, layer: Layer, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        """Rotated queries and keys, then values: [1, all of their heads, tokens, head size]."""
        dimensions = self.dimensions
        qkv = layer.qkv(self._norm(x, layer.attention_norm)).view(
            1, len(x), -1, dimensions.head_size
        )
        turned = qkv[:, :, : -dimensions.kv_heads]
        qk = turned if layer.qk_norm is None else self._norm(turned, layer.qk_norm)
        turned.copy_((qk * cos).addcmul_(qk.roll(dimensions.head_size // 2, -1), sin))
        return qkv.transpose(1, 2)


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
