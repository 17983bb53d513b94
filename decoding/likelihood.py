"""How likely a model finds a given answer."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np
import torch

from decoding import DecodingError
from decoding.canvas import Canvas
from decoding.denoiser import (
    Attention,
    Denoiser,
    Pass,
    SequenceCache,
    Traits,
    without_cudnn_attention,
)
from decoding.types import Floats, Ints, Proposal

_TOKENS_AT_ONCE, _ROWS_AT_ONCE = 4096, 512  # read, and given logits


class Likelihood(NamedTuple):
    log_likelihood: float
    is_greedy: bool  # greedy decoding, one token a step, would write this answer


def causal(denoiser: Denoiser, ids: Ints, start: int) -> Likelihood:
    """Of ids[start:], exactly."""
    cache, total, is_greedy, done = SequenceCache(), 0.0, True, 0
    for first in range(start, len(ids), _ROWS_AT_ONCE):
        targets = np.arange(first, min(first + _ROWS_AT_ONCE, len(ids)))
        kv_length = int(targets[-1])
        one = Pass(
            ids[done:kv_length], targets - 1 - done, done, cache, kv_length, Attention.CAUSAL
        )
        own, best = _log_probs(denoiser, [one], ids[targets])
        total, done = total + own.sum(), kv_length
        is_greedy &= bool((own >= best).all())
    return Likelihood(float(total), is_greedy)


def under_the_base(denoiser: Denoiser, canvas: Canvas, proposal: Proposal) -> Floats:
    """Each proposed token's probability after all before it, with the adapter off."""
    positions, draft = canvas.start + proposal.positions, canvas.ids.copy()
    draft[positions] = proposal.tokens
    outputs = np.maximum(positions - 1, 0)
    one = Pass(draft[: positions[-1] + 1], outputs, attention=Attention.CAUSAL, adapted=False)
    return np.exp(_log_probs(denoiser, [one], proposal.tokens)[0])


class Masked(NamedTuple):
    """The answer is ids[span], for a model that sees in both directions."""

    denoiser: Denoiser
    traits: Traits
    mask_id: int
    ids: Ints
    span: range

    def bound(self, samples: int, rng: np.random.Generator) -> float:
        """LLaDA's: the mean over k = 1 … L of L/k times k masked tokens' log-probabilities."""
        draws, total = _maskings(self.span, samples, rng), 0.0
        at_once = max(1, min(_TOKENS_AT_ONCE // len(self.ids), _ROWS_AT_ONCE // len(self.span)))
        while batch := [*islice(draws, at_once)]:
            own, _ = self._read([masked for masked, _ in batch])
            total += own @ np.concatenate([np.full(len(masked), w) for masked, w in batch])
        return float(total)

    def is_greedy(self) -> bool:
        masked = np.array(self.span)
        while len(masked):
            own, best = self._read([masked])
            if own[best.argmax()] < best.max():
                return False
            masked = np.delete(masked, best.argmax())
        return True

    def _read(self, maskings: Sequence[Ints]) -> tuple[Floats, Floats]:
        passes = []
        for masked in maskings:
            ids = self.ids.copy()
            ids[masked] = self.mask_id
            passes.append(Pass(ids, np.maximum(masked - self.traits.shift, 0)))
        return _log_probs(self.denoiser, passes, self.ids[np.concatenate(maskings)])


def _maskings(span: range, samples: int, rng: np.random.Generator) -> Iterator[tuple[Ints, float]]:
    """Positions and their weight. Given enough samples, it is every masking once."""
    n = len(span)
    if n < 32 and 2**n - 1 <= samples:
        for k in range(1, n + 1):
            yield from ((np.array(one), 1 / k / math.comb(n, k)) for one in combinations(span, k))
        return
    for k in ((np.arange(samples) + rng.random()) * n / samples).astype(int) + 1:  # spread evenly
        yield np.sort(rng.choice(span, k, replace=False)), n / k / samples


def _log_probs(denoiser: Denoiser, passes: Sequence[Pass], targets: Ints) -> tuple[Floats, Floats]:
    """Of the targets, and of the most probable tokens."""
    with torch.inference_mode(), without_cudnn_attention():
        log_probs = denoiser(passes).float().log_softmax(-1)
        own = log_probs.gather(1, torch.from_numpy(targets[:, None]).to(log_probs.device))[:, 0]
        both = torch.stack([own, log_probs.amax(-1)]).cpu().numpy().astype(np.float64)
    if np.isnan(both).any():
        raise DecodingError("The model's logits hold NaN or infinity; check its weights.")
    return both[0], both[1]
