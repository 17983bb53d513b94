"""The model's distribution at some positions, as the parts of the loop see it: NumPy arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from decoding import DecodingError
from decoding.sampler.query import Query
from decoding.sampler.stage import Answer, answer
from decoding.types import NONE, Floats, Ints


def sample(queries: Sequence[Query]) -> list["Distribution"]:
    return [*map(Distribution, queries, answer(queries))] if queries else []


class Distribution:
    """What its query asked for is at hand. Anything else costs another pass over the logits."""

    def __init__(self, query: Query, answer: Answer) -> None:
        self._query, self._answer = query, answer
        self.size, self.downloads = answer.logits.shape[1], answer.downloads

    @property
    def log_probs(self) -> Tensor:
        """[n, V] on the model's device, with -inf for what may not be chosen."""
        return self._answer.log_probs[self._answer.rows]

    def top(self, k: int) -> tuple[Ints, Floats]:
        """Returns the k most probable ids that may be chosen, and their log-probabilities."""
        if k > self._query.k:
            return self._again(k=k).top(k)
        ids, log_probs = self._answer.found["ids"], self._answer.found["log_probs"]
        if np.isfinite(log_probs[:, 0]).all():
            return ids[:, :k].astype(np.int64), log_probs[:, :k].copy()
        if not (self._logits < torch.inf).all():
            raise DecodingError(
                "The model's logits hold NaN or infinity; check its weights, or try a wider dtype."
            )
        raise DecodingError("The model's logits leave no token that may be chosen.")

    def drawn(self) -> tuple[Ints, Floats, Floats]:
        """Returns the drawn ids, their log-probabilities and those draws' chances, each [n]."""
        ids, log_probs, chances = self._answer.found["draw"].T
        return ids.astype(np.int64), log_probs, chances

    def targets(self) -> Floats:
        """Returns the log-probabilities [n] of the query's targets, banned or not."""
        return self._answer.found["scores"][:, 0]

    def ending_probability(self) -> Floats:
        """Returns [n] probabilities, for all endings together."""
        if not self._query.endings:
            return self._again(endings=True).ending_probability()
        count = len(self._query.vocabulary.endings_below(self.size))
        return np.exp(self._answer.found["scores"][:, 1 : 1 + count]).sum(-1)

    def without_delay(self, ids: Ints, log_probs: Floats) -> tuple[Floats, Floats]:
        """Returns these tokens' probabilities without the ending bias, and that bias."""
        bias = self._query.ending_bias
        if not bias:
            return np.exp(log_probs), np.zeros(log_probs.shape)
        delays = bias * self._query.vocabulary.is_ending(ids).astype(np.float64)
        lifts = np.log1p(self.ending_probability()[:, None] * np.expm1(bias))
        return np.exp(log_probs + delays - lifts), delays

    def entropies(self) -> Floats:
        return (self if self._query.entropy else self._with_entropy)._answer.found["entropy"]

    def margins(self) -> Floats:
        top_two = np.exp(self.top(2)[1])
        return top_two[:, 0] - top_two[:, 1:].sum(-1)

    def without(self, more: Mapping[int, Ints]) -> "Distribution":
        """Returns the distribution with more ids banned, by index of the position."""
        bans = [*self._query.bans] or [None] * len(self._query.logits)
        for index, ids in more.items():
            bans[index] = np.union1d(NONE if (old := bans[index]) is None else old, ids)
        return self._again(bans=bans)

    @cached_property
    def _with_entropy(self) -> "Distribution":
        return self._again(entropy=True, k=0, draw=None)

    @property
    def _logits(self) -> Tensor:
        return self._answer.logits[self._answer.rows]

    def _again(self, **changes: Any) -> "Distribution":
        return sample([replace(self._query, logits=self._logits, offsets={}, **changes)])[0]
