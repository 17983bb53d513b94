"""The one function that runs under `spaces.GPU`. Only plain data goes in and comes out."""

import atexit
import logging
import math
import threading
import time
from collections.abc import Generator, Sequence
from contextlib import closing

import gradio as gr
import spaces

from unmask.engine.engine import Engine
from unmask.engine.plain import Plain, plain_frames
from unmask.engine.requests import Request
from unmask.errors import UnmaskError, first_line
from unmask.models.hardware import on_zerogpu
from unmask.web.reservation import START_SECONDS, reservation

Frames = Generator[tuple[int, Plain], None, None]  # each with its request's number


class Worker:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        turn = threading.Lock()  # on one shared device, visitors take turns forward by forward
        atexit.register(turn.acquire)  # torch aborts the process if it ends during a forward

        # A closure, not a method: arguments are pickled, while the engine arrives by fork.
        @spaces.GPU(duration=lambda jobs, seconds: seconds)
        def work(jobs: list[Plain], seconds: int) -> Generator[Plain, None, None]:
            deadline = time.monotonic() + seconds - START_SECONDS if on_zerogpu() else math.inf
            runs = {
                i: plain_frames(engine, Request.from_dict(j), deadline) for i, j in enumerate(jobs)
            }
            try:
                while runs:
                    for number in [*runs]:
                        with turn:
                            frame = next(runs[number])
                        if frame["result"]:
                            del runs[number]
                        yield {"number": number, "frame": frame}
            # A raised error would lose its message at the fork, and the warm worker too.
            except UnmaskError as error:
                yield {"error": str(error)}
            except Exception as error:
                logging.getLogger("unmask").exception("A run failed.")
                yield {"error": f"The run failed with {type(error).__name__}: {first_line(error)}."}

        self._work = work

    def frames(self, requests: Sequence[Request]) -> Frames:
        """The requests advance in turn, in one reservation. Closing this releases the GPU."""
        seconds = reservation(self.engine, requests)
        failure = None
        try:
            with closing(self._work([request.to_dict() for request in requests], seconds)) as work:
                for message in work:
                    if "error" in message:
                        failure = message["error"]
                    else:
                        yield message["number"], message["frame"]
        except gr.Error as error:
            failure = _explain(error, seconds)
        if failure:
            raise UnmaskError(failure)


def _explain(error: gr.Error, seconds: int) -> str:
    said = str(error.message).strip().rstrip(".")
    if "quota" in error.title:
        return (
            f"ZeroGPU's daily quota does not cover this request, which needs up to {seconds} s of "
            f"GPU time. Fewer steps need less, and signing in to Hugging Face gives more. "
            f"ZeroGPU says: {said}."
        )
    return f"ZeroGPU could not finish this request ({said}); try again."
