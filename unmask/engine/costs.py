"""What a request takes of a batch: tokens in a forward, and memory."""

import math

from unmask.editing.cost import cost_of
from unmask.engine.engine import Engine
from unmask.engine.requests import Request
from unmask.models.loading.hardware import free_bytes, on_zerogpu
from unmask.models.runner.kv_cache import slot_size

_LOGIT_COPIES = 2  # in float32, beside the model's own: the log-probabilities and a working copy


def copies_of(request: Request) -> int:
    """How many canvases one forward reads for it."""
    settings = request.settings
    return (2 if settings.cfg_scale else 1) * max(1, settings.drafts) * cost_of(request).rows


def tokens_of(request: Request, length: int | None = None) -> int:
    """The most that a forward reads for it while the answer has this length, or its first one."""
    framing, length = request.framing, length or request.settings.length
    canvas = len(framing.before) + length + framing.surplus + len(framing.after)
    return max(canvas * copies_of(request), cost_of(request).probe_tokens_at_once)


def bytes_of(engine: Engine, request: Request) -> int:
    """The most that it holds at once: its keys and values, and a block's logits."""
    settings = request.settings
    is_cached = settings.cache != "none" or not engine.abilities.traits.sees_ahead
    tokens = tokens_of(request)
    if is_cached:  # each copy has room for a rounded number of positions
        copies = max(1, copies_of(request))
        tokens = copies * slot_size(math.ceil(tokens_of(request, settings.cap) / copies))
    rows = max(settings.block_length * copies_of(request), cost_of(request).logit_rows)
    a_logit = engine.model.placement.dtype.itemsize + 4 * _LOGIT_COPIES
    return tokens * bytes_a_token(engine) + rows * engine.checkpoint.dimensions.vocab_size * a_logit


def bytes_a_token(engine: Engine) -> int:
    """Of keys and values."""
    return (
        math.prod(engine.checkpoint.dimensions.cache_sizes) * engine.model.placement.dtype.itemsize
    )


def batch_bytes(engine: Engine) -> float:
    return math.inf if on_zerogpu() else free_bytes(engine.model.placement.device) / 2


def default_batch_tokens(engine: Engine, most: int) -> int:
    """As many as have their keys and values in the batch's memory."""
    return int(min(most, batch_bytes(engine) / max(1, bytes_a_token(engine))))
