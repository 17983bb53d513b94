"""What a request takes of a batch: tokens in a forward, room in the cache, and other memory."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from unmask.engine.model import Model
from unmask.engine.requests import Request
from unmask.models.runner.kv_cache import slot_size

_LOGIT_COPIES = 2  # in float32, beside the model's own: the log-probabilities and a working copy


class Cost(NamedTuple):
    """The most that a search may need. The defaults are those of an ordinary request."""

    rows: int = 1  # copies of the plain request that are decoded side by side
    rounds: int = 1  # of those, one after another
    probe_calls: int = 0  # model calls that only read
    probe_tokens: int = 0  # in all of them
    probe_tokens_at_once: int = 0  # in the largest
    logit_rows: int = 0  # the most positions that one of them predicts


@dataclass(frozen=True)
class Footprint:
    request: Request
    cost: Cost
    model: Model

    @property
    def copies(self) -> int:
        """How many canvases one forward reads."""
        settings = self.request.settings
        return (
            (2 if settings.cfg_scale else 1) * max(settings.beams, settings.drafts) * self.cost.rows
        )

    def tokens(self, length: int = 0) -> int:
        """Counts the most that a forward reads, once the answer has grown to this length."""
        length = max(length, self.request.settings.length)
        return max(self._canvas(length) * self.copies, self.cost.probe_tokens_at_once)

    @cached_property
    def cache_tokens(self) -> int:
        """The room that it takes in the cache, however far its answer grows."""
        settings, traits = self.request.settings, self.model.checkpoint.family.traits
        is_cached = settings.cache != "none" or not traits.sees_ahead
        return is_cached * self.copies * slot_size(self._canvas(settings.cap))

    @cached_property
    def memory(self) -> int:
        """The bytes of a block's logits, and of keys and values outside a fixed cache."""
        model = self.model
        tokens = max(self.tokens(), 0 if model.kv_cache else self.cache_tokens)
        rows = max(self.request.settings.block_length * self.copies, self.cost.logit_rows)
        a_logit = model.placement.dtype.itemsize + 4 * _LOGIT_COPIES
        return (
            tokens * bytes_a_token(model) + rows * model.checkpoint.dimensions.vocab_size * a_logit
        )

    @property
    def lattice_cells(self) -> int:
        settings = self.request.settings
        order = settings.ngram_order if settings.uses_tables else 2
        return settings.uses_lattice * settings.block_length * int(settings.top_k**order)

    def _canvas(self, length: int) -> int:
        encoded = self.request.encoded
        return len(encoded.before) + length + encoded.surplus + len(encoded.after)


def bytes_a_token(model: Model) -> int:
    """Gives the size of one token's keys and values."""
    return math.prod(model.checkpoint.dimensions.cache_sizes) * model.placement.dtype.itemsize
