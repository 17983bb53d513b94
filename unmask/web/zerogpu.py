"""The one function that runs under `spaces.GPU`. Only plain data goes in and comes out."""

import threading
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing

import gradio as gr
import spaces

from unmask.engine.engine import Engine
from unmask.engine.requests import Request
from unmask.engine.serializing import Plain, plain_frame
from unmask.web.limits import LIMITS
from unmask.web.reservation import START_SECONDS, reservation

Messages = Generator[tuple[int, Plain | str], None, None]  # a request's number; a frame or an error


class Reserver:
    def __init__(self, engine: Engine, explain: Callable[[Exception], str]) -> None:
        self._engine = engine
        self._workers = threading.Semaphore(LIMITS["gpu_workers"])

        # A closure, not a method: arguments are pickled, while the engine arrives by fork.
        @spaces.GPU(duration=lambda requests, seconds: seconds)
        def work(requests: list[Plain], seconds: int) -> Messages:
            deadline, number = time.monotonic() + seconds - START_SECONDS, 0
            try:
                jobs = [engine.job(Request.from_dict(one), deadline) for one in requests]
                batch = engine.batch(*jobs)
                while batch:
                    for job in batch.step():
                        number = jobs.index(job)
                        job.check()
                        assert job.step
                        frame = engine.frame(job.request, job.step, job.result)
                        yield number, plain_frame(engine, job.request, frame)
            except Exception as error:  # raised, it would lose its message and the warm worker
                yield number, explain(error)

        self._work = work

    def messages(self, requests: Sequence[Request], is_cancelled: Callable[[], bool]) -> Messages:
        """In one reservation. Closing this releases the GPU."""
        seconds, failure = reservation(self._engine, requests), None
        try:
            with (
                self._workers,
                closing(self._work([one.to_dict() for one in requests], seconds)) as work,
            ):
                while not is_cancelled() and (message := next(work, None)):
                    if isinstance(message[1], str):
                        failure = message  # it is the last, so the worker ends in order
                    else:
                        yield message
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
