"""One look at a sequence, which shares a batch's forward and writes nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from decoding.denoiser import Denoiser, Pass
from decoding.sampler.distribution import Distribution
from decoding.sampler.query import Query
from decoding.types import Floats, Ints, Vocabulary


@dataclass(frozen=True)
class Scores:
    targets: Floats  # [n] log-probabilities
    ids: Ints  # [n, top_k]: the most probable tokens that may be chosen
    log_probs: Floats  # [n, top_k]
    done: bool = True


@dataclass(eq=False)
class Probe:
    """For a model that sees the whole sequence."""

    ids: Ints
    positions: Ints  # [n] indices into `ids`, ascending
    targets: Ints  # [n] tokens to score there
    top_k: int
    shift: int
    vocabulary: Vocabulary
    bans: Sequence[Ints | None] = ()  # more ids to leave out of each position's top k
    prefill = None

    def ask(self, denoiser: Denoiser) -> list[Pass]:
        return [Pass(self.ids, np.maximum(self.positions - self.shift, 0))]

    def queries(self, outputs: Tensor) -> list[Query]:
        k = max(1, self.top_k)
        targets = self.targets.clip(max=outputs.shape[1] - 1)  # a mask may lie beyond the logits
        return [Query(outputs, self.vocabulary, k, self.bans, targets=targets)]

    def propose(self, distributions: Sequence[Distribution]) -> Scores:
        (distribution,) = distributions
        return Scores(distribution.targets(), *distribution.top(self.top_k))

    def advance(self, proposal: Scores, denoiser: Denoiser) -> Scores:
        return proposal
