"""Works around faults of Gradio's that callers of the API would meet."""

import asyncio
import os
import time
from collections.abc import Callable
from typing import Any

import anyio.from_thread
import gradio.utils
from fastapi import Request
from fastapi.responses import JSONResponse
from gradio.context import LocalContext

from unmask.web.gate import GONE

_gradios_diff = gradio.utils.diff


def mend_stream_diffs() -> None:
    """Gradio streams differences, and names the wrong items when a list inside a list shrinks."""

    def diff(old: Any, new: Any) -> Any:
        edits = _gradios_diff(old, new)
        deleted = (path for action, path, _ in edits if action == "delete")
        nested = any(sum(isinstance(part, int) for part in path) > 1 for path in deleted)
        return [["replace", [], new]] if nested else edits

    gradio.utils.diff = diff


def skip_request_statistics() -> None:
    """After each request Gradio summarises all earlier ones with pandas, on any of its threads.
    Arrow keeps memory for each thread, which comes to hundreds of megabytes.
    """
    os.environ.setdefault("GRADIO_ANALYTICS_CACHE_FREQUENCY", str(2**62))
    os.environ.setdefault("GRADIO_ANALYTICS_MAX_EVENTS", "500")


def has_left() -> Callable[[], bool]:
    """Gives a test for whether the caller has cancelled or gone. Call it in a handler's thread.

    Gradio tells a handler only at its next yield. It marks a cancelled event only after the
    event's task has ended, which from anyio 4.17 waits for the handler. So the task is asked too.
    """
    blocks, event_id = LocalContext.blocks.get(None), LocalContext.event_id.get(None)
    if not (blocks and event_id):  # a call that skipped the queue
        return GONE.get().is_set
    events = blocks._queue.event_ids_to_events
    running = anyio.from_thread.run_sync(asyncio.all_tasks)
    tasks = [task for task in running if task.get_name().endswith(event_id)]

    def is_over() -> bool:
        is_alive = getattr(events.get(event_id), "alive", False)
        return not is_alive or any(task.cancelling() for task in tasks)

    return is_over


def drain_queue(blocks: gradio.Blocks) -> None:
    """When Gradio closes, it drops the calls in its queue and the messages that it has not sent."""
    queue = blocks._queue
    _wait_while(lambda: bool(len(queue) or queue.get_active_worker_count()), seconds=20)
    unsent = queue.pending_messages_per_session  # some may be for clients that have left
    _wait_while(lambda: not all(one.empty() for one in [*unsent.values()]), seconds=2)


def _wait_while(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while condition() and time.monotonic() < deadline:
        time.sleep(0.05)


def refuse_wrong_keys(request: Request, error: TypeError) -> JSONResponse:
    """Gradio lets a missing or unknown key of a plain HTTP call end as a bare status 500."""
    if "/call/v2/" not in request.url.path:
        raise error
    return JSONResponse({"detail": str(error)}, status_code=422)
