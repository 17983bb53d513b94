"""Attention over passes that are packed end to end, so that a batch has no padding.

`pack` does all that needs the host. The rest is tensors alone, in few shapes, so it compiles.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from decoding.denoiser import Attention, Pass
from decoding.types import Ints

_KEYS = 64  # a store is read in multiples of this


class Span(NamedTuple):
    """What shapes a pass's attention."""

    tokens: int
    keys: int  # read from its store; 0 if it sees only itself
    causal: bool
    square: bool  # causal, and needs no mask for that
    shadow: bool


class Packed(NamedTuple):
    numbers: Tensor  # each token's id, its position, the last that it sees; then the wanted rows
    spans: tuple[Span, ...]
    stores: tuple[Tensor | None, ...]  # [layers, 1, keys' and values' heads, capacity, d]


def pack(passes: Sequence[Pass], store: tuple[int, int, int], like: Tensor) -> Packed:
    """With one upload. The wanted rows are padded, so the caller cuts its outputs."""
    layers, heads, head_size = store
    for one in passes:
        if one.store and one.store.kept is None:  # zeroed, as a mask cannot hide a NaN
            one.store.kept = like.new_zeros(
                layers, 1, heads, _rounded(one.store.capacity, _KEYS), head_size
            )
    positions = [one.start + np.arange(len(one.ids)) for one in passes]
    firsts = np.cumsum([0, *map(len, positions)])
    wanted = [first + one.wanted for first, one in zip(firsts, passes, strict=False)]
    count = sum(map(len, wanted))
    padding = np.zeros(min(_bucket(count), firsts[-1]) - count, np.int64)
    lasts = map(_last_seen, passes, positions)
    numbers = np.concatenate([*(one.ids for one in passes), *positions, *lasts, *wanted, padding])
    stores = tuple(one.store.kept if one.store else None for one in passes)
    return Packed(torch.from_numpy(numbers).to(like.device), tuple(map(_span, passes)), stores)


def _rounded(count: int, unit: int) -> int:
    return count + -count % unit


def _bucket(wanted: int) -> int:
    return next((size for size in (8, 16) if wanted <= size), _rounded(wanted, 32))


def _last_seen(one: Pass, positions: Ints) -> Ints:
    last = (one.reach if one.store else one.start + len(positions)) - 1
    if one.attention is not Attention.CAUSAL:
        return np.full(len(positions), last)
    return np.minimum(positions - positions % one.grain + one.grain - 1, last)


def _span(one: Pass) -> Span:
    tokens, shadow = len(one.ids), one.attention is Attention.SHADOW
    alone = not one.store or (one.reach == tokens and not shadow)
    causal = one.attention is Attention.CAUSAL and tokens > 1
    square = causal and alone and one.grain == 1
    return Span(tokens, 0 if alone else _rounded(one.reach, _KEYS), causal, square, shadow)


class Attending:
    """One forward's attention. Its masks serve every layer."""

    def __init__(self, packed: Packed, dtype: torch.dtype) -> None:
        self._sizes = sizes = [span.tokens for span in packed.spans]
        n = sum(sizes)
        self.ids, self.positions, lasts, self.wanted = packed.numbers.split(
            [n, n, n, len(packed.numbers) - 3 * n]
        )
        positions, last = self.positions.split(sizes), lasts.split(sizes)
        own = zip(packed.spans, packed.stores, positions, last, strict=True)
        self._passes = [_OnePass(*one, dtype) for one in own]

    def __call__(
        self,
        layer: int,
        q: Tensor,
        kv: Tensor,
        scale: float | None = None,
        cap: float | None = None,
    ) -> Tensor:
        """q [1, heads, n, d], and kv [1, keys' then values' heads, n, d] -> [n, heads · d]"""
        if len(self._passes) == 1:
            mixed = self._passes[0](layer, q, kv, scale, cap)
        else:
            queries, kept = (both.split_with_sizes(self._sizes, 2) for both in (q, kv))
            parts = zip(self._passes, queries, kept, strict=True)
            mixed = torch.cat([one(layer, q, kv, scale, cap) for one, q, kv in parts], 1)
        return mixed.reshape(mixed.shape[1], -1)


class _OnePass:
    """Views are taken here, for all layers at once: each costs as much as a small sum."""

    def __init__(
        self, span: Span, store: Tensor | None, positions: Tensor, last: Tensor, dtype: torch.dtype
    ) -> None:
        self._span, self._positions = span, positions
        self._mask = _mask(span, positions, last, dtype)
        self._kept = () if store is None or span.shadow else store.unbind()
        if store is not None and span.keys:
            self._keys, self._values = (
                half.unbind() for half in store[..., : span.keys, :].chunk(2, 2)
            )

    def __call__(
        self, layer: int, q: Tensor, kv: Tensor, scale: float | None, cap: float | None
    ) -> Tensor:
        """-> [1, n, heads, d]"""
        span = self._span
        if self._kept:
            self._kept[layer].index_copy_(2, self._positions, kv)
        k, v = (self._keys[layer], self._values[layer]) if span.keys else kv.chunk(2, 1)
        if span.shadow:
            k, v = torch.cat([torch.cat([k, v], 1), kv], 2).chunk(2, 1)
        return _mix(q, k, v, self._mask, span.square, scale, cap).transpose(1, 2)


def _mask(span: Span, positions: Tensor, last: Tensor, dtype: torch.dtype) -> Tensor | None:
    """[queries or 1, keys], added to the scores."""
    if not span.keys and (span.square or not span.causal):
        return None
    keys = torch.arange(span.keys, device=last.device) if span.keys else positions
    hidden = keys > (last if span.causal else last[:1])[:, None]
    if span.shadow:
        hidden = functional.pad(hidden | (keys == positions[:, None]), (0, span.tokens))
    return torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -torch.inf)


def _mix(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    square: bool,
    scale: float | None,
    cap: float | None,
) -> Tensor:
    group = q.shape[1] // k.shape[1]
    if cap:  # Gemma 2 bounds its scores, which no fused kernel does
        k, v = k.repeat_interleave(group, 1), v.repeat_interleave(group, 1)
        scores = (q @ k.mT * ((scale or q.shape[3] ** -0.5) / cap)).tanh() * cap
        mask = torch.full_like(scores[0, 0], -torch.inf).triu(1) if square else mask
        scores = scores if mask is None else scores + mask
        return scores.softmax(-1, torch.float32).to(q.dtype) @ v
    attend = functional.scaled_dot_product_attention
    if mask is None or group == 1:
        return attend(q, k, v, mask, is_causal=square, scale=scale, enable_gqa=group > 1)
    # CUDA's fused kernels take a mask or grouped heads, not both. So a group becomes more queries.
    mask = mask if len(mask) == 1 else mask.repeat(group, 1)
    grouped = q.reshape(1, k.shape[1], -1, q.shape[3])
    return attend(grouped, k, v, mask, scale=scale).reshape(q.shape)
