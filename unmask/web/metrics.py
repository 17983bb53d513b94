"""What an operator sees: a log line for each request, and metrics. Neither holds any text."""

import logging
import re
import secrets
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import quote

from gradio.context import LocalContext
from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from starlette.requests import Request as HttpRequest

from decoding.steps import Step
from unmask.engine.engine import Engine
from unmask.engine.requests import Request
from unmask.errors import UnmaskError
from unmask.runs.results import Result

Steps = Generator[tuple[int, Step, Result | None], None, None]  # each with its request's number

RECORD: ContextVar["RequestRecord"] = ContextVar("record")
_SECONDS = 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 640
_TOKEN_COUNTERS = {  # by the field of a result
    "prompt_tokens": ("vllm:prompt_tokens", "Tokens of the prompts that were answered."),
    "tokens_cached": ("vllm:prompt_tokens_cached", "Prompt tokens that came from the cache."),
    "tokens": ("vllm:generation_tokens", "Tokens written."),
    "tokens_read": ("unmask:tokens_read", "Tokens that the model read, over all forwards."),
}
_LOGGED = "prompt_tokens", "tokens", "forwards"
_VLLM_REASONS = {"ending": "stop", "time": "length", "cancelled": "abort"}


@dataclass
class RequestRecord:
    """One HTTP request, and what its runs did."""

    id: str = "-"
    route: str = "-"
    status: int = 500
    started: float = field(default_factory=time.monotonic)
    counts: dict[str, int] = field(default_factory=dict)  # of the runs that finished
    finish_reasons: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, request: HttpRequest) -> Self:
        given = re.fullmatch(r"[\w.:-]{1,128}", request.headers.get("x-request-id", ""), re.ASCII)
        route = f"{request.method} {quote(request.scope['path'][:100], errors='replace')}"
        return cls(given[0] if given else f"req_{secrets.token_hex(12)}", route)

    def log(self) -> None:
        """Writes the line. A successful GET, such as a health check, is only for debugging."""
        line = f'id={self.id} route="{self.route}" status={self.status}'
        line += f" seconds={time.monotonic() - self.started:.3f}"
        line += "".join(f" {name}={self.counts[name]}" for name in _LOGGED if self.counts)
        if self.finish_reasons:
            line += f" finish_reason={','.join(self.finish_reasons)}"
        is_routine = self.route.startswith(("GET", "HEAD")) and self.status < 400
        logging.getLogger("unmask").log(logging.DEBUG if is_routine else logging.INFO, line)


class Metrics:
    """A Prometheus collector. It uses vLLM's names where the meaning is the same."""

    def __init__(self, engine: Engine) -> None:
        self._scheduler, self._model = engine.scheduler, engine.checkpoint.name
        self.queued: Callable[[], int] = int  # calls that still wait in Gradio's queue
        self.registry = registry = CollectorRegistry()
        registry.register(self)
        labels = ["model_name"]
        self._tokens = {
            key: Counter(*about, labels, registry=registry).labels(self._model)
            for key, about in _TOKEN_COUNTERS.items()
        }
        self._first_text, self._latency = (
            Histogram(name, about, labels, registry=registry, buckets=_SECONDS).labels(self._model)
            for name, about in (
                ("vllm:time_to_first_token_seconds", "Seconds until the first final text."),
                ("vllm:e2e_request_latency_seconds", "Seconds from arrival to the result."),
            )
        )
        about = "vllm:request_success", "Runs that ended, also by abort or error."
        self._ended = Counter(*about, [*labels, "finished_reason"], registry=registry)
        for reason in ("stop", "length", "abort", "error"):
            self._ended.labels(self._model, reason)  # a rate needs each series from its start

    def collect(self) -> Iterator[Metric]:
        stats, gauge = self._scheduler.stats(), GaugeMetricFamily
        for kind, name, about, value in (
            (gauge, "vllm:num_requests_running", "Runs in a batch.", stats.running),
            (gauge, "vllm:num_requests_waiting", "Runs that wait.", stats.waiting + self.queued()),
            (gauge, "vllm:kv_cache_usage_perc", "Cache in use; 1 is all.", stats.cache_usage),
            (CounterMetricFamily, "unmask:forwards", "Model calls.", stats.forwards),
        ):
            family = kind(name, about, labels=["model_name"])
            family.add_metric([self._model], value)
            yield family

    def observed(self, requests: Sequence[Request], steps: Steps) -> Steps:
        """Passes one call's steps on, and records its runs here and in its request's log line."""
        # A call in Gradio's queue runs after its HTTP request has been answered and logged.
        queued = LocalContext.event_id.get(None) and LocalContext.request.get(None)
        record = RECORD.get(RequestRecord())
        if queued:  # ZeroGPU takes the HTTP request out of it, once it has sent it to a worker
            record = queued.request.scope["record"] if queued.request else RequestRecord()
        silent, unfinished, cause = {*range(len(requests))}, len(requests), "cancelled"
        try:
            with closing(steps):
                for number, step, result in steps:
                    if number in silent and (step.settled or result):
                        silent.remove(number)
                        self._first_text.observe(time.monotonic() - record.started)
                    if result:
                        unfinished -= 1
                        self._count_result(record, requests[number], result)
                    yield number, step, result
        except UnmaskError:
            cause = "error"
            raise
        finally:
            for _ in range(unfinished):
                self._count_end(record, cause)
            if queued:
                record.log()

    def _count_result(self, record: RequestRecord, request: Request, result: Result) -> None:
        self._latency.observe(time.monotonic() - record.started)
        self._count_end(record, result.finish_reason)
        values = vars(result) | {"prompt_tokens": request.prompt_tokens}
        for name, counter in self._tokens.items():
            counter.inc(values[name])
        record.counts = {name: record.counts.get(name, 0) + values[name] for name in _LOGGED}

    def _count_end(self, record: RequestRecord, reason: str) -> None:
        record.finish_reasons.append(reason)
        self._ended.labels(self._model, _VLLM_REASONS.get(reason, reason)).inc()
