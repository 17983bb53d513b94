"""Lays a forward's passes end to end, in groups that are attended together.

This is all that the host does for a forward, and it ends in one upload.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from decoding.denoiser import Attention, Pass
from decoding.sampler.transfers import upload
from decoding.types import Ints

_LONGEST_GROUPED = 256  # tokens; a longer pass costs far more than the calls that it would save
_MOST_PADDED = 2  # times the real scores
# A group's keys and values are gathered, and a lone pass's are read in place. Gathering this many
# numbers of a layer takes about as long as one more call to attention.
_MOST_GATHERED_ON_A_CPU, _MOST_GATHERED = 2**16, 2**24
_KEY_ALIGNMENT = 16  # CUDA's kernel would pad any other mask again in each layer
_LOGIT_ALIGNMENT = 8  # a CPU compiles its matrix products for each new number of rows


class Group(NamedTuple):
    """One call to attention. Padding repeats a pass's last token, so it reads nobody else's."""

    passes: Sequence[Pass]
    keys: int  # of each pass, with padding
    reads_cache: bool  # or each pass sees only itself
    is_causal: bool  # and needs no mask for that
    last_keys: Tensor | None = None  # [passes · (queries or 1)], if a query does not see all keys
    # These are for several passes, and the two in the middle only if their lengths differ.
    cache_index: Tensor | None = None  # [tokens]: where their keys and values are written
    query_index: Tensor | None = None  # [passes · queries], into the group's tokens
    output_index: Tensor | None = None  # [tokens], into the padded queries
    key_index: Tensor | None = None  # [passes · keys], into the cache


class BatchMetadata(NamedTuple):
    groups: list[Group]
    ids: Tensor  # [tokens], group after group
    positions: Tensor
    logit_index: Tensor  # into the tokens, in the order of the passes, and then padding
    logit_count: int  # without the padding


def batch_metadata(passes: Sequence[Pass], kv_width: int, device: torch.device) -> BatchMetadata:
    """Describes passes that have their slots. A token has `kv_width` numbers in each layer."""
    most_gathered = _MOST_GATHERED_ON_A_CPU if device.type == "cpu" else _MOST_GATHERED
    members = [*_grouped(passes, most_gathered // kv_width)]
    order = [i for group in members for i in group]
    firsts = np.cumsum([0, *(len(passes[i].ids) for i in order)])[np.argsort(order)]
    described = [_describe([passes[i] for i in group]) for group in members]
    logits = [one.logit_positions + first for one, first in zip(passes, firsts, strict=True)]
    count = sum(map(len, logits))
    # A chunk of a prompt needs no logits, but not every kernel takes an empty tensor.
    padding = -count % _LOGIT_ALIGNMENT if count > 1 else 1 - count
    arrays = {
        "ids": np.concatenate([passes[i].ids for i in order]),
        "positions": np.concatenate([positions for _, positions, _ in described]),
        "logits": np.concatenate([*logits, np.zeros(padding, int)]),
    }
    for number, (_, _, own) in enumerate(described):
        arrays |= {f"{number} {name}": array for name, array in own.items()}
    sent: dict[str, Any] = upload(arrays, device)
    groups = [
        group._replace(**{name: sent[f"{number} {name}"] for name in own})
        for number, (group, _, own) in enumerate(described)
    ]
    return BatchMetadata(groups, sent["ids"], sent["positions"], sent["logits"], count)


def _reads_cache(one: Pass) -> bool:
    return bool(one.cache) and (one.kv_length != len(one.ids) or one.attention is Attention.SHADOW)


def _keys(one: Pass) -> int:
    return one.kv_length if _reads_cache(one) else len(one.ids)


def _grouped(passes: Sequence[Pass], most_keys: int) -> Iterator[list[int]]:
    """Yields indices of passes. A sequence's second pass is in a later group than its first."""
    kinds: dict[tuple[int, int, bool, bool], list[int]] = defaultdict(list)
    earlier: Counter[Any] = Counter()
    for i, one in enumerate(passes):
        is_large = len(one.ids) > _LONGEST_GROUPED or (_reads_cache(one) and _keys(one) > most_keys)
        alone = i if is_large or one.attention is Attention.SHADOW else -1
        kinds[earlier[one.cache], alone, bool(one.cache), _reads_cache(one)].append(i)
        earlier[one.cache] += bool(one.cache)
    for kind in sorted(kinds):
        yield from _of_like_size([(len(passes[i].ids), _keys(passes[i]), i) for i in kinds[kind]])


def _of_like_size(sizes: list[tuple[int, int, int]]) -> Iterator[list[int]]:
    """Splits (queries, keys, index) triples until padding wastes little."""
    sizes.sort(key=lambda size: size[0] * size[1])
    queries, keys, indices = zip(*sizes, strict=True)
    scores = [q * k for q, k, _ in sizes]
    if len(sizes) * max(queries) * max(keys) <= _MOST_PADDED * sum(scores):
        yield [*indices]
        return
    cut = int(np.diff(scores).argmax()) + 1  # at the largest rise
    yield from _of_like_size(sizes[:cut])
    yield from _of_like_size(sizes[cut:])


def _describe(passes: Sequence[Pass]) -> tuple[Group, Ints, dict[str, Ints]]:
    """Returns a group without its tensors, its tokens' positions, and the tensors' values."""
    reads_cache = _reads_cache(passes[0])
    numbers = [
        (
            len(one.ids),
            one.start,
            _keys(one),
            one.cache.slot.start if one.cache else 0,
            # A pass that sees everything is one block.
            one.block_size if one.attention is Attention.CAUSAL else 2**31,
        )
        for one in passes
    ]
    lengths, starts, seen, slots, blocks = np.array(numbers).T[..., None]  # each [passes, 1]
    columns, keys = np.arange(lengths.max()), int(seen.max())
    real, columns = columns < lengths, np.minimum(columns, lengths - 1)  # [passes, queries]
    positions, arrays = starts + columns, {}
    if len(passes) > 1:
        if passes[0].cache:
            arrays["cache_index"] = (slots + positions)[real]
        if not real.all():
            arrays["query_index"] = lengths.cumsum()[:, None] - lengths + columns
            arrays["output_index"] = np.flatnonzero(real)
        if reads_cache:
            keys += -keys % _KEY_ALIGNMENT
            arrays["key_index"] = slots + np.minimum(np.arange(keys), seen - 1)

    block_ends = positions - positions % blocks + blocks - (0 if reads_cache else starts)
    last_keys = np.minimum(block_ends, seen) - 1
    is_causal = not reads_cache and bool((blocks == 1).all())
    if not is_causal and last_keys.min() < keys - 1:
        is_even = (last_keys[:, 0] == last_keys[:, -1]).all()
        arrays["last_keys"] = last_keys[:, :1] if is_even else last_keys
    return Group(passes, keys, reads_cache, is_causal), positions[real], arrays
