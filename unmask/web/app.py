"""Puts the page and the API together, and launches them."""

import logging
import os
import signal
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import gradio as gr
from starlette.middleware import Middleware

from unmask.editing.entailment import entailment_model
from unmask.engine.engine import Engine
from unmask.engine.kernels import compile_kernels
from unmask.errors import UnmaskError
from unmask.models.loading.hardware import on_zerogpu
from unmask.web.api import endpoints, gradio_faults, original_endpoint
from unmask.web.gate import Gate
from unmask.web.limits import Limits
from unmask.web.openai.routes import OpenAi
from unmask.web.page.layout import MODULES, STYLES, add_page
from unmask.web.worker import Worker

log = logging.getLogger("unmask")


class Server(gr.Blocks):
    """Tells its running clients when it stops."""

    worker: Worker

    def close(self, verbose: bool = True) -> None:
        self.worker.close()
        gradio_faults.drain_queue(self)
        super().close(verbose)

    def block_thread(self) -> None:
        """Until Ctrl-C or SIGTERM."""
        is_main = threading.current_thread() is threading.main_thread()
        before = signal.signal(signal.SIGTERM, signal.default_int_handler) if is_main else None
        try:
            while self.is_running:
                time.sleep(0.1)
        except KeyboardInterrupt:
            log.info("Shutting down.")
            self.close(verbose=False)
        finally:
            if before is not None:
                signal.signal(signal.SIGTERM, before)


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


def launch(
    engine: Engine,
    host: str | None = None,
    port: int | None = None,
    *,
    share: bool = False,
    auth: tuple[str, str] | None = None,
    api_key: str | None = None,
    time_limit: float | None = None,
    batch_tokens: int | None = None,
    limits: Limits | None = None,
    defaults: Mapping[str, Any] | None = None,
) -> gr.Blocks:
    """Returns once the server listens. A Space sets the host and the port in the environment."""
    compile_kernels(constraints=on_zerogpu())  # now: a fork during compilation hangs the child
    if on_zerogpu():
        _ = engine.fitter.spellings  # once, and not in each worker's reserved time
        with suppress(UnmaskError):  # each rewrite then says what is missing
            entailment_model(engine.model.placement.device)
    worker = Worker(engine, time_limit, batch_tokens, limits, defaults)
    app = _blocks(worker)
    fonts = [gr.themes.Font(name) for name in ("system-ui", "sans-serif")]  # none is fetched
    try:
        _, address, public_address = app.launch(
            server_name=host,
            server_port=port,
            share=share,
            auth=auth,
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
                "routes": [*OpenAi(worker, api_key, auth).routes(), *MODULES],
                "middleware": [Middleware(Gate, limits=worker.limits)],
                "exception_handlers": {TypeError: gradio_faults.refuse_wrong_keys},
            },
            prevent_thread_lock=True,
        )
    except OSError as error:
        where = host or os.environ.get("GRADIO_SERVER_NAME", "127.0.0.1")
        raise UnmaskError(
            f"Cannot listen on {where}, port {port or 'default'}: the port is taken or the host is "
            "not this machine; choose another with --port or --host."
        ) from error
    if api_key and not auth:
        log.warning("The API key guards /v1 alone; the page and Gradio's routes need --auth.")
    log.info("Serving on %s", " and ".join(filter(None, [address, public_address])))
    return app
