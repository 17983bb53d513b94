"""`unmask convert`."""

from pathlib import Path

import click

from unmask.cli.options import FILE
from unmask.cli.outputs import check_output
from unmask.cli.terminal import progress_bar
from unmask.errors import require_extra


@click.command()
@click.argument("model")
@click.option("--out", type=FILE, required=True, help="The GGUF file to write.")
@click.option(
    "--quant",
    type=click.Choice(["f32", "f16", "q8_0", "q4_k_m"], case_sensitive=False),
    default="q4_k_m",
    help="The number format of the weights.",
)
def convert(model: str, out: Path, quant: str) -> None:
    """Write MODEL, a Hub id or a folder, as a GGUF file."""
    check_output(out)
    require_extra("gguf", "A GGUF file")
    from unmask.models.backends.gguf.convert import convert
    from unmask.models.checkpoint import Checkpoint

    checkpoint = Checkpoint(model)
    with progress_bar("tensors") as report:
        convert(checkpoint, out, quant, report)
    click.echo(f"Wrote {out}: {out.stat().st_size / 1e6:,.1f} MB.", err=True)
