"""The model's distribution at the open positions. It stays on the model's device."""

from functools import cached_property, lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from decoding import DecodingError
from decoding.canvas import Canvas
from decoding.types import Floats, Ints, Vocabulary

_GROUP = 64  # ids a group in the two-stage top-k
TEMPERATURES = 1e-20, 1e20  # beyond these nothing changes, and float32 overflows


class Distribution:
    def __init__(
        self,
        logits: Tensor,
        canvas: Canvas,
        positions: Ints,
        ending_bias: float = 0.0,
        entropy_temperature: float = 1.0,
    ) -> None:
        self._vocabulary, self.size = canvas.vocabulary, logits.shape[1]
        endings, banned = _on_device(canvas.vocabulary, self.size, logits.device)
        if ending_bias:
            logits[:, endings] -= ending_bias
        self._logits, self._ending_bias = logits, ending_bias  # [open, V]
        self._entropy_temperature = entropy_temperature
        # Banned ids count in the softmax and are struck out after it.
        self._log_probs = logits.log_softmax(-1)
        # The endings' probability, [open, 1]. It goes to the host along with any ids.
        self._endings = (
            [self._log_probs[:, endings].exp().sum(-1, keepdim=True)] if ending_bias else []
        )
        self._endings_on_host: Floats | None = None
        self._log_probs.index_fill_(1, banned, -torch.inf)
        for row, position in enumerate(positions.tolist()):
            if position in canvas.bans:
                self._log_probs[row, _known(canvas.bans[position], self.size)] = -torch.inf

    def top(self, k: int) -> tuple[Ints, Floats]:
        """The k most probable ids that may be chosen and their log-probabilities, [open, k]."""
        return self._to_host(_top_ids(self._log_probs, k))[:2]

    def top_and_drawn(
        self, k: int, uniforms: Floats, temperature: float, top_k: int, top_p: float
    ) -> tuple[Ints, Floats, Floats]:
        """The same with a drawn id in a last column, and the chance [open] of that draw."""
        weights, ids = _tempered(self._log_probs, temperature), None
        if top_k or top_p < 1:
            ids = _top_ids(self._log_probs, top_k or _nucleus_bound(weights, top_p))
            weights = weights.gather(1, ids)
        if top_p < 1:
            weights = weights * (weights.cumsum(-1) - weights < max(top_p, 1e-30))
        columns = _invert_cdf(weights, uniforms)
        chances = weights.gather(1, columns) / weights.sum(-1, keepdim=True)
        drawn = columns if ids is None else ids.gather(1, columns)
        found = self._to_host(torch.cat([_top_ids(self._log_probs, k), drawn], 1), chances)
        return found[0], found[1], found[2][:, 0]

    def on_host(self) -> NDArray[np.float32]:
        """Every log-probability, [open, V]. Only a constraint needs them all."""
        return self._log_probs.cpu().numpy()

    def without_delay(self, ids: Ints, log_probs: Floats) -> tuple[Floats, Floats]:
        """The model's own probabilities of these tokens, and what the ending bias took off each."""
        delays = self._ending_bias * self._vocabulary.is_ending(ids).astype(np.float64)
        if not self._ending_bias:
            return np.exp(log_probs), delays
        if self._endings_on_host is None:  # a constraint has taken its ids another way
            self._endings_on_host = self._endings[0].cpu().numpy().astype(np.float64)
        lifts = np.log1p(self._endings_on_host * np.expm1(self._ending_bias))
        return np.exp(log_probs + delays - lifts), delays

    def entropies(self) -> Floats:
        return self._entropies

    @cached_property
    def _entropies(self) -> Floats:
        temperature = self._entropy_temperature
        probs = (
            self._logits.softmax(-1) if temperature == 1 else _tempered(self._logits, temperature)
        )
        return -torch.xlogy(probs, probs).sum(-1).cpu().numpy().astype(np.float64)

    def margins(self) -> Floats:
        top_two = np.exp(self.top(2)[1])
        return top_two[:, 0] - top_two[:, 1:].sum(-1)

    def _to_host(self, ids: Tensor, *more: Tensor) -> tuple[Ints, Floats, Floats]:
        """The ids, their log-probabilities and more columns, with one wait for the device."""
        parts = ids.float(), self._log_probs.gather(1, ids), *more, *self._endings
        together, k = torch.cat(parts, 1).cpu(), ids.shape[1]  # ids below 2**24 are exact
        found = together.numpy().astype(np.float64)
        self._endings_on_host = found[:, -1:]
        if np.isfinite(found[:, k]).all():
            return found[:, :k].astype(np.int64), found[:, k : 2 * k].copy(), found[:, 2 * k :]
        if not (self._logits < torch.inf).all():
            raise DecodingError(
                "The model's logits hold NaN or infinity; check its weights, or try a wider dtype."
            )
        raise DecodingError("The model's logits leave no token that may be chosen.")


@lru_cache(maxsize=16)
def _on_device(vocabulary: Vocabulary, size: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The endings, and the ids that are never chosen."""
    endings, banned = np.unique(vocabulary.ending_ids), (vocabulary.mask_id, *vocabulary.banned_ids)
    return _known(endings, size).to(device), _known(np.array(banned), size).to(device)


def _known(ids: Ints, size: int) -> Tensor:
    return torch.from_numpy(ids[ids < size].astype(np.int64))


def _tempered(scores: Tensor, temperature: float) -> Tensor:
    shifted = scores - scores.amax(-1, keepdim=True)
    return (shifted / float(np.clip(temperature, *TEMPERATURES))).softmax(-1)


def _top_ids(values: Tensor, k: int) -> Tensor:
    """Like topk's indices, but ties go to the lower id, and most of each row is only scanned."""
    rows, size = values.shape
    groups = size // _GROUP
    ids = torch.arange(size, device=values.device)
    if groups <= 2 * k:
        return _best(values, ids.expand(rows, -1), min(k, size))
    # The k best ids lie in the k groups with the best maxima, or in the ragged tail.
    maxima = values[:, : groups * _GROUP].unflatten(1, (groups, _GROUP)).amax(-1)
    best_groups = _best(maxima, ids[:groups].expand(rows, -1), k)
    members = (best_groups[:, :, None] * _GROUP + ids[:_GROUP]).flatten(1)
    shortlist = torch.cat([members, ids[groups * _GROUP :].expand(rows, -1)], dim=1)
    return _best(values.gather(1, shortlist), shortlist, k)


def _best(values: Tensor, ids: Tensor, k: int) -> Tensor:
    """In floats alone: on MPS, topk cuts 64-bit keys to 32 bits. Ids below 2**24 are exact."""
    last = values.topk(k).values[:, -1:]
    claims = torch.where(values == last, -ids.float(), -torch.inf).masked_fill(values > last, 1)
    columns = claims.topk(k).indices
    columns = columns.gather(1, ids.gather(1, columns).float().argsort())
    order = values.gather(1, columns).argsort(descending=True, stable=True)
    return ids.gather(1, columns.gather(1, order))


def _nucleus_bound(weights: Tensor, top_p: float) -> int:
    """A k that covers `top_p` at every position, to spare a sort of the whole vocabulary."""
    k = 64
    while k < weights.shape[1] and weights.topk(k, sorted=False).values.sum(-1).min() < top_p:
        k *= 16
    return k


def _invert_cdf(weights: Tensor, uniforms: Floats) -> Tensor:
    cdf = weights.cumsum(-1)
    targets = torch.from_numpy(uniforms[:, None].astype(np.float32)).to(cdf.device) * cdf[:, -1:]
    columns = torch.searchsorted(cdf, targets, right=True).clamp(max=cdf.shape[1] - 1)
    # Rounding can land on a column with no weight.
    return torch.where(weights.gather(1, columns) > 0, columns, weights.argmax(-1, keepdim=True))
