"""Admits what the routes ask for, and runs it: in this process, or in a ZeroGPU reservation."""

import logging
import secrets
import threading
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from gradio.context import LocalContext

from unmask.editing.branches import prepare_branch
from unmask.editing.proofreader import prepare_proofread
from unmask.editing.rewrites import prepare_rewrite
from unmask.engine.engine import Engine
from unmask.engine.plain_frames import Plain, plain_frame
from unmask.engine.requests import Request
from unmask.errors import UnmaskError, explained, first_line
from unmask.models.loading.hardware import on_zerogpu
from unmask.runs import traces
from unmask.settings.presets import Given
from unmask.web.defaults import with_defaults
from unmask.web.engine_client import EngineClient
from unmask.web.limits import (
    Limits,
    admit,
    admit_settings,
    as_settings,
    check_given,
    check_prompt,
    limits_for,
    within,
)
from unmask.web.metrics import Metrics, Steps
from unmask.web.zerogpu import ZeroGpuClient

Frames = Generator[tuple[int, Plain], None, None]  # each with its request's number


class Busy(UnmaskError):
    """The server has no place for another request."""


class Closing(UnmaskError):
    def __init__(self) -> None:
        super().__init__("The server is shutting down, so this request was not finished.")


class RunFailed(UnmaskError):
    def __init__(self, message: str, number: int) -> None:
        super().__init__(message)
        self.number = number


class Worker:
    def __init__(
        self,
        engine: Engine,
        limits: Limits | None = None,
        defaults: Mapping[str, Any] | None = None,
        is_private: bool = False,
    ) -> None:
        """Creates a worker. `limits` change those of `LIMITS`, and requests override `defaults`.

        If it `is_private`, its callers trust each other, and may share cached prompts.
        """
        self.metrics, self._is_private = Metrics(engine), is_private
        self.engine, self.limits = engine, limits_for(engine, limits or {})
        self.defaults = dict(as_settings(defaults))
        if "preset" in self.defaults:
            self.defaults["preset"] = engine.abilities.preset(self.defaults["preset"])
        places = self.limits["concurrent_requests"] + self.limits["queue"]
        self.threads = places + 32  # for handlers, which mostly wait, and calls that need no place
        self._places, self._closing = threading.Semaphore(places), threading.Event()
        self._client = (
            ZeroGpuClient(engine, self.limits, explain)
            if on_zerogpu()
            else EngineClient(engine, self.limits)
        )
        if self.defaults:  # so that they are refused now, and not in every request
            self.admit("Hi", {})

    def settings(self, request: Any, is_infill: bool = False) -> Given:
        """Lays a request's settings over the server's defaults."""
        preset = self.engine.abilities.default_preset
        return with_defaults(self.defaults, as_settings(request), preset, is_infill)

    def admit(self, prompt: Any, settings: Any, infill: Any = None) -> Request:
        settings = self.settings(settings, infill is not None)
        return admit(self.engine, prompt, settings, infill, self.limits)

    def admit_rewrite(
        self, text: Any, start: Any, end: Any, n: Any = 4, settings: Any = None, prompt: Any = None
    ) -> Request:
        """Admits a rewrite, whose result has `versions`."""
        check_prompt(self.limits, [], text, prompt)
        if isinstance(n, int):
            within(self.limits, "n", n, limit="samples")
        prepare = partial(prepare_rewrite, self.engine, text, start, end, n, prompt)
        return admit_settings(self.engine, self.settings(settings, True), self.limits, prepare)

    def admit_proofread(self, text: Any, threshold: Any = None) -> Request:
        """Admits a proofread, whose result has `suggestions`."""
        check_prompt(self.limits, [], text)
        return prepare_proofread(self.engine, text, threshold)

    def admit_branch(
        self, run: Any, step: Any, pins: Any = None, reopen: Any = None, settings: Any = None
    ) -> Request:
        """Admits a branch. Its run's settings are held to the limits, and no default applies."""
        run = traces.checked_run(run)
        check_prompt(self.limits, run["messages"], run["infill"])
        check_given(self.engine, run["settings"] | {"length": 1}, self.limits)  # that comes later
        prepare = partial(prepare_branch, self.engine, run, step, pins, reopen)
        return admit_settings(self.engine, settings, self.limits, prepare)

    def steps(
        self,
        requests: Sequence[Request],
        is_cancelled: Callable[[], bool] = bool,
        every: bool = False,
        detailed: bool = False,
    ) -> Steps:
        """Yields `every` step, or only each request's last. Closing this ends the runs too.

        Steps have predictions if they are `detailed`.
        """
        scope = self._cache_scope()
        requests = [replace(one, cache_scope=one.cache_scope or scope) for one in requests]
        steps = self._steps(requests, is_cancelled, every, detailed)
        return self.metrics.observed(requests, steps)

    def _cache_scope(self) -> str:
        """Keeps strangers apart, since a cached prompt shows in the counts and in the time."""
        if self._is_private:
            return ""
        session = getattr(LocalContext.request.get(None), "session_hash", None)  # an open page's
        return f"session:{session or secrets.token_hex(16)}"

    def _steps(
        self,
        requests: Sequence[Request],
        is_cancelled: Callable[[], bool],
        every: bool,
        detailed: bool,
    ) -> Steps:
        left = len(requests)

        def has_to_end() -> bool:
            return self._closing.is_set() or is_cancelled()

        with (
            place_among(self._places, "The server is full; try again in a moment."),
            closing(self._client.outputs(requests, has_to_end, every, detailed)) as outputs,
        ):
            for output in () if self._closing.is_set() else outputs:
                if output.error:
                    raise RunFailed(explain(output.error), output.number)
                left -= output.is_last
                yield output.number, *output.checked()
        if left and self._closing.is_set():
            raise Closing

    def frames(
        self, requests: Sequence[Request], is_cancelled: Callable[[], bool] = bool
    ) -> Frames:
        """Yields every step with its predictions and its text, as JSON values."""
        engine = self.engine
        with closing(self.steps(requests, is_cancelled, every=True, detailed=True)) as steps:
            for number, step, result in steps:
                request = requests[number]
                yield number, plain_frame(engine, request, engine.frame(request, step, result))

    def result(self, request: Request, is_cancelled: Callable[[], bool] = bool) -> Plain:
        """Returns the result as JSON values, or none of them if it was cancelled."""
        steps = [*self.steps([request], is_cancelled)]
        return next((result.to_dict() for *_, result in steps if result), {})

    @property
    def failure(self) -> Exception | None:
        """The error that has stopped the engine, if any has."""
        return self.engine.scheduler.failure

    def close(self) -> None:
        """Gives an error to whoever waits for steps, now or later."""
        self._closing.set()


@contextmanager
def place_among(places: threading.Semaphore, refusal: str) -> Iterator[None]:
    if not places.acquire(blocking=False):
        raise Busy(refusal)
    try:
        yield
    finally:
        places.release()


def explain(error: Exception) -> str:
    try:
        with explained():
            raise error
    except UnmaskError as known:
        return str(known)
    except Exception:
        logging.getLogger("unmask").exception("A run failed.")
        return f"The run failed with {type(error).__name__}: {first_line(error)}."
