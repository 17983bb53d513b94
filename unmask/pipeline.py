"""The public Python API."""

import operator
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from decoding.batch import Batch
from decoding.canvas import Canvas
from decoding.denoiser import FunctionDenoiser
from decoding.steps import Step
from decoding.types import Vocabulary
from unmask.engine.engine import Engine
from unmask.engine.likelihood import likelihood
from unmask.engine.loading import load_engine
from unmask.engine.requests import Request
from unmask.engine.serializing import plain_frame, run_header
from unmask.errors import SettingsError, UnmaskError, explained
from unmask.runs.results import Frame, Result
from unmask.runs.run import Run
from unmask.runs.traces import Recorder
from unmask.settings import plan
from unmask.settings.presets import for_sampling
from unmask.settings.resolution import Abilities, resolve
from unmask.settings.schema import SHAPES
from unmask.settings.unused_settings import idle_notices
from unmask.table_sources.sources import ScorerName
from unmask.text.messages import Prompt

if TYPE_CHECKING:
    import gradio

    from unmask.batch.report import Report


class Pipeline:
    """A loaded model and its tables. Make one with `unmask.load`."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def __repr__(self) -> str:
        return f"<Pipeline: {self._engine.model}; tables: {self._engine.tables_summary}>"

    @property
    def model_name(self) -> str:
        return self._engine.checkpoint.name

    @property
    def table_names(self) -> list[str]:
        """The values that the `tables` setting takes."""
        return [*self._engine.tables]

    @property
    def notices(self) -> list[str]:
        """What was missing or had to be changed while loading."""
        return [*self._engine.notices]

    def generate(self, prompt: Prompt, **settings: Any) -> Result:
        """Answers text or chat messages. A model without a chat template continues them."""
        return self._engine.finish([self._request(prompt, settings)])[0]

    def stream(self, prompt: Prompt, **settings: Any) -> Iterator[Frame]:
        """One frame a forward; the last holds the result. Bad input raises at the call."""
        return self._engine.frames(self._request(prompt, settings))

    def infill(self, text: str, *, prompt: Prompt | None = None, **settings: Any) -> Result:
        """Fills each [MASK] or [MASK*n] in the text, which with a prompt is the answer to it."""
        return self._engine.finish([self._request(prompt, settings, text or "")])[0]

    def trace(
        self, prompt: Prompt | None = None, *, infill: str | None = None, **settings: Any
    ) -> Run:
        """Like `generate`, or like `infill` if that is given, and keeps every frame."""
        engine, request = self._engine, self._request(prompt, settings, infill)
        frames = [*engine.frames(request)]
        recorder = Recorder(run_header(engine, request, prompt, infill, label=""))
        for frame in frames:
            recorder.add(plain_frame(engine, request, frame))
        return Run(frames, recorder.run)

    def sample(
        self, prompt: Prompt, n: int, *, batch_size: int = 8, **settings: Any
    ) -> list[Result]:
        """`n` samples of one prompt, with consecutive seeds. The temperature is 1 unless set."""
        _check_count("n", n)
        _check_count("batch_size", batch_size)
        request = self._request(prompt, for_sampling(settings))
        return [*self._engine.in_batches(request.copies(n), batch_size)]

    def log_likelihood(
        self, prompt: Prompt, answer: str, *, samples: int = 128, seed: int = 0
    ) -> float:
        """log P(answer | prompt), in nats. It is exact for a causal model. For a diffusion model it
        is LLaDA's estimate of a lower bound, from at most `samples` maskings.
        """
        _check_count("samples", samples)
        return likelihood(self._engine, prompt, answer, samples, seed).log_likelihood

    def generate_batch(
        self, prompts: Iterable[Prompt], *, batch_size: int = 8, **settings: Any
    ) -> list[Result]:
        """Each result is what `generate` gives for that prompt, up to rounding."""
        if isinstance(prompts, str) or not isinstance(prompts, Iterable):
            raise UnmaskError("prompts must be a list of prompts.")
        _check_count("batch_size", batch_size)
        requests = []
        for index, prompt in enumerate(prompts):
            try:
                requests.append(self._engine.prepare(prompt, settings))
            except UnmaskError as error:
                raise type(error)(f"prompts[{index}]: {error}") from None
        _warn({notice for request in requests for notice in request.notices}, depth=1)
        return [*self._engine.in_batches(requests, batch_size)]

    def serve(
        self,
        port: int | None = None,
        *,
        host: str = "127.0.0.1",
        share: bool = False,
        auth: tuple[str, str] | None = None,
        api_key: str | None = None,
        time_limit: float | None = None,
        batch_tokens: int | None = None,
        block: bool | None = None,
    ) -> "gradio.Blocks":
        """Serves the page and the API. Unless `block` says otherwise, a script waits here until
        Ctrl-C and a notebook goes on. The result has `local_url` and `close()`.
        """
        from unmask.web.app import launch

        if batch_tokens is not None:
            _check_count("batch_tokens", batch_tokens)
        if time_limit is not None and not (isinstance(time_limit, int | float) and time_limit > 0):
            raise UnmaskError(f"time_limit must be a number of seconds, not {time_limit!r:.60}.")
        app = launch(
            self._engine,
            host,
            port,
            share=share,
            auth=auth,
            api_key=api_key,
            time_limit=time_limit,
            batch_tokens=batch_tokens,
        )
        print(f"Serving on {app.share_url or app.local_url}", file=sys.stderr, flush=True)
        interactive = hasattr(sys, "ps1") or "ipykernel" in sys.modules
        if not interactive if block is None else block:
            app.block_thread()
        return app

    def _request(self, prompt: Any, settings: Mapping[str, Any], infill: Any = None) -> Request:
        request = self._engine.prepare(prompt, settings, infill)
        _warn(request.notices, depth=2)
        return request


def load(
    model: str | os.PathLike[str] | torch.nn.Module = "auto",
    scorer: ScorerName | Sequence[ScorerName] | None = "auto",
    device: str | torch.device = "auto",
    dtype: str | torch.dtype = "auto",
    *,
    tokenizer: Any = None,
    threads: int | None = None,
    mask_id: int | None = None,
    shift: int | None = None,
    adapter: str | os.PathLike[str] | None = None,
    quantize: str | None = None,
    gpu_layers: int | None = None,
) -> Pipeline:
    """`model` is a Hub id, `id@revision`, a folder, `file.gguf`, `owner/repo/file.gguf`, or a torch
    module from ids [batch, n] to logits [batch, n, V].

    `scorer` is a table file, a folder of `.pt` tables, a pinned name, `repo@revision`, a list of
    these, or None for no tables. `tokenizer` is an object, or names a model whose tokenizer is
    used. `threads` is for the CPU, and sets torch's number for the whole process.

    `adapter` is a LoRA adapter's Hub id or folder, which may also be given as the model. `quantize`
    is "4bit" or "8bit". `gpu_layers` is for a GGUF file, as llama.cpp's -ngl.

    A module needs `tokenizer`, and `mask_id` unless that names a mask. With `shift=1`, position i
    is predicted by its output at i − 1.
    """
    return Pipeline(
        load_engine(
            model,
            scorer,
            device,
            dtype,
            tokenizer,
            threads,
            mask_id,
            shift,
            adapter=adapter,
            quantize=quantize,
            gpu_layers=gpu_layers,
        )
    )


def evaluate(
    pipe: Pipeline,
    prompts: Iterable[Prompt | Mapping[str, Any]] | str | os.PathLike[str],
    compare: Mapping[str, Mapping[str, Any]] | None = None,
    metrics: Mapping[str, Callable[..., Any]] | None = None,
    *,
    forwards: Iterable[int] | int | None = None,
    seeds: Iterable[int] | int = 0,
    against: str | None = None,
    judge: str | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    batch_size: int = 8,
    **settings: Any,
) -> "Report":
    """Answers the prompts under each of `compare`'s named settings, and compares them in pairs.

    `prompts` is a list, a file or a shipped set. A metric takes a `Result`, and perhaps the
    prompt's fields, and gives a number or None. `forwards` are budgets of steps, and `judge` names
    a causal model. `out` is a folder for the answers, from which a stopped study goes on.
    """
    from unmask.batch import evaluation
    from unmask.batch.study import Study

    if not isinstance(pipe, Pipeline) or not isinstance(metrics, Mapping | None):
        raise UnmaskError("evaluate takes what unmask.load gave, and metrics by their names.")
    _check_count("batch_size", batch_size)
    study = Study(
        evaluation.entries_of(prompts),
        evaluation.contenders_of(compare, settings, forwards),
        evaluation.numbers(seeds, "seeds", least=0),
        against,
        metrics or {},
    )
    folder = None if out is None else Path(out).expanduser()
    with explained():
        return evaluation.run(pipe._engine, study, judge, folder, overwrite, batch_size)


def decode_ids(
    logits_fn: Callable[[torch.Tensor], torch.Tensor],
    prompt_ids: Iterable[int],
    mask_id: int = 1,
    ending_ids: Iterable[int] = (),
    banned_ids: Iterable[int] = (),
    **settings: Any,
) -> Iterator[Step]:
    """Decodes with your own denoiser, ids [batch, n] -> logits [batch, n, V]. One step a forward.

    It gets its ids on the device of `prompt_ids`, if that is a tensor.
    """
    prompt = _ids("prompt_ids", prompt_ids)
    (mask,) = _ids("mask_id", [mask_id])
    vocabulary = Vocabulary(mask, _ids("ending_ids", ending_ids), _ids("banned_ids", banned_ids))
    if mask in prompt:
        raise UnmaskError(f"prompt_ids holds the mask id, {mask}.")
    abilities = Abilities(has_endings=bool(vocabulary.ending_ids))
    resolved = resolve(settings, abilities)
    _warn(idle_notices(settings, resolved, abilities), depth=1)
    for name in (*SHAPES, "stop"):
        if getattr(resolved, name) not in (None, []):
            raise SettingsError(f"{name} is about text, so it needs a tokenizer; use unmask.load.")
    bans = dict.fromkeys(range(resolved.min_tokens), np.array(vocabulary.ending_ids, np.int64))
    canvas = Canvas(
        vocabulary, prompt, [mask] * resolved.length, seed=resolved.seed or 0, bans=bans
    )
    batch = Batch(FunctionDenoiser(logits_fn, getattr(prompt_ids, "device", "cpu")))
    batch.add(plan.row(canvas, resolved, abilities, {}))

    def steps() -> Iterator[Step]:
        while batch.rows:
            (step,) = batch.step().values()
            if isinstance(step, Exception):
                with explained():
                    raise step
            yield step

    return steps()


def _warn(notices: Iterable[str], depth: int) -> None:
    """At the user's own line, `depth` calls above this one's caller."""
    for notice in notices:
        warnings.warn(notice, stacklevel=depth + 2)


def _check_count(name: str, value: Any) -> None:
    if type(value) is not int or value < 1:
        raise UnmaskError(f"{name} must be 1 or more, not {value!r:.60}.")


def _ids(name: str, values: Iterable[int]) -> tuple[int, ...]:
    try:
        ids = tuple(map(operator.index, values))
    except TypeError:
        ids = (-1,)
    if not all(0 <= token < 2**31 for token in ids):
        raise UnmaskError(f"{name} must hold token ids: whole numbers, 0 or more.")
    return ids
