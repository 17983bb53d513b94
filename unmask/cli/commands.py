"""The commands. Heavy imports wait inside them, so that --help answers at once."""

import click

from unmask._version import __version__
from unmask.cli.branch import branch
from unmask.cli.chat import chat
from unmask.cli.convert import convert
from unmask.cli.edit import proofread, rewrite
from unmask.cli.evaluate import evaluate, harness
from unmask.cli.generate import generate
from unmask.cli.options import ModelArguments, model_options
from unmask.cli.replay import replay
from unmask.cli.scorer import scorer
from unmask.cli.serve import serve


@click.group(
    commands=[
        *(serve, generate, chat, rewrite, proofread, branch, replay),
        *(scorer, evaluate, harness, convert),
    ],
    context_settings={
        "help_option_names": ["-h", "--help"],
        "max_content_width": 100,
        "show_default": True,
    },
)
@click.version_option(__version__, prog_name="unmask")
def commands() -> None:
    """Generate and edit text with masked-diffusion language models.

    Start with `unmask serve` for the web page, or `unmask generate "Your prompt"`. Each command
    has its own --help.
    """


@commands.command()
@model_options
def check(model: ModelArguments) -> int:
    """Test a model on this machine, and print a report to paste into any bug report."""
    from unmask.cli.check_report import report

    return report(model)
