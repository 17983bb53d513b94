"""The one scheduler. Tasks from every caller join and leave a running batch between forwards.

A batch moves at the pace of its slowest row, so costly tasks have lanes of their own. The lanes
take turns at the model. Whoever waits for an output steps its lane, and so serves the others there.
"""

import atexit
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor

from decoding.batch import is_fatal, step_together
from decoding.denoiser import Pass, without_cudnn_attention
from unmask.engine.model import Model
from unmask.engine.task import Task
from unmask.errors import EngineStopped, UnmaskError, first_line
from unmask.models.loading.hardware import free_bytes, on_zerogpu

_IS_IN_A_STEP = ContextVar("is_in_a_step", default=False)
_LONG_TOKENS = 1000  # in one forward, for all of a call's tasks
_WIDE_CELLS = 600_000  # in one lattice
_COSTLY_SHARE = 0.75  # of the memory, so that some is always left for quick tasks
_IDLE_SECONDS = 60  # then a lane's background thread ends, and lets go of the model


class Stats(NamedTuple):
    running: int
    waiting: int
    forwards: int  # since the model was loaded
    cache_usage: float  # 1 is all of it
    tokens_read: int  # in those forwards


@dataclass(eq=False)
class Lane:
    token_share: float  # of a call's `batch_tokens`
    waiting: deque[Task] = field(default_factory=deque)
    running: list[Task] = field(default_factory=list)
    is_stepping: bool = False
    thread: threading.Thread | None = None  # that steps it in the background

    @property
    def tasks(self) -> list[Task]:
        return [task for task in (*self.running, *self.waiting) if task.work]

    def has_background_tasks(self) -> bool:
        return any(task.call.deliver for task in self.tasks)

    def is_idle(self) -> bool:
        return all(task.call.is_away for task in self.tasks)


class Scheduler:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.memory = math.inf if on_zerogpu() else free_bytes(model.placement.device) / 2
        self.failure: EngineStopped | None = None
        self._lanes = self._quick, self._long, self._wide = Lane(0.5), Lane(0.25), Lane(0.25)
        self._changed = threading.Condition()  # guards the lanes
        self.model_lock = threading.Lock()
        self._forwards, self._tokens_read, self._is_exiting = 0, 0, False

    def add(self, tasks: Sequence[Task], lane: Lane | None = None) -> Lane:
        """Queues the tasks of one call, by default in the lane that suits them, and returns it."""
        lane = lane or self._lane_for(tasks)
        with self._changed:
            self._check()
            lane.waiting += tasks
        return lane

    def step_until(self, lane: Lane, is_done: Callable[[], bool]) -> None:
        """Steps the lane on this thread, or waits while another thread does."""
        while True:
            with self._changed:
                self._changed.wait_for(lambda: is_done() or not lane.is_stepping)
                if is_done():
                    return
                tasks, started = self._schedule(lane), time.monotonic()
                lane.is_stepping = True
            try:
                copy_context().run(self._step, tasks)
            finally:
                with self._changed:
                    lane.is_stepping = False
                    self._changed.notify_all()
            if lane in (self._long, self._wide):  # quick tasks get as long as that step took
                with self._changed:
                    self._changed.wait_for(self._quick.is_idle, time.monotonic() - started)

    def step_in_background(self, lane: Lane) -> None:
        """Has a thread step the lane, for callers that do not wait."""
        with self._changed:
            self._changed.notify_all()
            if not (lane.thread and lane.thread.is_alive()):  # none survives a fork
                lane.thread = threading.Thread(target=self._serve, args=[lane], daemon=True)
                lane.thread.start()

    def forward(self, passes: Sequence[Pass]) -> Tensor:
        """Calls the model, for one thread at a time."""
        with self.model_lock, without_cudnn_attention():
            self._check()
            self._forwards += 1
            self._tokens_read += sum(len(one.ids) for one in passes)
            try:
                return self.model.denoiser(passes)
            except RuntimeError as error:
                self._note(error)
                self._check()
                raise

    def stats(self) -> Stats:
        cache = self.model.kv_cache
        with self._changed:
            running = sum(bool(task.work) for lane in self._lanes for task in lane.running)
            waiting = sum(bool(task.work) for lane in self._lanes for task in lane.waiting)
        usage = cache.used / cache.capacity if cache and not self.failure else 0
        return Stats(running, waiting, self._forwards, usage, self._tokens_read)

    def _note(self, error: Exception) -> None:
        if is_fatal(error) and not self.failure:
            self.failure = EngineStopped(
                f"The device failed ({first_line(error)}), so nothing more can run in this "
                "process; start it again."
            )
            self.failure.__cause__ = error

    def _check(self) -> None:
        if self.failure:
            raise EngineStopped(*self.failure.args) from self.failure.__cause__

    def _lane_for(self, tasks: Sequence[Task]) -> Lane:
        if _IS_IN_A_STEP.get():
            return Lane(1.0)  # a user's rule is calling us from inside a step
        if any(task.footprint.lattice_cells > _WIDE_CELLS for task in tasks):
            return self._wide
        return self._long if sum(task.tokens for task in tasks) > _LONG_TOKENS else self._quick

    def _schedule(self, lane: Lane) -> list[Task]:
        """Drops the tasks that have ended, and admits others in their order of arrival."""
        for call in {task.call for task in lane.tasks}:
            if call.is_cancelled():
                call.close()
        lane.running = [task for task in lane.running if task.work]
        lane.waiting = deque(task for task in lane.waiting if task.work)
        batch = [task for task in lane.running if not task.is_paused]
        for task in [task for task in lane.waiting if not task.is_paused]:
            if batch and not self.failure and not self._fits(lane, [*batch, task]):
                break
            task.start()
            lane.waiting.remove(task)
            lane.running.append(task)
            batch.append(task)
        return batch

    def _fits(self, lane: Lane, batch: Sequence[Task]) -> bool:
        others = [task for one in self._lanes if one is not lane for task in one.running]
        footprints = [task.footprint for task in (*batch, *others) if task.work]
        share, cache = 1.0 if lane is self._quick else _COSTLY_SHARE, self.model.kv_cache
        return (
            sum(task.tokens for task in batch) <= lane.token_share * batch[-1].call.batch_tokens
            and sum(one.memory for one in footprints) <= share * self.memory
            and (not cache or sum(one.cache_tokens for one in footprints) <= share * cache.capacity)
        )

    def _step(self, tasks: Sequence[Task]) -> None:
        works, started = [task.work for task in tasks], time.monotonic()
        _IS_IN_A_STEP.set(True)
        try:
            self._check()
            members = [member for work in works if work for member in work.members]
            outcomes = step_together(members, self.forward)
            seconds = time.monotonic() - started
            for task in tasks:
                task.advance(outcomes, seconds)
        except Exception as error:  # of the device, or of ours; no row is to blame
            self._note(error)
            for task in tasks:
                task.fail(self.failure or error)
        except BaseException:  # Ctrl-C, which may have left the rows between two states
            for task in tasks:
                task.fail(UnmaskError("The run was interrupted in the middle of a step."))
            raise

    def _serve(self, lane: Lane) -> None:
        def stop() -> None:
            """Waits for the step under way, as torch aborts if the process ends during one."""
            with self._changed:
                self._is_exiting = True
                self._changed.wait_for(lambda: not lane.is_stepping, 60)

        atexit.register(stop)
        while not self._is_exiting:
            with suppress(SystemExit, KeyboardInterrupt):  # of a user's rule, whose step has failed
                self.step_until(lane, lambda: self._is_exiting or not lane.has_background_tasks())
            with self._changed:
                if not self._changed.wait_for(lane.has_background_tasks, _IDLE_SECONDS):
                    lane.thread = None
                    break
        atexit.unregister(stop)
