"""Top-k and sampling over a whole vocabulary, without a wait for the device."""

import torch
from torch import Tensor

_GROUP = 64  # ids in a group of the two-stage top-k
_SORTED_WHOLE = 1024  # a vocabulary so small that a sort costs nothing


def tempered(scores: Tensor, temperatures: Tensor) -> Tensor:
    """Probabilities [n, V], at temperatures [n]."""
    return ((scores - scores.amax(-1, keepdim=True)) / temperatures[:, None]).softmax(-1)


def top_ids(log_probs: Tensor, k: int) -> Tensor:
    """Returns topk's indices, with ties going to the lower id. Most of a row is only scanned."""
    rows, size = log_probs.shape
    if k >= size:
        return log_probs.argsort(descending=True, stable=True)
    groups, ids = size // _GROUP, torch.arange(size, device=log_probs.device)
    best = _best_by_sorting if log_probs.is_mps else _best
    if groups <= 2 * k:
        return best(log_probs, ids, k)
    # The k best ids lie in the k groups with the best maxima, or in the ragged tail.
    maxima = log_probs.unfold(1, _GROUP, _GROUP).amax(-1)
    shortlist = ids[:_GROUP].add(best(maxima, ids[:groups], k)[..., None], alpha=_GROUP).flatten(1)
    if size % _GROUP:
        shortlist = torch.cat([shortlist, ids[groups * _GROUP :].expand(rows, -1)], dim=1)
    return best(log_probs.gather(1, shortlist), shortlist, k)


def _best(log_probs: Tensor, ids: Tensor, k: int) -> Tensor:
    """Picks k ids by one integer key. The bits of a positive float rise with its value."""
    keys = log_probs.abs().view(torch.int32).long()
    torch.add(ids, keys, alpha=2**32, out=keys)
    return keys.topk(k, largest=False).values & (2**32 - 1)


def _best_by_sorting(log_probs: Tensor, ids: Tensor, k: int) -> Tensor:
    """Picks the same in floats alone, since MPS cuts 64-bit keys to 32 bits."""
    ids, by_id = ids.expand_as(log_probs).float().sort()
    order = log_probs.gather(1, by_id).argsort(descending=True, stable=True)
    return ids.gather(1, order[:, :k]).long()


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
