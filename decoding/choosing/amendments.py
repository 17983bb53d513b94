"""Changes to how a proposal is ranked, once its tokens are chosen."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np

from decoding.canvas import Canvas
from decoding.denoiser import Denoiser
from decoding.likelihood import under_the_base
from decoding.types import Proposal

Amendment = Callable[[Proposal, Canvas, Denoiser], Proposal]


def with_a_causal_check(proposal: Proposal, canvas: Canvas, denoiser: Denoiser) -> Proposal:
    """For an adapter on a causal base. The forward is made only if an order asks for it."""
    return replace(proposal, causal=cache(partial(under_the_base, denoiser, canvas, proposal)))


def without_endings(proposal: Proposal, canvas: Canvas, denoiser: Denoiser) -> Proposal:
    """Takes each confidence from a softmax that leaves the endings out, as LLaDA's evaluation."""
    rest = np.maximum(1 - proposal.ending_probability(), 1e-30)
    renormalised = np.minimum(proposal.confidence / rest, 1)
    return replace(proposal, chances=renormalised * ~canvas.vocabulary.is_ending(proposal.tokens))
