"""The one function that runs under `spaces.GPU`. Only plain data goes in and comes out."""

import os
import threading
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing

import gradio as gr
import spaces

from unmask.engine.engine import Engine
from unmask.engine.plain_frames import Plain
from unmask.engine.requests import Request
from unmask.engine.task import Output
from unmask.errors import EngineStopped, UnmaskError
from unmask.web.engine_client import Outputs
from unmask.web.limits import Limits
from unmask.web.packer import Packed, Packer
from unmask.web.reservation import SPARE_SECONDS, booked_seconds, reservation

_forked_at: list[float] = []  # in a worker, until its first call
os.register_at_fork(after_in_child=lambda: _forked_at.append(time.monotonic()))


def _reserved_since() -> float:
    """Gives the start of ZeroGPU's clock: a new worker's fork, before its weights arrive."""
    return _forked_at.pop() if _forked_at else time.monotonic()


class ZeroGpuClient:
    def __init__(self, engine: Engine, limits: Limits, explain: Callable[[Exception], str]) -> None:
        self._engine, self._most_seconds = engine, limits["gpu_seconds"]
        self._workers = threading.Semaphore(limits["gpu_workers"])

        # A closure, not a method: arguments are pickled, while the engine arrives by fork.
        @spaces.GPU(duration=lambda requests, seconds, every, detailed: seconds)
        def work(
            requests: list[Plain], seconds: int, every: bool, detailed: bool
        ) -> Generator[Packed | tuple[int, str] | None, None, None]:
            deadline, number = _reserved_since() + booked_seconds(seconds) - SPARE_SECONDS, 0
            packer = Packer()  # `spaces` keeps whatever the client has not read yet
            try:
                asked = map(Request.from_dict, requests)
                with closing(engine.outputs(asked, None, detailed, deadline)) as outputs:
                    for output in outputs:
                        number = output.number
                        # `spaces` notices a cancel only at a yield.
                        yield packer.pack(output) if every or output.is_last else None
            except EngineStopped:
                raise  # so that `spaces` starts another worker
            except Exception as error:  # raised, it would lose its message and the warm worker
                yield number, explain(error)

        self._work = work

    def outputs(
        self,
        requests: Sequence[Request],
        is_cancelled: Callable[[], bool],
        every: bool,
        detailed: bool,
    ) -> Outputs:
        """Runs one call in one reservation. Closing this releases the GPU."""
        seconds, failure = reservation(self._engine, requests, self._most_seconds), None
        plain, packer = [request.to_dict() for request in requests], Packer()
        try:
            with self._workers, closing(self._work(plain, seconds, every, detailed)) as work:
                while not is_cancelled() and (message := next(work, ())) != ():
                    if isinstance(message, Packed):
                        yield packer.unpack(message)
                    elif message:
                        failure = message  # it is the last, so the worker ends in order
        except gr.Error as error:
            failure = 0, _explain(error, seconds)
        if failure:
            yield Output(failure[0], error=UnmaskError(failure[1]))


def _explain(error: gr.Error, seconds: int) -> str:
    said = str(error.message).strip().rstrip(".")
    if "quota" in error.title:
        return (
            f"ZeroGPU's daily quota does not cover this request, which needs up to {seconds} s of "
            f"GPU time. Fewer steps need less, and signing in to Hugging Face gives more. "
            f"ZeroGPU says: {said}."
        )
    return f"ZeroGPU could not finish this request ({said}); try again."
