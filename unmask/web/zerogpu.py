"""The one function that runs under `spaces.GPU`. Only plain data goes in and comes out."""

import os
import threading
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing

import gradio as gr
import spaces

from unmask.engine.engine import Engine
from unmask.engine.requests import Request
from unmask.engine.serializing import Plain, plain_frame
from unmask.web.engine_client import Messages
from unmask.web.limits import Limits
from unmask.web.packing import Packer
from unmask.web.reservation import reservation

_SPARE_SECONDS = 1  # for the last frame to leave the worker
_forked_at: list[float] = []  # in a worker, until its first call
os.register_at_fork(after_in_child=lambda: _forked_at.append(time.monotonic()))


def _reserved_since() -> float:
    """ZeroGPU's clock starts at a new worker's fork, so it runs while the weights arrive."""
    return _forked_at.pop() if _forked_at else time.monotonic()


class Reserver:
    def __init__(self, engine: Engine, limits: Limits, explain: Callable[[Exception], str]) -> None:
        self._engine, self._most_seconds = engine, limits["gpu_seconds"]
        self._workers = threading.Semaphore(limits["gpu_workers"])

        # A closure, not a method: arguments are pickled, while the engine arrives by fork.
        @spaces.GPU(duration=lambda requests, seconds, every, watched: seconds)
        def work(
            requests: list[Plain], seconds: int, every: bool, watched: bool
        ) -> Generator[tuple[int, bytes | str], None, None]:
            deadline, number = _reserved_since() + seconds - _SPARE_SECONDS, 0
            packer = Packer()  # `spaces` keeps whatever the client has not read yet
            try:
                jobs = [engine.job(Request.from_dict(one), deadline, watched) for one in requests]
                batch = engine.batch(*jobs)
                while batch:
                    for job in batch.step():
                        number = jobs.index(job)
                        job.check()
                        assert job.step
                        if not (every or job.result):
                            yield number, b""  # `spaces` notices a cancel only at a yield
                            continue
                        frame = engine.frame(job.request, job.step, job.result)
                        yield number, packer.pack(number, plain_frame(engine, job.request, frame))
            except Exception as error:  # raised, it would lose its message and the warm worker
                yield number, explain(error)

        self._work = work

    def messages(
        self,
        requests: Sequence[Request],
        is_cancelled: Callable[[], bool],
        every: bool,
        watched: bool,
    ) -> Messages:
        """In one reservation. Closing this releases the GPU."""
        seconds, failure = reservation(self._engine, requests, self._most_seconds), None
        plain, packer = [request.to_dict() for request in requests], Packer()
        try:
            with self._workers, closing(self._work(plain, seconds, every, watched)) as work:
                while not is_cancelled() and (message := next(work, None)):
                    number, content = message
                    if isinstance(content, str):
                        failure = message  # it is the last, so the worker ends in order
                    elif content:
                        yield number, packer.unpack(number, content)
        except gr.Error as error:
            failure = 0, _explain(error, seconds)
        if failure:
            yield failure


def _explain(error: gr.Error, seconds: int) -> str:
    said = str(error.message).strip().rstrip(".")
    if "quota" in error.title:
        return (
            f"ZeroGPU's daily quota does not cover this request, which needs up to {seconds} s of "
            f"GPU time. Fewer steps need less, and signing in to Hugging Face gives more. "
            f"ZeroGPU says: {said}."
        )
    return f"ZeroGPU could not finish this request ({said}); try again."
