"""The model's distribution at the open positions. It stays on the model's device."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from decoding import DecodingError
from decoding.canvas import Canvas
from decoding.types import Floats, Ints

_GROUP = 64  # ids a group in the two-stage top-k
TEMPERATURES = 1e-20, 1e20  # beyond these nothing changes, and float32 overflows


class Distribution:
    def __init__(self, logits: Tensor, canvas: Canvas, positions: Ints, ending_bias: float = 0.0):
        self._vocabulary = vocabulary = canvas.vocabulary
        self.size = logits.shape[1]
        endings = self._known(np.unique(vocabulary.ending_ids))
        if ending_bias:
            logits[:, endings] -= ending_bias
        self._logits, self._ending_bias = logits, ending_bias  # [open, V]
        # Banned ids count in the softmax and are struck out after it.
        self._log_probs = logits.log_softmax(-1)
        self._ending_log_probs = self._log_probs[:, endings]
        banned = np.array([vocabulary.mask_id, *vocabulary.banned_ids])
        self._log_probs[:, self._known(banned)] = -torch.inf
        for row, position in enumerate(positions.tolist()):
            if position in canvas.bans:
                self._log_probs[row, self._known(canvas.bans[position])] = -torch.inf

    def _known(self, ids: Ints) -> Tensor:
        return torch.from_numpy(ids[ids < self.size].astype(np.int64))

    def top(self, k: int) -> tuple[Ints, Floats]:
        """The k most probable ids that may be chosen and their log-probabilities, [open, k]."""
        ids, log_probs = self._to_host(_top_ids(self._log_probs, k))
        if np.isfinite(log_probs[:, 0]).all():
            return ids, log_probs
        if not (self._logits < torch.inf).all():
            raise DecodingError(
                "The model's logits hold NaN or infinity; check its weights, or try a wider dtype."
            )
        raise DecodingError("The model's logits leave no token that may be chosen.")

    def on_host(self) -> NDArray[np.float32]:
        """Every log-probability, [open, V]. Only a constraint needs them all."""
        return self._log_probs.cpu().numpy()

    def without_delay(self, ids: Ints, log_probs: Floats) -> tuple[Floats, Floats]:
        """The model's own probabilities of these tokens, and what the ending bias took off each."""
        delays = self._ending_bias * self._vocabulary.is_ending(ids).astype(np.float64)
        if not self._ending_bias:
            return np.exp(log_probs), delays
        endings = np.exp(self._ending_log_probs.cpu().numpy().astype(np.float64))
        lifts = np.log1p(endings.sum(-1, keepdims=True) * np.expm1(self._ending_bias))
        return np.exp(log_probs + delays - lifts), delays

    def draw(
        self, uniforms: Floats, temperature: float, top_k: int, top_p: float
    ) -> tuple[Ints, Floats]:
        """One id a position and its untempered log-probability, [open, 1]."""
        shifted = self._log_probs - self._log_probs.amax(-1, keepdim=True)
        weights = (shifted / float(np.clip(temperature, *TEMPERATURES))).softmax(-1)
        if not top_k and top_p == 1:
            return self._to_host(_invert_cdf(weights, uniforms))
        ids = _top_ids(self._log_probs, top_k or _nucleus_bound(weights, top_p))
        weights = weights.gather(1, ids)
        if top_p < 1:
            weights = weights * (weights.cumsum(-1) - weights < max(top_p, 1e-30))
        return self._to_host(ids.gather(1, _invert_cdf(weights, uniforms)))

    def entropies(self) -> Floats:
        probs = self._logits.softmax(-1)
        entropies = -torch.xlogy(probs, probs).sum(-1)
        return entropies.cpu().numpy().astype(np.float64)

    def margins(self) -> Floats:
        top_two = np.exp(self.top(2)[1])
        return top_two[:, 0] - top_two[:, 1:].sum(-1)

    def _to_host(self, ids: Tensor) -> tuple[Ints, Floats]:
        # One transfer for both: float32 holds every id below 2**24 exactly.
        both = torch.stack([ids.float(), self._log_probs.gather(1, ids)]).cpu().numpy()
        return both[0].astype(np.int64), both[1].astype(np.float64)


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
