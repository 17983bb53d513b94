"""Attention over a packed forward: one call for each group of passes, in portable torch."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from decoding.denoiser import Attention
from unmask.models.runner.batch_metadata import Group


class PackedAttention:
    """One forward's attention. Its masks and indices serve every layer."""

    def __init__(self, groups: list[Group], cache: Tensor | None, like: Tensor) -> None:
        self._sizes = [sum(len(one.ids) for one in group.passes) for group in groups]
        self._groups = [_GroupAttention(group, cache, like) for group in groups]

    def __call__(
        self,
        layer: int,
        q: Tensor,
        kv: Tensor,
        scale: float | None = None,
        cap: float | None = None,
    ) -> Tensor:
        """q [tokens, heads, d], kv [tokens, keys' then values' heads, d] -> [tokens, heads · d]"""
        if len(self._groups) == 1:
            return self._groups[0](layer, q, kv, scale, cap)
        queries, kept = (both.split_with_sizes(self._sizes) for both in (q, kv))
        parts = zip(self._groups, queries, kept, strict=True)
        return torch.cat([one(layer, q, kv, scale, cap) for one, q, kv in parts])


class _GroupAttention:
    def __init__(self, group: Group, cache: Tensor | None, like: Tensor) -> None:
        self._group, self._rows, first = group, len(group.passes), group.passes[0]
        self._is_shadow = first.attention is Attention.SHADOW
        self._written: Sequence[Tensor] = ()  # in each layer, for a lone pass
        if first.cache and cache is not None and self._rows == 1:
            slot = cache[:, :, first.cache.slot.start :]
            self._layers = slot[:, None, :, : group.keys].unbind()
            if not self._is_shadow:
                self._written = slot.narrow(2, first.start, len(first.ids)).transpose(1, 2).unbind()
        elif first.cache and cache is not None:
            self._layers = cache.unbind()
            if group.key_index is not None:  # into a layer seen as [heads · positions, d]
                heads = torch.arange(cache.shape[1], device=like.device)[:, None] * cache.shape[2]
                self._key_index = (group.key_index.view(self._rows, 1, -1) + heads).flatten()
        self._mask = None  # [rows, 1, queries or 1, keys], added to the scores
        if self._is_shadow:
            self._mask = like.new_zeros(1, 1, len(first.ids), group.keys + len(first.ids))
            self._mask.diagonal(first.start, 2, 3).fill_(-torch.inf)
        elif group.last_keys is not None:
            keys = torch.arange(group.keys, device=like.device)
            hidden = keys > group.last_keys.view(self._rows, 1, -1, 1)
            self._mask = like.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)

    def __call__(
        self, layer: int, q: Tensor, kv: Tensor, scale: float | None, cap: float | None
    ) -> Tensor:
        group = self._group
        if self._written:
            self._written[layer].copy_(kv)
        elif group.cache_index is not None:
            self._layers[layer].index_copy_(1, group.cache_index, kv.transpose(0, 1))
        k, v = self._keys_and_values(layer, kv).chunk(2, 1)
        output = _attend(self._padded(q), k, v, self._mask, group.is_causal, scale, cap)
        output = output.transpose(1, 2).reshape(-1, q.shape[1] * q.shape[2])
        return output if group.output_index is None else output.index_select(0, group.output_index)

    def _padded(self, packed: Tensor) -> Tensor:
        """[tokens, heads, d] -> [rows, heads, queries, d]"""
        index = self._group.query_index
        rows = packed if index is None else packed.index_select(0, index)
        return rows.unflatten(0, (self._rows, -1)).transpose(1, 2)

    def _keys_and_values(self, layer: int, kv: Tensor) -> Tensor:
        """[rows, keys' then values' heads, keys, d]"""
        if not self._group.reads_cache:
            return self._padded(kv)
        if self._rows > 1:
            gathered = self._layers[layer].flatten(0, 1).index_select(0, self._key_index)
            return gathered.view(self._rows, kv.shape[1], -1, kv.shape[2])
        slot: Tensor = self._layers[layer]
        return torch.cat([slot, self._padded(kv)], 2) if self._is_shadow else slot


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    scale: float | None,
    cap: float | None,
) -> Tensor:
    sharing = q.shape[1] // k.shape[1]  # query heads for each key head
    if cap:  # Gemma 2 bounds its scores, which no fused kernel does
        k, v = k.repeat_interleave(sharing, 1), v.repeat_interleave(sharing, 1)
        scores = (q @ k.mT * ((scale or q.shape[3] ** -0.5) / cap)).tanh() * cap
        mask = torch.full_like(scores[0, 0], -torch.inf).triu(1) if is_causal else mask
        scores = scores if mask is None else scores + mask
        return scores.softmax(-1, torch.float32).to(q.dtype) @ v
    attend = functional.scaled_dot_product_attention
    if is_causal or sharing == 1:
        return attend(q, k, v, mask, is_causal=is_causal, scale=scale, enable_gqa=sharing > 1)
    # Heads that share keys become more queries. Then the keys are read once, and CUDA's fused
    # kernels, which take a mask or shared heads but not both, can be used.
    mask = mask if mask is None or mask.shape[2] == 1 else mask.repeat(1, 1, sharing, 1)
    stacked = q.reshape(*k.shape[:2], -1, q.shape[3])
    return attend(stacked, k, v, mask, scale=scale).reshape(q.shape)
