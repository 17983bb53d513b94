"""How much GPU time to ask ZeroGPU for: it admits a visitor only if their quota covers it."""

import math
from collections.abc import Sequence
from datetime import timedelta

from spaces.zero.client import get_duration_seconds

from unmask.engine.engine import Engine
from unmask.engine.requests import Request
from unmask.web.limits import LIMITS

# The original Space took about 32 ms a forward for LLaDA-8B on some 90 tokens. The rest are
# estimates. A run that they misjudge ends early with its partial answer.
SECONDS_A_FORWARD = 0.03
SECONDS_A_TOKEN_AND_PARAMETER = 0.00012 / 8e9
SECONDS_A_CELL = {2: 2e-7, 3: 3e-8}  # of a lattice, by n-gram order
SPARE_SECONDS = 1  # for the last frame to leave the worker
_SAFETY = 1.5
_WEIGHT_BYTES_A_SECOND = 4e9  # as a new worker fetches them
LEAST_START_SECONDS = 4
_DEFAULT_SECONDS = 20  # of quota. Growth that nobody asked for gets what is left of these


def booked_seconds(seconds: int) -> float:
    """Gives the time that ZeroGPU books when it is asked for these: on some hosts, half more."""
    return float(get_duration_seconds(timedelta(seconds=seconds), None))


def reservation(
    engine: Engine, requests: Sequence[Request], most: int = LIMITS["gpu_seconds"]
) -> int:
    weights = engine.checkpoint.dimensions.parameters * engine.model.placement.dtype.itemsize
    start = max(LEAST_START_SECONDS, weights / _WEIGHT_BYTES_A_SECOND)

    def seconds_for(lengths: list[int]) -> int:
        work = sum(_estimate(engine, *pair) for pair in zip(requests, lengths, strict=True))
        return math.ceil(start + 2 + _SAFETY * work)

    caps = [one.settings.cap for one in requests]
    asked = [r.settings.cap if "max_length" in r.given else r.settings.length for r in requests]
    by_default = int(_DEFAULT_SECONDS / booked_seconds(1))
    return min(max(seconds_for(asked), min(seconds_for(caps), by_default)), most)


def _estimate(engine: Engine, request: Request, length: int) -> float:
    """The seconds of a run whose answer grows to this length."""
    settings, footprint = request.settings, engine.footprint(request)
    cost = footprint.cost
    blocks = math.ceil(length / settings.block_length)
    forwards = _forwards(engine, request, length, blocks)
    tokens = _tokens(engine, request, length, blocks, forwards) * footprint.copies
    each = SECONDS_A_FORWARD
    if settings.uses_lattice:
        order = settings.ngram_order
        cells = settings.block_length * settings.top_k**order * cost.rows * settings.beams
        each += cells * SECONDS_A_CELL[order]
    a_token = engine.checkpoint.dimensions.parameters * SECONDS_A_TOKEN_AND_PARAMETER
    probing = cost.probe_calls * SECONDS_A_FORWARD + cost.probe_tokens * a_token
    return cost.rounds * (forwards * each + tokens * a_token) + probing


def _forwards(engine: Engine, request: Request, length: int, blocks: int) -> int:
    settings = request.settings
    forwards = math.ceil(settings.steps * length / settings.length)
    positions = int(request.encoded.open(length).sum()) + request.encoded.surplus
    if not (settings.reopens or settings.revises):  # then each forward commits a token for good
        forwards = min(forwards, positions)
    if not engine.abilities.traits.sees_ahead:  # a finished block is read once more
        forwards = min(forwards + blocks, max(forwards, positions))
    return forwards + sum(
        part.extra_forwards(forwards, blocks, **vars(settings)) for part in settings.parts
    )


def _tokens(engine: Engine, request: Request, length: int, blocks: int, forwards: int) -> int:
    """That the model reads for one copy of the canvas, in all."""
    settings, whole = request.settings, len(request.encoded.before) + length
    again = forwards * settings.block_length * sum(part.extra_passes for part in settings.parts)
    if not engine.abilities.traits.sees_ahead:
        return whole + forwards * settings.block_length + again
    later = {"none": whole, "prefix": length, "dual": settings.block_length}[settings.cache]
    refills = min(blocks, forwards)
    return refills * whole + (forwards - refills) * later + again
