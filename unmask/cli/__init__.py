"""The command line: runs a command, and turns its failures into messages and exit statuses."""

import logging
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from unmask.cli.commands import commands
from unmask.cli.terminal import printable
from unmask.errors import UnmaskError, explained
from unmask.settings.validation import familiar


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
