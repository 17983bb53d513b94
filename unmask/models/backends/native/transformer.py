"""One pre-norm Llama-style transformer for every dense family."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from decoding.denoiser import Pass
from unmask.errors import UnmaskError, first_line
from unmask.models.backends.native.linear import Linear
from unmask.models.backends.weight_updates import Destination
from unmask.models.families.dimensions import Dimensions, Rope
from unmask.models.runner.attention import PackedAttention
from unmask.models.runner.batch_metadata import batch_metadata
from unmask.models.runner.cuda_graphs import CudaGraphs
from unmask.models.runner.kv_cache import KVCache

AnyLinear = Linear | torch.nn.Module  # the latter if it is quantized


@dataclass(frozen=True)
class Layer:
    attention_norm: Tensor
    qkv: AnyLinear
    qk_norm: Tensor | None  # [heads + kv heads, head size]
    out: AnyLinear
    mlp_norm: Tensor
    gate_up: AnyLinear
    down: AnyLinear


@dataclass
class Transformer:
    dimensions: Dimensions
    embedding: Tensor
    layers: Sequence[Layer]
    final_norm: Tensor
    head: AnyLinear
    rows: dict[str, tuple[Tensor, slice, tuple[int, ...]]]  # and shape, by name in the checkpoint
    graphs: CudaGraphs | None = None
    _rotations: Tensor | None = None  # for as many positions as have been needed

    def __post_init__(self) -> None:
        sizes = self.dimensions
        self._eps = torch.tensor(sizes.rms_norm_eps)
        self.kv_cache = KVCache(sizes.cache_sizes, sizes.max_position_embeddings, self.embedding)

    def __call__(self, passes: Sequence[Pass]) -> Tensor:
        sizes, like = self.dimensions, self.embedding
        heads = sizes.num_attention_heads, 2 * sizes.kv_heads
        with self.kv_cache.forward(passes):  # its lock also guards the graphs' buffers
            batch = batch_metadata(passes, heads[1] * sizes.head_size, like.device)
            attend = PackedAttention(batch.groups, self.kv_cache.tensor, like)
            x, rotations = self.embedding[batch.ids], self._rotations_for(passes)[batch.positions]
            segment = self.graphs.segment_for(rotations) if self.graphs else self._segment
            q, kv = self._project(self.layers[0], x, rotations).split_with_sizes(heads, 1)
            attention = attend(0, q, kv)
            for number in range(1, len(self.layers)):
                x, qkv = segment(number, x, attention, rotations)
                q, kv = qkv.split_with_sizes(heads, 1)
                attention = attend(number, q, kv)
            # The last layer's other outputs feed nothing.
            x, attention = x[batch.logit_index], attention[batch.logit_index]
            x = self._after_attention(self.layers[-1], x, attention)
            return self.head(self._norm(x, self.final_norm))[: batch.logit_count]

    def destinations(self) -> dict[str, Destination]:
        return {name: Destination(shape, [of[at]]) for name, (of, at, shape) in self.rows.items()}

    @torch.inference_mode()
    def compile(self) -> None:
        """Fuses all that lies between two layers' attention. Every layer shares that code."""
        # The guards check the sizes, so the compiled code need not.
        self._between_attentions = torch.compile(  # type: ignore[method-assign]
            self._between_attentions, fullgraph=True, options={"size_asserts": False}
        )
        try:
            for tokens in (32, 48):  # the second length makes the code general
                self([Pass(np.zeros(tokens, np.int64), np.zeros(1, np.int64))])
        except RuntimeError as error:
            needs = "Triton" if self.embedding.is_cuda else "a C++ compiler"
            raise UnmaskError(
                f"torch.compile failed ({first_line(error)}); check that {needs} is installed, or "
                "load the model without compile."
            ) from error

    @torch.inference_mode()
    def record_graphs(self) -> str | None:
        """Returns a notice if they cannot be used. The model then runs without them."""
        sizes, x = self.dimensions, self.embedding[:1]
        rotations = _rotations(sizes, 1).to(x.device)
        attention = x.new_empty(1, sizes.num_attention_heads * sizes.head_size)
        try:
            examples = x, attention, rotations, self._project(self.layers[0], x, rotations)
            self.graphs = CudaGraphs(self._segment, range(1, len(self.layers)), examples)
        except RuntimeError as error:
            return f"CUDA graphs are off, so steps are slower: {first_line(error)}."
        return None

    def _rotations_for(self, passes: Sequence[Pass]) -> Tensor:
        needed = max(1024, *(one.start + len(one.ids) for one in passes))
        if self._rotations is None or self._rotations.shape[0] < needed:
            made = _rotations(self.dimensions, 1 << int(needed - 1).bit_length())
            self._rotations = made.to(self.embedding.device)
        return self._rotations

    def _segment(
        self, number: int, x: Tensor, attention: Tensor, rotations: Tensor
    ) -> tuple[Tensor, Tensor]:
        before, layer = self.layers[number - 1], self.layers[number]
        return self._between_attentions(before, layer, x, attention, rotations)

    def _between_attentions(
        self, before: Layer, layer: Layer, x: Tensor, attention: Tensor, rotations: Tensor
    ) -> tuple[Tensor, Tensor]:
        x = self._after_attention(before, x, attention)
        return x, self._project(layer, x, rotations)

    def _after_attention(self, layer: Layer, x: Tensor, attention: Tensor) -> Tensor:
        x = layer.out(attention).add_(x)
        gate, up = layer.gate_up(self._norm(x, layer.mlp_norm)).chunk(2, -1)
        return x.add_(layer.down(functional.silu(gate, inplace=True) * up))

    def _norm(self, x: Tensor, weight: Tensor) -> Tensor:
        """Normalizes in float32, and casts back before the weight, as the models were trained."""
        if x.device.type == "cpu" and x.dtype == torch.float32:  # torch's is a dozen operations
            size = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
            return (x * self._eps.addcmul(size, size, value=1 / x.shape[-1]).rsqrt_()).mul_(weight)
        normed = functional.rms_norm(x.float(), x.shape[-1:], eps=self.dimensions.rms_norm_eps)
        return normed.to(x.dtype).mul_(weight)

    def _project(self, layer: Layer, x: Tensor, rotations: Tensor) -> Tensor:
        """Returns rotated queries and keys, then values: [tokens, all their heads, head size]."""
        size, (cos, sin) = self.dimensions.head_size, rotations.unbind(1)
        qkv = layer.qkv(self._norm(x, layer.attention_norm)).view(x.shape[0], -1, size)
        rotated = qkv[:, : -self.dimensions.kv_heads]
        qk = rotated if layer.qk_norm is None else self._norm(rotated, layer.qk_norm)
        rotated.copy_((qk * cos).addcmul_(qk.roll(size // 2, -1), sin))
        return qkv


def frequencies(rope: Rope, head_size: int) -> Tensor:
    """Returns float32 radians a position, [head size / 2]."""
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
    """Returns cosines and signed sines [positions, 2, 1, head size]. j pairs with j + half."""
    angles = torch.arange(positions).float()[:, None] * frequencies(
        dimensions.rope, dimensions.head_size
    )
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([cos, cos, -sin, sin], -1).view(positions, 2, 1, -1)
