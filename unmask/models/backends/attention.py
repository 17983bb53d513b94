"""Attention over a packed forward: one call for each group of passes, in portable torch."""

import torch
from torch import Tensor
from torch.nn import functional

from unmask.models.backends.packing import Group, Packed, unpack
from unmask.models.backends.pool import Shelf


class Attending:
    """One forward's attention. Its masks serve every layer."""

    def __init__(self, packed: Packed, dtype: torch.dtype) -> None:
        tokens, queries = unpack(packed)
        self.ids, self.positions = tokens[0], tokens[1]
        self._sizes = [group.tokens for group in packed.groups]
        own = zip(packed.groups, packed.shelves, tokens.split(self._sizes, 1), queries, strict=True)
        self._groups = [_OneGroup(*one, dtype) for one in own]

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


class _OneGroup:
    def __init__(
        self, group: Group, shelf: Shelf | None, tokens: Tensor, queries: Tensor, dtype: torch.dtype
    ) -> None:
        self._group = group
        _, self._positions, self._slots, self._rows, self._columns = tokens.unbind()
        self._index, last_keys, last_columns = queries.unbind()
        self._written = shelf.layers if shelf and not group.shadow else None
        if shelf and group.keys:
            self._kept = shelf.keys_and_values(group.first, group.rows, group.keys)
        self._mask = None  # [rows, 1, queries or 1, keys], added to the scores
        if group.keys or group.rows > 1 or (group.causal and not group.square):
            hidden = self._hidden(last_keys[..., None], last_columns[..., None])[:, None]
            self._mask = torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -torch.inf)

    def _hidden(self, last_keys: Tensor, last_columns: Tensor) -> Tensor:
        group = self._group
        keys = torch.arange(group.keys or group.queries, device=last_keys.device)
        hidden = keys > (last_keys if group.causal else last_keys[:, :1])
        if not group.shadow:
            return hidden
        own_position = keys == self._positions[self._index][..., None]
        padding = torch.arange(group.queries, device=keys.device) > last_columns
        return torch.cat([hidden | own_position, padding], -1)

    def _in_rows(self, packed: Tensor) -> Tensor:
        """[tokens, heads, d] -> [rows, heads, queries, d]"""
        return (packed[None] if self._group.rows == 1 else packed[self._index]).transpose(1, 2)

    def __call__(
        self, layer: int, q: Tensor, kv: Tensor, scale: float | None, cap: float | None
    ) -> Tensor:
        group = self._group
        if self._written:
            self._written[layer][self._slots, :, self._positions] = kv
        k, v = self._kept[layer] if group.keys else self._in_rows(kv).chunk(2, 1)
        if group.shadow:
            own_k, own_v = self._in_rows(kv).chunk(2, 1)
            k, v = torch.cat([k, own_k], 2), torch.cat([v, own_v], 2)
        mixed = _mix(self._in_rows(q), k, v, self._mask, group.square, scale, cap)
        mixed = mixed.transpose(1, 2) if group.rows == 1 else mixed[self._rows, :, self._columns]
        return mixed.reshape(group.tokens, -1)


def _mix(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    square: bool,
    scale: float | None,
    cap: float | None,
) -> Tensor:
    sharing = q.shape[1] // k.shape[1]  # query heads for each key head
    if cap:  # Gemma 2 bounds its scores, which no fused kernel does
        k, v = k.repeat_interleave(sharing, 1), v.repeat_interleave(sharing, 1)
        scores = (q @ k.mT * ((scale or q.shape[3] ** -0.5) / cap)).tanh() * cap
        mask = torch.full_like(scores[0, 0], -torch.inf).triu(1) if square else mask
        scores = scores if mask is None else scores + mask
        return scores.softmax(-1, torch.float32).to(q.dtype) @ v
    attend = functional.scaled_dot_product_attention
    if mask is None or sharing == 1:
        return attend(q, k, v, mask, is_causal=square, scale=scale, enable_gqa=sharing > 1)
    # CUDA's fused kernels take a mask or shared heads, not both. So those become more queries.
    mask = mask if mask.shape[2] == 1 else mask.repeat(1, 1, sharing, 1)
    stacked = q.reshape(*k.shape[:2], -1, q.shape[3])
    return attend(stacked, k, v, mask, scale=scale).reshape(q.shape)
