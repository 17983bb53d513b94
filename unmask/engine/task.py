"""A request in progress, the call that it belongs to, and what it gives back after each step."""

import math
import time
import traceback
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from decoding.batch import Member
from decoding.steps import Step
from unmask.engine.costs import Footprint
from unmask.errors import explained
from unmask.runs.results import Result

_NEXT_BLOCK = 1.25  # times as long as the last, since the canvas grows and times vary


class Work(Protocol):
    """What a task does: it decodes one row, or it is a search over several."""

    @property
    def members(self) -> Sequence[Member]:
        """The rows and probes that go into the next model call."""

    def advance(self, outcomes: list[Any]) -> Step:
        """Takes what that call gave each member."""

    def result(self, step: Step, seconds: float, guidance_seconds: float) -> Result: ...


class Output(NamedTuple):
    """What one step gave a task. Its last output has a result or an error, unless it paused."""

    number: int  # of the task in its call
    step: Step | None = None
    result: Result | None = None
    error: Exception | None = None
    is_last: bool = True
    paused: Work | None = None  # as it stands after its call's `most_steps`

    def checked(self) -> tuple[Step, Result | None]:
        """Returns the step and the result, or raises the error."""
        if self.error:
            with explained():
                raise self.error
        assert self.step
        return self.step, self.result

    def finished(self) -> Result:
        """Returns the result of a last output, or raises its error."""
        result = self.result or self.checked()[1]
        assert result
        return result


@dataclass(eq=False)
class Call:
    """The tasks of one caller, their limits, and the way in which their outputs reach it."""

    # With this, the call runs in the background. Without, its caller steps and reads `outputs`.
    deliver: Callable[[Output], None] | None = None
    is_cancelled: Callable[[], bool] = bool  # asked before each forward
    deadline: float = math.inf  # on the clock of `time.monotonic`
    time_limit: float = math.inf  # for each task, from its admission
    batch_tokens: float = math.inf  # that may be running before its tasks have to wait
    most_steps: float = math.inf  # after which each task pauses
    is_away: bool = False  # its caller is busy with an output, and may never come back
    outputs: deque[Output] = field(default_factory=deque)
    is_closed: bool = False
    works: dict[int, Work] = field(default_factory=dict)  # of the tasks that have not ended

    def report(self, output: Output) -> None:
        (self.deliver or self.outputs.append)(output)

    def close(self) -> None:
        """Ends its tasks, and frees their keys and values. Any thread may call this."""
        self.is_closed = True
        self.works.clear()


class Task:
    def __init__(self, call: Call, number: int, work: Work, footprint: Footprint) -> None:
        self.call, self.number, self.footprint = call, number, footprint
        self.tokens = footprint.tokens()  # that a forward may read for it now
        self.deadline = call.deadline
        self._steps, self._seconds, self._guidance_seconds, self._block_began = 0, 0.0, 0.0, 0.0
        call.works[number] = work

    @property
    def work(self) -> Work | None:
        """None once the task has ended."""
        return None if self.call.is_closed else self.call.works.get(self.number)

    @property
    def is_paused(self) -> bool:
        """A stream that nobody reads runs at most one step ahead."""
        return self.call.is_away and bool(self.call.outputs)

    def start(self) -> None:
        self.deadline = min(self.deadline, time.monotonic() + self.call.time_limit)

    def advance(self, outcomes: Mapping[Member, Any], seconds: float) -> None:
        """Takes its members' outcomes of a step that lasted so long, and reports to its call."""
        work = self.work
        self._seconds += seconds
        if not work or not all(member in outcomes for member in work.members):
            return  # it was cancelled, or its prompt is still being read
        own = [outcomes[member] for member in work.members]
        if error := next((one for one in own if isinstance(one, Exception)), None):
            self.fail(error)
            return
        try:
            output = self._output(work, work.advance(own), seconds)
        except Exception as error:  # it ends this task, and no other
            self.fail(error)
        else:
            self._report(output)

    def fail(self, error: Exception) -> None:
        if self.work:
            self._report(Output(self.number, error=_without_frames(error)))

    def _output(self, work: Work, step: Step, seconds: float) -> Output:
        # A first forward loads kernels and reads the whole prompt, so it foretells nothing.
        now, needed = time.monotonic(), seconds if self._steps else 0.0
        self._block_began = self._block_began or now
        if step.block_done:  # stop here, and not in the middle of the next block
            needed, self._block_began = max(needed, _NEXT_BLOCK * (now - self._block_began)), now
        self.tokens = self.footprint.tokens(len(step.token_ids))
        self._steps += 1
        self._guidance_seconds += step.guidance_seconds
        if step.done or now + needed > self.deadline:
            result = work.result(step, self._seconds, self._guidance_seconds)
            return Output(self.number, step, result)
        if self._steps >= self.call.most_steps:
            return Output(self.number, step, paused=work)
        return Output(self.number, step, is_last=False)

    def _report(self, output: Output) -> None:
        if output.is_last:
            self.call.works.pop(self.number, None)
        self.call.report(output)


def _without_frames(error: Exception) -> Exception:
    """Turns the traceback into text, since its frames would keep the rows and caches alive."""
    cause: BaseException | None = error
    while cause and cause.__traceback__:
        cause.add_note(
            "".join(["Raised at:\n", *traceback.format_tb(cause.__traceback__)]).rstrip()
        )
        cause.__context__ = None  # which may be the caller's own
        cause = cause.with_traceback(None).__cause__
    return error
