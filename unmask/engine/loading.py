"""Loads an engine: the cheap checks first, the weights last."""

import logging
import os
import threading
from collections.abc import Sequence

import torch

import decoding.guidance
import scorers.tables
from unmask.engine.engine import Engine
from unmask.errors import UnmaskError, explained
from unmask.models import choosing, hardware
from unmask.models.checkpoint import Checkpoint
from unmask.table_sources.sources import ScorerError, ScorerName, listed, load_tables

log = logging.getLogger("unmask")
_SLOW_COMPILE = 3.0  # seconds


def load_engine(
    model: str | os.PathLike[str],
    scorer: ScorerName | Sequence[ScorerName] | None,
    device: str | torch.device,
    dtype: str | torch.dtype,
    tokenizer: str | os.PathLike[str] | None = None,
    threads: int | None = None,
) -> Engine:
    if not isinstance(model, str | os.PathLike):
        raise UnmaskError(f"model must be a Hub id, a folder or 'auto', not {model!r:.60}.")
    if not isinstance(tokenizer, str | os.PathLike | None) or (tokenizer and model == "auto"):
        raise UnmaskError("tokenizer must be a Hub id or a folder, and goes with a named model.")
    wanted = hardware.Wish.of(device, dtype, threads)
    if threads:
        torch.set_num_threads(threads)
    passed_over: list[str] = []
    for candidate in choosing.candidates(os.fspath(model), wanted.device):
        try:
            engine = _load(candidate, scorer, wanted, os.fspath(tokenizer) if tokenizer else None)
            break
        except UnmaskError as error:
            if not candidate.optional or isinstance(error, ScorerError):
                raise
            passed_over.append(f"Going on to the next choice of model. {error}")
            log.warning("%s", passed_over[-1])
    for notice in engine.notices:
        log.warning("%s", notice)
    engine.notices = [*passed_over, *engine.notices]
    log.info("Model: %s.", engine.model)
    log.info("Tables: %s.", engine.tables_summary)
    return engine


def _load(
    candidate: choosing.Candidate,
    scorer: ScorerName | Sequence[ScorerName] | None,
    wanted: hardware.Wish,
    tokenizer: str | None,
) -> Engine:
    with explained():
        checkpoint = Checkpoint(candidate.name, tokenizer)
        placement = checkpoint.source.place(wanted)
        if scorer is not None:
            compile_kernels()
        tables, notices = load_tables(scorer, checkpoint)
        model = choosing.Model(
            checkpoint, checkpoint.source.read_weights(placement), placement, candidate.reason
        )
        if candidate.unproven and not hardware.on_zerogpu():
            choosing.self_test(model)
    notices += filter(None, [placement.notice, checkpoint.family.licence_notice])
    return Engine(model, tables, [*map(str, listed(scorer))], notices)


def compile_kernels() -> None:
    message = "Compiling the guidance kernels, which takes some seconds, once."
    notice = threading.Timer(_SLOW_COMPILE, log.warning, [message])
    notice.start()
    try:
        scorers.tables.compile_kernels()
        decoding.guidance.compile_kernels()
    finally:
        notice.cancel()
        notice.join()  # no thread may be running at a fork
