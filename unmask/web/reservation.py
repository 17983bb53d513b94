"""How much GPU time to ask ZeroGPU for: it admits a visitor only if their quota covers it."""

import math
from collections.abc import Sequence

from unmask.engine.engine import Engine
from unmask.engine.requests import Request
from unmask.web.limits import LIMITS

# The original Space took about 32 ms a forward for LLaDA-8B on some 90 tokens. The rest are
# estimates. A run that they misjudge ends early with its partial answer.
_SECONDS_A_FORWARD = 0.03
_SECONDS_A_TOKEN_AND_PARAMETER = 0.00012 / 8e9
_SECONDS_A_LATTICE_CELL = {2: 2e-7, 3: 3e-8}  # by n-gram order
_SAFETY = 1.5
START_SECONDS = 4  # for a cold worker to fetch the weights, before our clock starts


def reservation(engine: Engine, requests: Sequence[Request]) -> int:
    work = sum(_estimate(engine, request) for request in requests)
    return min(math.ceil(START_SECONDS + 2 + _SAFETY * work), LIMITS["gpu_seconds"])


def _estimate(engine: Engine, request: Request) -> float:
    settings, causal = request.settings, not engine.abilities.traits.sees_ahead
    blocks = math.ceil(settings.length / settings.block_length)
    length = settings.length + request.framing.surplus
    # Where every commit lasts, every forward makes one.
    forwards = (
        settings.steps if settings.reopens or settings.revises else min(settings.steps, length)
    )
    forwards = min(forwards + blocks, max(forwards, length)) if causal else forwards
    forwards += blocks * settings.edit_steps * (settings.commit == "edit")
    forwards += (forwards // settings.check_every + blocks) * (settings.order == "autoregressive")
    whole = len(request.framing.before) + settings.length
    later = {"none": whole, "prefix": settings.length, "dual": settings.block_length}[
        settings.cache
    ]
    tokens = (
        whole + forwards * settings.block_length
        if causal
        else blocks * whole + (forwards - blocks) * later
    )
    tokens += forwards * settings.block_length * (settings.commit == "verify")
    tokens *= (2 if settings.cfg_scale else 1) * max(1, settings.drafts)

    each = _SECONDS_A_FORWARD
    if settings.uses_lattice:
        order = settings.ngram_order
        each += settings.block_length * settings.top_k**order * _SECONDS_A_LATTICE_CELL[order]
    parameters = engine.checkpoint.shape.parameters
    return forwards * each + tokens * parameters * _SECONDS_A_TOKEN_AND_PARAMETER
