"""Top-k and sampling over a whole vocabulary, without a wait for the device."""

import torch
from torch import Tensor

_GROUP = 64  # ids in a group of the two-stage top-k
_SORTED_WHOLE = 1024  # a vocabulary so small that a sort costs nothing


def tempered(scores: Tensor, temperatures: Tensor) -> Tensor:
    """Probabilities [n, V], at temperatures [n]."""
    return ((scores - scores.amax(-1, keepdim=True)) / temperatures[:, None]).softmax(-1)


def top_ids(values: Tensor, k: int) -> Tensor:
    """Returns topk's indices, with ties going to the lower id. Most of a row is only scanned."""
    rows, size = values.shape
    if k >= size:
        return values.argsort(descending=True, stable=True)
    groups = size // _GROUP
    ids = torch.arange(size, device=values.device)
    if groups <= 2 * k:
        return _best(values, ids.expand(rows, -1), k)
    # The k best ids lie in the k groups with the best maxima, or in the ragged tail.
    maxima = values[:, : groups * _GROUP].unflatten(1, (groups, _GROUP)).amax(-1)
    best_groups = _best(maxima, ids[:groups].expand(rows, -1), k)
    members = (best_groups[:, :, None] * _GROUP + ids[:_GROUP]).flatten(1)
    shortlist = torch.cat([members, ids[groups * _GROUP :].expand(rows, -1)], dim=1)
    return _best(values.gather(1, shortlist), shortlist, k)


def _best(values: Tensor, ids: Tensor, k: int) -> Tensor:
    """Picks k in floats alone, as MPS's topk cuts keys to 32 bits. Ids below 2**24 are exact."""
    last = values.topk(k).values[:, -1:]
    claims = torch.where(values == last, -ids.float(), -torch.inf).masked_fill(values > last, 1)
    columns = claims.topk(k).indices
    columns = columns.gather(1, ids.gather(1, columns).float().argsort())
    order = values.gather(1, columns).argsort(descending=True, stable=True)
    return ids.gather(1, columns.gather(1, order))


def nucleus_width(weights: Tensor, top_p: float) -> int:
    """Finds a k that covers `top_p` at every position.

    That spares a CPU a slow sort. A GPU sorts quickly, and would have to be waited for.
    """
    size, k = weights.shape[1], 64
    if weights.device.type != "cpu" or size <= _SORTED_WHOLE:
        return size
    while k < size and weights.topk(k, sorted=False).values.sum(-1).min() < top_p:
        k *= 16
    return k


def drawn(weights: Tensor, uniforms: Tensor) -> tuple[Tensor, Tensor]:
    """Draws a column of each row by its inverse CDF. Returns it and its chance, both [n, 1]."""
    cdf = weights.cumsum(-1)
    targets = uniforms[:, None] * cdf[:, -1:]
    columns = torch.searchsorted(cdf, targets, right=True).clamp(max=cdf.shape[1] - 1)
    # Rounding can land on a column with no weight.
    columns = torch.where(weights.gather(1, columns) > 0, columns, weights.argmax(-1, keepdim=True))
    return columns, weights.gather(1, columns) / weights.sum(-1, keepdim=True)
