"""`unmask serve`."""

import os
import socket
from typing import Any

import click

from unmask.cli.options import (
    FILE,
    ModelArguments,
    model_options,
    plugin_option,
)
from unmask.errors import UnmaskError
from unmask.settings.saved import read_settings


@click.command()
@model_options
@plugin_option
@click.option(
    "--host",
    envvar="GRADIO_SERVER_NAME",
    default="127.0.0.1",
    show_default=True,
    help="0.0.0.0 lets other machines in.",
)
@click.option(
    "--port",
    envvar="GRADIO_SERVER_PORT",
    type=click.IntRange(1, 65535),
    help="By default the first free one from 7860.",
)
@click.option("--share", is_flag=True, help="Also get a public link from Gradio.")
@click.option(
    "--auth",
    metavar="USER:PASSWORD",
    envvar="UNMASK_AUTH",
    show_envvar=True,
    help="Ask visitors to log in.",
)
@click.option(
    "--api-key",
    envvar="UNMASK_API_KEY",
    show_envvar=True,
    help="The key that every client must send. The page asks for it.",
)
@click.option(
    "--allow-host",
    "allow_hosts",
    metavar="NAME",
    multiple=True,
    envvar="UNMASK_ALLOW_HOSTS",
    show_envvar=True,
    help="Also answer to this host name on loopback, as behind a proxy. May be repeated.",
)
@click.option(
    "--allow-origin",
    "allow_origins",
    metavar="ORIGIN",
    multiple=True,
    envvar="UNMASK_ALLOW_ORIGINS",
    show_envvar=True,
    help="Let these pages call the server, such as 'vscode-webview://*'. May be repeated.",
)
@click.option(
    "--time-limit",
    type=click.FloatRange(0, 1e9, min_open=True),
    help="Seconds after which a run ends with a partial answer. By default 600.",
)
@click.option(
    "--batch-tokens",
    type=click.IntRange(1),
    help="The most tokens that all running requests may hold together. By default, what fits.",
)
@click.option(
    "--limit",
    "limits",
    metavar="NAME=NUMBER",
    multiple=True,
    envvar="UNMASK_LIMITS",
    show_envvar=True,
    help="Change a limit, such as length=4096 or prompt_tokens=2000. May be repeated.",
)
@click.option(
    "--settings",
    "settings_file",
    type=FILE,
    envvar="UNMASK_SETTINGS",
    show_envvar=True,
    help="A JSON or TOML file of default settings. A request's own settings win over it.",
)
def serve(
    host: str, port: int | None, share: bool, auth: str | None, model: ModelArguments, **flags: Any
) -> None:
    """Serve the page and the API."""
    user, _, password = (auth or "").partition(":")
    if auth is not None and not (user and password):
        raise click.UsageError("--auth must be USER:PASSWORD.")
    options = {name: flags.pop(name) for name in ("api_key", "allow_hosts", "allow_origins")}
    if options["api_key"] == "":
        raise click.UsageError("--api-key is empty, which would leave the routes open.")
    short = {"run_seconds": flags.pop("time_limit"), "batch_tokens": flags.pop("batch_tokens")}
    options["limits"] = dict(map(_limit, flags.pop("limits")))
    options["limits"] |= {name: value for name, value in short.items() if value}
    options["defaults"] = read_settings(path) if (path := flags.pop("settings_file")) else {}
    _check_address(host, port)
    os.environ.setdefault("GRADIO_ANALYTICS_ENABLED", "False")
    os.environ.setdefault("NUMBA_DISABLE_CUDA", "1")
    from unmask.web.access import check_names
    from unmask.web.app import launch  # before the model: `spaces` must come before CUDA
    from unmask.web.limits import check_changes

    check_names(options["allow_hosts"], options["allow_origins"])
    check_changes(options["limits"])
    engine = model.engine()
    app = launch(
        engine, host, port, share=share, auth=(user, password) if auth else None, **options
    )
    app.block_thread()


def _limit(typed: str) -> tuple[str, int]:
    name, _, number = typed.partition("=")
    try:
        return name, int(number)
    except ValueError:
        raise click.UsageError(f"--limit must be NAME=NUMBER, not {typed!r:.60}.") from None


def _check_address(host: str, port: int | None) -> None:
    """Tries the address before the model is loaded, which may take minutes."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host.strip("[]"), port or 0), family=family).close()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        raise UnmaskError(
            f"Cannot listen on {host}, port {port or 7860} ({cause}); change --port or --host."
        ) from None
