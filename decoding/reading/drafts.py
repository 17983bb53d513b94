"""Reads guesses at the next canvases beside the real one. A right guess saves a model call."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Protocol

from torch import Tensor

from decoding.canvas import Canvas
from decoding.denoiser import Pass
from decoding.reading.readers import Reader, Reading
from decoding.types import Seen, Tick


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

    def refill(self, canvas: Canvas, tick: Tick) -> list[Pass]:
        return self.inner.refill(canvas, tick)

    def copy(self) -> Reader:
        return replace(self, inner=self.inner.copy(), _known=dict(self._known))

    def passes(self, canvas: Canvas, tick: Tick) -> list[Pass]:
        self._asked = {}
        if _key(canvas, tick) in self._known:
            return []
        guesses = []
        if canvas.seen and canvas.seen.block == tick.block and not tick.opens_block:
            a_step = max(1, self.quota(canvas, tick))
            guesses = self.drafter(canvas.seen, canvas, tick, a_step, self.drafts - 1)
        # The real canvas goes first. Each guess then overwrites no more of a cache than the next
        # step would.
        passes = []
        for one in (canvas, *map(canvas.with_tokens, guesses)):
            own = self.inner.passes(one, tick)
            self._asked[_key(one, tick)] = sum(len(each.logit_positions) for each in own)
            passes += own
        return passes

    def read(self, outputs: Tensor, canvas: Canvas, tick: Tick) -> Reading:
        if self._asked:
            self._known = dict(
                zip(self._asked, outputs.split([*self._asked.values()]), strict=True)
            )
        return self.inner.read(self._known.pop(_key(canvas, tick)), canvas, tick)


def _key(canvas: Canvas, tick: Tick) -> bytes:
    return f"{tick.block}{tick.window}".encode() + canvas.answer.tobytes() + canvas.open.tobytes()
