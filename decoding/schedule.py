"""How an answer is cut into blocks and windows, and how the steps are shared among them."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from decoding.canvas import Canvas
from decoding.types import Bools, StepPlan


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

    def blocks(self, holes: Bools, start: int = 0) -> list[tuple[slice, list[slice]]]:
        """Each block from `start` on that has holes, with those of its windows that have holes."""
        span = slice(start or -self.offset, len(holes))
        blocks = _spans_with_holes(holes, span, self.block_length)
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
    """A row's next plan follows from its canvas alone, so a canvas may grow, or be a branch."""

    def __init__(self, layout: Layout, steps: int, revisable: bool = False) -> None:
        """`steps` are for the starting canvas. What is added gets steps at the same rate.

        If it is `revisable`, a token may change until its window is full.
        """
        self._layout, self._steps, self._revisable = layout, steps, revisable
        self._planned = 0  # how many of the canvas's sizes
        self._windows: list[StepPlan] = []  # the first plan of each

    def advance(self, canvas: Canvas, has_work: Callable[[StepPlan], bool]) -> None:
        """Within a window, `has_work` must not fall with t."""
        last = canvas.plan
        if canvas.open[last.window].any():
            plan = StepPlan(
                last.block, last.window, last.holes, last.steps, last.index + 1, last.lead
            )
        else:
            plan = self.window_at(int(canvas.open.argmax()), canvas)
            # A branch may enter a window that is partly written.
            spent = plan.steps * len(canvas.commitments(plan.window)) // plan.holes
            plan = replace(plan, index=spent, opens_block=plan.block != last.block)
        if plan.opens_block:
            canvas.memory = {}
        canvas.plan = _next_with_work(plan, has_work)

    def settled(self, canvas: Canvas) -> int:
        """How many of the answer's first tokens can no longer change."""
        filled = int(np.append(canvas.open, True).argmax())
        if self._revisable and filled < canvas.length and not canvas.stopped:
            return self.window_at(filled, canvas).window.start
        return min(filled, canvas.length)

    def window_at(self, position: int, canvas: Canvas) -> StepPlan:
        for index in range(self._planned, len(canvas.sizes)):
            start, stop = canvas.sizes[index - 1] if index else 0, canvas.sizes[index]
            steps = -(-self._steps * (stop - start) // canvas.sizes[0])
            self._windows += _first_plans(
                self._layout.blocks(~canvas.given[:stop], start), steps, canvas, self._layout.lead
            )
            self._planned += 1
        after = bisect_right(self._windows, position, key=lambda plan: plan.window.start)
        return self._windows[after - 1]


def _first_plans(
    blocks: list[tuple[slice, list[slice]]], steps: int, canvas: Canvas, has_lead: bool
) -> Iterator[StepPlan]:
    holes = ~canvas.given
    shares = iter(_block_shares(steps, [len(windows) for _, windows in blocks if windows]))
    for block, windows in blocks:
        if has_lead:
            lead = slice(block.start, block.start + 1)
            yield StepPlan(lead, lead, holes=1, steps=1, index=0, lead=True)
        block_steps = next(shares) if windows else 0
        for number, window in enumerate(windows):
            own = share(block_steps, len(windows), number)
            yield StepPlan(block, window, int(holes[window].sum()), own, index=0)


def _next_with_work(plan: StepPlan, has_work: Callable[[StepPlan], bool]) -> StepPlan:
    if has_work(plan):
        return plan
    index = bisect_left(
        range(plan.steps), True, lo=plan.index, key=lambda t: has_work(replace(plan, index=t))
    )
    return replace(plan, index=index)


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
