"""Puts the page and the API together, and launches them."""

import logging
import os
from typing import Any

import gradio as gr

from unmask.engine.engine import Engine
from unmask.engine.loading import compile_kernels
from unmask.errors import UnmaskError
from unmask.web.api import endpoints, gradio_faults, original_endpoint
from unmask.web.limits import LIMITS
from unmask.web.page.layout import ASSETS, Page
from unmask.web.worker import Worker


def build_app(engine: Engine) -> gr.Blocks:
    gradio_faults.mend_stream_diffs()
    worker = Worker(engine)
    with gr.Blocks(title="unmask", analytics_enabled=False, delete_cache=(600, 600)) as app:
        Page(worker, app)
        endpoints.add_endpoints(worker)
        original_endpoint.add_endpoint(worker)
    # ZeroGPU's own default lets one request wait.
    return app.queue(
        max_size=LIMITS["queue"], default_concurrency_limit=LIMITS["concurrent_requests"]
    )


def launch(
    engine: Engine, host: str | None = None, port: int | None = None, **options: Any
) -> gr.Blocks:
    """Returns once the server listens. A Space sets the host and the port in the environment."""
    compile_kernels()  # now: a fork during compilation hangs the child
    app = build_app(engine)
    fonts: dict[str, Any] = {  # none that has to be fetched
        "font": [gr.themes.Font(name) for name in ("system-ui", "sans-serif")],
        "font_mono": [gr.themes.Font(name) for name in ("ui-monospace", "monospace")],
    }
    try:
        _, address, public_address = app.launch(
            server_name=host,
            server_port=port,
            theme=gr.themes.Base(primary_hue="blue", neutral_hue="slate", **fonts),
            css_paths=[ASSETS / "page.css", ASSETS / "viewer.css"],
            max_file_size=f"{LIMITS['trace_megabytes']}mb",
            footer_links=["api", "settings"],
            ssr_mode=False,
            run_history=False,
            state_session_capacity=128,  # Gradio keeps a copy of the page for each
            quiet=True,
            app_kwargs={"exception_handlers": {TypeError: gradio_faults.refuse_wrong_keys}},
            prevent_thread_lock=True,
            **options,
        )
    except OSError as error:
        where = host or os.environ.get("GRADIO_SERVER_NAME", "127.0.0.1")
        raise UnmaskError(
            f"Cannot listen on {where}, port {port or 'default'}: the port is taken or the host is "
            "not this machine; choose another with --port or --host."
        ) from error
    logging.getLogger("unmask").info(
        "Serving on %s", " and ".join(filter(None, [address, public_address]))
    )
    return app
