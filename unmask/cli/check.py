"""`unmask check`."""

import platform
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import click

import unmask
from unmask.cli.options import Loading, loading_options
from unmask.cli.terminal import printable
from unmask.errors import UnmaskError
from unmask.settings.presets import PRESETS

if TYPE_CHECKING:
    from unmask.engine.engine import Engine

# A question, the same as text to continue, and what the answer must hold.
_QUESTIONS = [
    ("What is the capital of France?", "The capital of France is", "paris"),
    ("Which day comes after Monday?", "Saturday, Sunday, Monday,", "tuesday"),
    ("Count from 2 to 7.", "Count to ten: 1, 2, 3, 4,", "5"),
]
_LIBRARIES = "torch", "transformers", "gradio", "numba", "huggingface_hub"


@click.command()
@loading_options
def check(**flags: Any) -> int:
    """Ask questions with known answers under each preset and cache. Paste it into a bug report."""
    libraries = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    click.echo(f"unmask {unmask.__version__}, Python {platform.python_version()}, {libraries}")
    engine = Loading.taken_from(flags).engine()
    click.echo(f"Hardware: {_hardware(engine)}")
    click.echo(f"Model: {engine.model} (revision {engine.checkpoint.revision or 'unknown'})")
    click.echo(f"Tables: {engine.tables_summary}")
    for notice in engine.notices:
        click.echo(f"Notice: {notice}")
    modes = [{"preset": name} for name in PRESETS]
    modes += [{"preset": "llada", "cache": cache} for cache in engine.abilities.caches]
    passed = sum(_passes(engine, mode) for mode in modes)
    click.echo(f"{passed} of {len(modes)} modes pass. A mode passes with 2 of 3 answers right.")
    if passed < len(modes) and not engine.abilities.causal:
        click.echo(_weak_or_broken(engine))
    return int(passed < len(modes))


def _weak_or_broken(engine: "Engine") -> str:
    from unmask.models.choosing import self_test

    try:
        self_test(engine.model)
    except UnmaskError as error:
        return f"{error} It may be loaded wrongly."
    return "The model can copy a masked word, so it seems to be loaded rightly but to write poorly."


def _passes(engine: "Engine", mode: dict[str, str]) -> bool:
    checkpoint = engine.checkpoint
    length = 256 if checkpoint.family.reasoning_tokens else 64 if checkpoint.chats else 8
    wrong, forwards, seconds = [], 0, 0.0
    for question, opening, expected in _QUESTIONS:
        prompt = question if checkpoint.chats else opening
        try:
            (result,) = engine.finish(
                [engine.prepare(prompt, {**mode, "length": length, "seed": 0})]
            )
        except UnmaskError as error:
            wrong.append(f"{prompt} -> error: {error}")
            continue
        forwards, seconds = forwards + result.forwards, seconds + result.seconds
        if expected not in (result.reasoning + result.text).lower():
            wrong.append(f"{prompt} -> {result.text!r:.100}")
    passed, name = len(wrong) <= 1, " ".join(f"{key}={value}" for key, value in mode.items())
    timing = f"{forwards:4} forwards, {1000 * seconds / max(1, forwards):6.1f} ms each"
    click.echo(f"{'PASS' if passed else 'FAIL'}  {name:28} {3 - len(wrong)}/3 right, {timing}")
    for line in wrong:
        click.echo(f"      {printable(line)}")
    return passed


def _hardware(engine: "Engine") -> str:
    import psutil
    import torch

    device = engine.model.placement.device
    gpu = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    memory = psutil.virtual_memory().total / 1e9
    return f"{platform.platform()}, {torch.get_num_threads()} threads, {memory:.0f} GB, {gpu}"
