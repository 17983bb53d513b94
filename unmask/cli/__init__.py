"""The command line. Heavy imports wait inside the commands, so that --help answers at once."""

import logging
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

import unmask
from unmask.cli.branch import branch
from unmask.cli.chat import chat
from unmask.cli.check import check
from unmask.cli.convert import convert
from unmask.cli.edit import proofread, rewrite
from unmask.cli.evaluate import evaluate, harness
from unmask.cli.generate import generate
from unmask.cli.replay import replay
from unmask.cli.scorer import scorer
from unmask.cli.serve import serve
from unmask.cli.terminal import printable
from unmask.errors import UnmaskError, explained
from unmask.settings.checking import familiar


@click.group(
    commands=[
        *(serve, generate, chat, rewrite, proofread, branch, replay),
        *(scorer, evaluate, harness, convert, check),
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(unmask.__version__, prog_name="unmask")
def commands() -> None:
    """Generate and edit text with masked-diffusion language models.

    Start with `unmask serve` for the web page, or `unmask generate "Your prompt"`. Each command
    has its own --help.
    """


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    log = logging.getLogger("unmask")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
    try:
        with explained():
            status = commands.main(arguments, prog_name="unmask", standalone_mode=False)
            sys.stdout.flush()
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message(), err=True)
        sys.exit(2)
    except click.NoSuchOption as error:
        if ours := familiar(error.option_name.strip("-").replace("-", "_")):
            more = ", or --max-length for an answer that finds its own length" * (ours == "length")
            ours = ours.replace("_", "-")
            _fail(f"There is no {error.option_name}; here it is --{ours}{more}.", 2)
        _fail(error.format_message(), 2)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except UnmaskError as error:
        _fail(str(error), 1)
    except (click.Abort, KeyboardInterrupt):
        click.echo("Interrupted.", err=True)
        sys.exit(130)
    except BrokenPipeError:  # the reader has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    sys.exit(status or 0)


def _fail(message: str, status: int) -> NoReturn:
    click.echo(f"Error: {printable(message)}", err=True)
    sys.exit(status)
