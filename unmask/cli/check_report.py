"""What `unmask check` prints."""

import platform
from importlib.metadata import version

import click
import psutil
import torch

from unmask._version import __version__
from unmask.cli.options import ModelArguments
from unmask.cli.terminal import printable
from unmask.engine import self_test
from unmask.engine.engine import Engine
from unmask.errors import UnmaskError
from unmask.models.runner.roofline import Roofline
from unmask.settings.resolution import usable_presets

_LIBRARIES = "torch", "transformers", "gradio", "numba", "huggingface_hub"
_SLOW_STEP = 2  # seconds for one request; sixteen would then take minutes


def report(model: ModelArguments) -> int:
    """Loads and tests the model, printing as it goes. Returns the exit status."""
    libraries = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    click.echo(f"unmask {__version__}, Python {platform.python_version()}, {libraries}")
    click.echo(f"System: {platform.platform()}")
    engine = model.engine()
    click.echo(f"Hardware: {_hardware(engine)}")
    click.echo(f"Model: {engine.model} (revision {engine.checkpoint.revision or 'unknown'})")
    click.echo(f"Kind: {engine.checkpoint.family.kind}; answers end at {_endings(engine)}")
    click.echo(f"Tables: {engine.tables_summary}")
    for notice in engine.notices:
        click.echo(f"Notice: {printable(notice)}")

    click.echo("\nQuestions with known answers. A mode passes with 2 of 3 right.")
    modes = _modes(engine)
    passed = sum(_passes(engine, mode) for mode in modes)
    click.echo(f"{passed} of {len(modes)} modes pass.")
    if passed < len(modes) and engine.abilities.traits.sees_ahead:
        weak = "can copy a masked word, so it seems correctly loaded, but it writes poorly"
        broken = "cannot copy a masked word, so it may not be loaded correctly"
        click.echo(f"The model {weak if self_test.copies_a_word(engine) else broken}.")

    click.echo("\nFeatures. One passes if it works, however good its text is.")
    features_work = _try_features(engine)
    _report_speed(engine)
    return int(passed < len(modes) or not features_work)


def _try_features(engine: Engine) -> bool:
    outcomes = []
    for name, attempt in self_test.FEATURES.items():
        try:
            trial = attempt(engine)
        except UnmaskError as error:
            trial = self_test.Trial(False, f"error: {error}")
        outcomes.append({True: "PASS", False: "FAIL", None: "SKIP"}[trial.passed])
        click.echo(f"{outcomes[-1]}  {name:8} {printable(trial.detail)}")
    return "FAIL" not in outcomes


def _report_speed(engine: Engine) -> None:
    placement, parameters = engine.model.placement, engine.checkpoint.dimensions.parameters
    roofline, graphs = Roofline.measure(placement), getattr(engine.model.denoiser, "graphs", None)
    click.echo(
        f"\nSpeed of the default request, with{'' if graphs else 'out'} CUDA graphs. "
        f"The floor is what {placement.device} allows at {roofline}."
    )
    # Quantized weights are not multiplied at the rate that was measured.
    is_plain = placement.weight_bytes >= parameters * placement.dtype.itemsize
    for rows in (1, 16):
        before = engine.scheduler.stats().forwards
        try:
            results, seconds = self_test.time_default_requests(engine, rows)
        except UnmaskError as error:
            click.echo(f"{rows:2} at once: not measured. {error}")
            return
        forwards = engine.scheduler.stats().forwards - before
        flops = is_plain * 2 * parameters * sum(one.tokens_read for one in results) / forwards
        step, floor = seconds / forwards, roofline.floor(placement.weight_bytes, flops)
        click.echo(
            f"{rows:2} at once: {sum(one.tokens for one in results) / seconds:,.1f} tokens/s and "
            f"{1000 * step:.1f} ms a step, {step / floor:.1f} times the floor of "
            f"{1000 * floor:.3g} ms"
        )
        if step > _SLOW_STEP:
            return


def _endings(engine: Engine) -> str:
    checkpoint = engine.checkpoint
    names = [checkpoint.tokenizer.tokens.get(i, str(i)) for i in checkpoint.vocabulary.ending_ids]
    return printable(" ".join(names)) or "no token"


def _modes(engine: Engine) -> list[dict[str, str]]:
    """Lists what to try. A model with a sampler of its own is not held to those of others."""
    able = engine.abilities
    modes = [{"preset": name} for name in able.own_presets or usable_presets(able)]
    plain = {"preset": able.default_preset if able.own_presets else "llada"}
    modes += [plain | {"cache": cache} for cache in able.caches]
    modes += [plain | {"choice": "viterbi"}] * bool(able.own_presets and able.table_orders)
    return modes + [plain | {"order": "autoregressive"}] * able.traits.causal_base


def _passes(engine: Engine, mode: dict[str, str]) -> bool:
    wrong, forwards, seconds = [], 0, 0.0
    for prompt, outcome, right in self_test.attempts(engine, mode):
        if isinstance(outcome, UnmaskError):
            wrong.append(f"{prompt} -> error: {outcome}")
            continue
        forwards, seconds = forwards + outcome.forwards, seconds + outcome.seconds
        if not right:
            wrong.append(f"{prompt} -> {outcome.text!r:.100}")
    passed, name = len(wrong) <= 1, " ".join(f"{key}={value}" for key, value in mode.items())
    timing = f"{forwards:4} forwards, {1000 * seconds / max(1, forwards):6.1f} ms each"
    click.echo(f"{'PASS' if passed else 'FAIL'}  {name:28} {3 - len(wrong)}/3 right, {timing}")
    for line in wrong:
        click.echo(f"      {printable(line)}")
    return passed


def _hardware(engine: Engine) -> str:
    device = engine.model.placement.device
    used = device.type
    if device.type == "cuda":
        card = torch.cuda.get_device_properties(device)
        used = f"{card.name} with {card.total_memory / 1e9:.0f} GB, CUDA {torch.version.cuda}"
    memory = psutil.virtual_memory().total / 1e9
    return f"{used}; {torch.get_num_threads()} CPU threads, {memory:.0f} GB of memory"
