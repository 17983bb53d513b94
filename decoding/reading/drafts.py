"""Reads guesses at the next canvases beside the real one. A right guess saves a model call."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from torch import Tensor

from decoding.canvas import Canvas
from decoding.denoiser import Pass
from decoding.reading.readers import Reader
from decoding.types import Ints, Tick


class Seen(NamedTuple):
    """The last step's logits. They did not see what that step committed."""

    block: slice
    positions: Ints
    logits: Tensor


class Drafter(Protocol):
    def __call__(
        self, seen: Seen, canvas: Canvas, tick: Tick, a_step: int, count: int
    ) -> list[dict[int, int]]:
        """Up to `count` sets of tokens by position, which the next steps may commit."""


@dataclass
class DraftingReader:
    inner: Reader
    drafter: Drafter
    drafts: int
    quota: Callable[[Canvas, Tick], int]
    _asked: dict[bytes, int] = field(default_factory=dict)  # canvas -> its rows of the outputs
    _known: dict[bytes, Tensor] = field(default_factory=dict)
    _seen: Seen | None = None

    def passes(self, canvas: Canvas, tick: Tick) -> list[Pass]:
        self._asked = {}
        if _key(canvas, tick) in self._known:
            return []
        guesses = []
        if self._seen and self._seen.block == tick.block:
            a_step = max(1, self.quota(canvas, tick))
            guesses = self.drafter(self._seen, canvas, tick, a_step, self.drafts - 1)
        # The real canvas goes first. Each guess then overwrites no more of a cache than the next
        # step would.
        passes = []
        for one in (canvas, *map(canvas.with_tokens, guesses)):
            own = self.inner.passes(one, tick)
            self._asked[_key(one, tick)] = sum(len(each.wanted) for each in own)
            passes += own
        return passes

    def logits(self, outputs: Tensor, canvas: Canvas, tick: Tick) -> Tensor:
        if self._asked:
            self._known = dict(
                zip(self._asked, outputs.split([*self._asked.values()]), strict=True)
            )
        logits = self.inner.logits(self._known.pop(_key(canvas, tick)), canvas, tick)
        self._seen = Seen(tick.block, canvas.open_positions(tick.block), logits)
        return logits


def _key(canvas: Canvas, tick: Tick) -> bytes:
    return f"{tick.block}{tick.window}".encode() + canvas.answer.tobytes() + canvas.open.tobytes()
