"""Puts the page and the API together, and launches them."""

import fnmatch
import logging
import os
import signal
import threading
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import gradio as gr
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from unmask.editing.entailment import entailment_model
from unmask.engine.engine import Engine
from unmask.engine.kernels import compile_kernels
from unmask.errors import UnmaskError
from unmask.models.loading.hardware import on_zerogpu
from unmask.web.access import Access, is_loopback
from unmask.web.api import endpoints, gradio_faults, original_endpoint
from unmask.web.gate import Gate
from unmask.web.limits import Limits
from unmask.web.openai.routes import OpenAi
from unmask.web.page.layout import MODULES, STYLES, add_page
from unmask.web.worker import Worker

log = logging.getLogger("unmask")


class Server(gr.Blocks):
    """A Gradio app that tells its running clients when it stops."""

    worker: Worker

    def close(self, verbose: bool = True) -> None:
        self.worker.close()
        gradio_faults.drain_queue(self)
        super().close(verbose)

    def block_thread(self) -> None:
        """Waits for Ctrl-C or SIGTERM. Raises if the device fails, so that the process ends."""
        is_main = threading.current_thread() is threading.main_thread()
        before = signal.signal(signal.SIGTERM, signal.default_int_handler) if is_main else None
        try:
            while self.is_running and not self.worker.failure:
                time.sleep(0.1)
        except KeyboardInterrupt:
            log.info("Shutting down.")
            self.close(verbose=False)
        finally:
            if before is not None:
                signal.signal(signal.SIGTERM, before)
        if failure := self.worker.failure:
            self.close(verbose=False)
            raise failure


def _blocks(worker: Worker) -> gr.Blocks:
    gradio_faults.mend_stream_diffs()
    gradio_faults.skip_request_statistics()
    with Server(title="unmask", analytics_enabled=False, delete_cache=(600, 600)) as app:
        app.worker = worker
        add_page(worker)
        endpoints.add_endpoints(worker)
        original_endpoint.add_endpoint(worker)
    # ZeroGPU's own default lets one request wait.
    return app.queue(
        max_size=worker.limits["queue"],
        default_concurrency_limit=worker.limits["concurrent_requests"],
    )


def _operator_routes(worker: Worker) -> list[Route]:
    async def health(request: Request) -> Response:
        is_up = not worker.failure
        return JSONResponse({"status": "ok" if is_up else "failed"}, 200 if is_up else 503)

    def metrics(request: Request) -> Response:
        return Response(generate_latest(worker.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return [Route("/health", health), Route("/metrics", metrics)]


@asynccontextmanager
async def _with_cors(origins: Sequence[str], app: Starlette) -> AsyncIterator[None]:
    """Answers the named origins' preflight requests. Gradio would refuse them further inside."""
    if origins and app.middleware_stack:
        app.middleware_stack = CORSMiddleware(
            app.middleware_stack,
            allow_origin_regex="|".join(map(fnmatch.translate, origins)),
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["x-request-id"],
        )
    yield


def launch(
    engine: Engine,
    host: str | None = None,
    port: int | None = None,
    *,
    share: bool = False,
    auth: tuple[str, str] | None = None,
    api_key: str | None = None,
    allow_hosts: Sequence[str] = (),
    allow_origins: Sequence[str] = (),
    limits: Limits | None = None,
    defaults: Mapping[str, Any] | None = None,
) -> gr.Blocks:
    """Starts the server, and returns once it listens. A Space names its address in variables."""
    host = host or os.environ.get("GRADIO_SERVER_NAME", "127.0.0.1")
    access = Access(api_key, auth, allow_hosts, allow_origins, share or not is_loopback(host))
    compile_kernels(constraints=on_zerogpu())  # now: a fork during compilation hangs the child
    if on_zerogpu():
        _ = engine.fitter.spellings  # once, and not in each worker's reserved time
        with suppress(UnmaskError):  # each rewrite then says what is missing
            entailment_model(engine.model.placement.device)
    has_visitors = access.is_public or allow_hosts or allow_origins or on_zerogpu()
    worker = Worker(engine, limits, defaults, is_private=bool(api_key or auth) or not has_visitors)
    app = _blocks(worker)
    worker.metrics.queued = app._queue.__len__
    asks_for_key = bool(api_key and not auth)
    fonts = [gr.themes.Font(name) for name in ("system-ui", "sans-serif")]  # none is fetched
    try:
        _, address, public_address = app.launch(
            server_name=host,
            server_port=port,
            share=share,
            auth=access.is_the_key if asks_for_key else auth,
            auth_message="Enter any name, and the API key as password." if asks_for_key else None,
            theme=gr.themes.Base(
                primary_hue="blue",
                neutral_hue="slate",
                font=fonts,
                font_mono=[gr.themes.Font("monospace")],
            ),
            css_paths=STYLES,
            footer_links=["api"],
            ssr_mode=False,
            run_history=False,
            state_session_capacity=128,  # Gradio keeps a copy of the page for each
            max_threads=worker.threads,
            quiet=True,
            app_kwargs={
                "routes": [*OpenAi(worker).routes(), *_operator_routes(worker), *MODULES],
                "middleware": [Middleware(Gate, access, worker.limits)],
                "lifespan": partial(_with_cors, access.origins),
                "exception_handlers": {TypeError: gradio_faults.refuse_wrong_keys},
            },
            prevent_thread_lock=True,
        )
    except OSError as error:
        raise UnmaskError(
            f"Cannot listen on {host}, port {port or 'default'}: the port is taken or the host is "
            "not this machine; choose another with --port or --host."
        ) from error
    log.info("Serving on %s", " and ".join(filter(None, [address, public_address])))
    return app
