"""Loads an engine: the cheap checks first, the weights last."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from unmask import editing
from unmask.engine.engine import Engine
from unmask.engine.kernels import compile_kernels
from unmask.engine.model import Model
from unmask.engine.self_test import self_test
from unmask.errors import UnmaskError, explained
from unmask.models.backends.module import ModuleLoader
from unmask.models.backends.native.transformer import Transformer
from unmask.models.checkpoint import Checkpoint
from unmask.models.families.catalogue import ENCODER
from unmask.models.loading import default_model, hardware
from unmask.models.runner.cuda_graphs import should_record
from unmask.models.tokenizers.codecs import given_codec
from unmask.table_sources.sources import ScorerError, ScorerName, listed, load_tables

log = logging.getLogger("unmask")


def load_engine(
    model: str | os.PathLike[str] | torch.nn.Module,
    scorer: ScorerName | Sequence[ScorerName] | None,
    device: str | torch.device,
    dtype: str | torch.dtype,
    tokenizer: Any = None,
    threads: int | None = None,
    mask_id: int | None = None,
    shift: int | None = None,
    *,
    adapter: str | os.PathLike[str] | None = None,
    quantize: str | None = None,
    gpu_layers: int | None = None,
    compile: bool = False,
) -> Engine:
    options = hardware.LoadOptions.of(device, dtype, threads, quantize, gpu_layers, compile)
    if adapter is not None and not isinstance(adapter, str | os.PathLike):
        raise UnmaskError(f"adapter must be a Hub id or a folder, not {adapter!r:.60}.")
    if adapter and (model == "auto" or isinstance(model, torch.nn.Module)):
        raise UnmaskError("adapter goes with a named model; or give the adapter as the model.")
    if threads:
        torch.set_num_threads(threads)
    tokenizer = (
        os.fspath(tokenizer) or None if isinstance(tokenizer, str | os.PathLike) else tokenizer
    )
    with explained():
        if isinstance(model, torch.nn.Module):
            engine = _load(_in_memory(model, tokenizer, mask_id, shift), scorer, options)
        elif not isinstance(model, str | os.PathLike):
            raise UnmaskError(
                f"model must be a Hub id, a folder, a torch module or 'auto', not {model!r:.60}."
            )
        elif mask_id is not None or shift is not None:
            raise UnmaskError("mask_id and shift go with a module; a named model has its own.")
        elif model != "auto":
            engine = _load(
                Checkpoint(os.fspath(model), tokenizer, os.fspath(adapter or "") or None),
                scorer,
                options,
            )
        elif tokenizer is not None:
            raise UnmaskError("tokenizer goes with a named model or a module, not with 'auto'.")
        else:
            engine = _first_that_loads(scorer, options)
    log.info("Model: %s.", engine.model)
    log.info("Tables: %s.", engine.tables_summary)
    return engine


def _in_memory(module: torch.nn.Module, tokenizer: Any, mask_id: Any, shift: Any) -> Checkpoint:
    if tokenizer is None:
        raise UnmaskError("A module needs its tokenizer: load(module, tokenizer=…).")
    return Checkpoint(ModuleLoader(module, given_codec(tokenizer, ENCODER), mask_id, shift))


def _first_that_loads(scorer: Any, options: hardware.LoadOptions) -> Engine:
    passed_over: list[str] = []
    for pick in default_model.picks(options):
        try:
            with explained():
                fitted = replace(options, quantize=pick.quantize or options.quantize)
                engine = _load(Checkpoint(pick.name), scorer, fitted, pick.reason)
            if pick.unproven:
                self_test(engine)
            break
        except UnmaskError as error:
            if not pick.optional or isinstance(error, ScorerError):
                raise
            passed_over.append(f"Going on to the next choice of model. {error}")
            log.warning("%s", passed_over[-1])
    engine.notices = [*passed_over, *engine.notices]
    return engine


def _load(
    checkpoint: Checkpoint, scorer: Any, options: hardware.LoadOptions, reason: str = "as requested"
) -> Engine:
    loader = checkpoint.loader
    placement = loader.place(options)
    if options.compile and (
        not loader.compiles or options.quantize or placement.device.type == "mps"
    ):
        raise UnmaskError(
            f"compile cannot be used with {checkpoint.name} on {placement}: it needs a dense "
            "Llama-like model, not quantized, from safetensors, on a CPU or on CUDA."
        )
    if scorer is not None:
        compile_kernels()
    tables, notices = load_tables(scorer, checkpoint)
    denoiser = loader.read_weights(placement)
    model = Model(checkpoint, denoiser, placement, reason, getattr(denoiser, "kv_cache", None))
    if isinstance(denoiser, Transformer):
        if options.compile:
            log.warning("Compiling the model, which may take a minute or two.")
            denoiser.compile()
        if should_record(placement):
            notices += filter(None, [denoiser.record_graphs()])
    more = *loader.notices, options.notice, placement.notice, checkpoint.family.licence_notice
    notices += filter(None, more)
    if options.gpu_layers is not None and not checkpoint.name.lower().endswith(".gguf"):
        notices.append("gpu_layers has no effect, because this model is not a GGUF file.")
    for notice in notices:
        log.warning("%s", notice)
    return Engine(model, tables, [*map(str, listed(scorer))], notices, editing)
