"""How an answer is cut into blocks and windows, and how the steps are shared among them."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from decoding.canvas import Canvas
from decoding.types import Bools, Tick

BEFORE_THE_FIRST = Tick(slice(0, 0), slice(0, 0), holes=0, steps=0, index=0)


def _spans_with_holes(holes: Bools, span: slice, size: int) -> list[slice]:
    cuts = (slice(max(i, 0), min(i + size, span.stop)) for i in range(span.start, span.stop, size))
    return [cut for cut in cuts if holes[cut].any()]


def share(total: int, parts: int, index: int) -> int:
    return total // parts + (index < total % parts)


@dataclass(frozen=True)
class Layout:
    block_length: int
    window_length: int
    lead: bool = False  # a block's first token comes from a causal pass, and uses no step
    offset: int = 0  # how many of the prompt's tokens lie in the first block
    whole: bool = False  # the last block is filled up

    def blocks(self, holes: Bools) -> list[tuple[slice, list[slice]]]:
        """Each block that has holes, with those of its windows that have holes."""
        blocks = _spans_with_holes(holes, slice(-self.offset, len(holes)), self.block_length)
        return [(block, self._windows(holes, block)) for block in blocks]

    def _windows(self, holes: Bools, block: slice) -> list[slice]:
        cuts = _spans_with_holes(holes, block, self.window_length)
        windows = (slice(max(cut.start, block.start + self.lead), cut.stop) for cut in cuts)
        return [window for window in windows if holes[window].any()]

    def surplus(self, length: int) -> int:
        return -(self.offset + length) % self.block_length if self.whole else 0

    def fewest_steps(self, holes: Bools) -> int:
        holes = np.append(holes, np.ones(self.surplus(len(holes)), bool))
        return sum(len(windows) for _, windows in self.blocks(holes))


class Schedule:
    """A row's ticks. It looks at the canvas as that fills."""

    def __init__(self, layout: Layout, steps: int, holes: Bools) -> None:
        self._windows = _first_ticks(layout, steps, holes)

    def after(self, tick: Tick, canvas: Canvas, has_work: Callable[[Tick], bool]) -> Tick:
        """Within a window, `has_work` must not fall with t."""
        tick = replace(tick, index=tick.index + 1)
        while not canvas.open[tick.window].any():
            tick = next(self._windows)
        return _next_with_work(tick, has_work)


def _first_ticks(layout: Layout, steps: int, holes: Bools) -> Iterator[Tick]:
    blocks = layout.blocks(holes)
    shares = iter(_block_shares(steps, [len(windows) for _, windows in blocks if windows]))
    for block, windows in blocks:
        if layout.lead:
            lead = slice(block.start, block.start + 1)
            yield Tick(lead, lead, holes=1, steps=1, index=0, lead=True)
        block_steps = next(shares) if windows else 0
        for number, window in enumerate(windows):
            own = share(block_steps, len(windows), number)
            yield Tick(block, window, int(holes[window].sum()), own, index=0)


def _next_with_work(tick: Tick, has_work: Callable[[Tick], bool]) -> Tick:
    if has_work(tick):
        return tick
    index = bisect_left(
        range(tick.steps), True, lo=tick.index, key=lambda t: has_work(replace(tick, index=t))
    )
    return replace(tick, index=index)


def _block_shares(steps: int, windows: list[int]) -> list[int]:
    """Even shares, except that a block with more windows than its share borrows from the rest."""
    even = [share(steps, len(windows), index) for index in range(len(windows))]
    shares = [max(pair) for pair in zip(even, windows, strict=True)]
    owed = sum(shares) - steps
    for index in reversed(range(len(shares))):
        lent = min(owed, shares[index] - windows[index])
        shares[index] -= lent
        owed -= lent
    return shares
