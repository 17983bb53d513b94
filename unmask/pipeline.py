"""The public Python API."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from unmask.arguments import check_count, rows_of, warn
from unmask.editing.branches import prepare_branch
from unmask.editing.doubts import Suggestion
from unmask.editing.proofreader import Proofread, prepare_proofread
from unmask.editing.rewrites import Rewritten, prepare_rewrite
from unmask.engine.batches import run_batch
from unmask.engine.engine import Engine
from unmask.engine.likelihood import likelihood
from unmask.engine.plain_frames import plain_frame, run_header
from unmask.engine.requests import Request
from unmask.errors import UnmaskError, explained
from unmask.loader import load_engine
from unmask.models.tokenizers.tokenizer import Tokenizer
from unmask.runs import traces
from unmask.runs.recorder import Recorder
from unmask.runs.results import Frame, Result
from unmask.runs.run import Run
from unmask.settings.presets import for_sampling
from unmask.settings.schema import is_constrained
from unmask.states import State, advance, start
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
    def tokenizer(self) -> Tokenizer:
        """It has `encode`, `decode`, `token_text`, `vocab_size`, `mask_id` and `ending_ids`."""
        return self._engine.checkpoint.tokenizer

    @property
    def notices(self) -> list[str]:
        """What was missing or had to be changed while loading."""
        return [*self._engine.notices]

    def generate(self, prompt: Prompt, **settings: Any) -> Result:
        """Answers text or chat messages. A model without a chat template continues them."""
        return self._engine.finish([self._request(prompt, settings)])[0]

    def stream(
        self, prompt: Prompt | None = None, *, infill: str | None = None, **settings: Any
    ) -> Iterator[Frame]:
        """One frame for each forward; the last holds the result. Bad input raises at the call."""
        return self._engine.frames(self._request(prompt, settings, infill))

    async def agenerate(
        self, prompt: Prompt | None = None, *, infill: str | None = None, **settings: Any
    ) -> Result:
        """Answers as `generate` does. Concurrent calls share forwards, and can be cancelled."""
        request = await self._async_request(prompt, settings, infill)
        (output,) = [one async for one in self._engine.async_outputs(request, detailed=False)]
        return output.finished()

    async def astream(
        self, prompt: Prompt | None = None, *, infill: str | None = None, **settings: Any
    ) -> AsyncIterator[Frame]:
        """Yields the frames of `stream`. Leaving the loop ends the run."""
        request = await self._async_request(prompt, settings, infill)
        async with aclosing(self._engine.async_outputs(request, detailed=True)) as outputs:
            async for output in outputs:
                yield self._engine.frame(request, *output.checked())

    def infill(self, text: str, *, prompt: Prompt | None = None, **settings: Any) -> Result:
        """Fills each hole in the text, which with a prompt is the answer to it.

        A hole is [MASK], [MASK*4] for four tokens, [MASK*0-6] for a range, or [MASK*?].
        """
        return self._engine.finish([self._request(prompt, settings, text or "")])[0]

    def trace(
        self, prompt: Prompt | None = None, *, infill: str | None = None, **settings: Any
    ) -> Run:
        """Like `generate`, or like `infill` if that is given, and keeps every frame."""
        return self._traced(self._request(prompt, settings, infill), prompt, infill)

    def branch(
        self,
        run: Run | str | os.PathLike[str] | Mapping[str, Any],
        step: int | None = None,
        *,
        pins: Mapping[int, str | int] | None = None,
        reopen: Iterable[int] = (),
        **settings: Any,
    ) -> Run:
        """Goes on from the canvas after `step` steps of a run, by default after its last.

        `run` is a `Run` or a saved trace, of which the last run is taken. `pins` puts text or a
        token id at positions, and `reopen` turns positions back into masks. Settings that are
        left out stay as they were.
        """
        request = prepare_branch(self._engine, _recorded(run), step, pins, reopen, settings)
        warn(request.notices, depth=1)
        return self._traced(request, None, None)

    def sample(
        self,
        prompt: Prompt | None = None,
        n: int = 1,
        *,
        infill: str | None = None,
        batch_size: int = 8,
        **settings: Any,
    ) -> list[Result]:
        """`n` samples of one prompt or infill, with consecutive seeds. The temperature is 1 unless
        it is set.
        """
        check_count("n", n)
        check_count("batch_size", batch_size)
        request = self._request(prompt, for_sampling(settings), infill)
        return self._engine.finish(request.copies(n), batch_size)

    def rewrite(
        self,
        text: str,
        start: int | str,
        end: int | None = None,
        n: int = 4,
        *,
        prompt: str | None = None,
        **settings: Any,
    ) -> list[Result]:
        """Up to `n` versions of the text with other words for `text[start:end]`, the best first.

        `start` may instead be the words themselves. A version keeps the meaning, unless there is a
        constraint, or a `prompt` for a chat model such as "more formal".
        """
        request = prepare_rewrite(self._engine, text, start, end, n, prompt, settings)
        (result,) = self._engine.finish([request])
        assert isinstance(result, Rewritten)
        warn(result.notices, depth=1)
        return result.versions

    def proofread(self, text: str, *, threshold: float | None = None) -> list[Suggestion]:
        """The doubtful words of a text, the most doubtful first. A lower `threshold` gives more."""
        (result,) = self._engine.finish([prepare_proofread(self._engine, text, threshold)])
        assert isinstance(result, Proofread)
        return result.suggestions

    def log_likelihood(
        self, prompt: Prompt, answer: str | Sequence[int], *, samples: int = 128, seed: int = 0
    ) -> float:
        """log P(answer | prompt), in nats. It is exact for a causal model. For a diffusion model it
        is LLaDA's estimate of a lower bound, from at most `samples` maskings.
        """
        check_count("samples", samples)
        return likelihood(self._engine, prompt, answer, samples, seed).log_likelihood

    def generate_batch(
        self,
        prompts: Iterable[Prompt | None] | None = None,
        *,
        infill: str | Iterable[str | None] | None = None,
        batch_size: int = 8,
        settings: Iterable[Mapping[str, Any]] | None = None,
        return_exceptions: bool = False,
        **common: Any,
    ) -> list[Any]:
        """Gives each prompt what `generate` or `infill` would, up to rounding.

        `infill` is a list of texts with holes, or one text for all of the prompts. `settings`
        has each row's own, which override the `common` ones. With `return_exceptions`, a row that
        fails holds its error. Otherwise that is raised, with its `row` and the finished `results`.
        """
        check_count("batch_size", batch_size)
        rows = self._rows(rows_of(prompts, infill, settings, common))
        name = "infill" if prompts is None else "prompts"
        return run_batch(self._engine, rows, batch_size, return_exceptions, name)

    def sample_batch(
        self, prompts: Iterable[Prompt], n: int = 1, *, batch_size: int = 32, **settings: Any
    ) -> list[list[Result]]:
        """Gives each prompt what `sample` would, from shared forwards."""
        check_count("n", n)
        check_count("batch_size", batch_size)
        rows = self._rows(rows_of(prompts, None, None, for_sampling(settings)))
        copies = [
            one
            for row in rows
            for one in (row.copies(n) if isinstance(row, Request) else [row] * n)
        ]
        results = run_batch(self._engine, copies, batch_size, False, "prompts", n)
        return [results[first : first + n] for first in range(0, len(results), n)]

    def start(
        self, prompt: Prompt | None = None, *, infill: str | None = None, **settings: Any
    ) -> State:
        """Returns the state of a run before its first forward."""
        return start(self._engine, self._request(prompt, settings, infill))

    def advance(self, states: Iterable[State], steps: int = 1) -> list[State]:
        """Returns the states after so many more steps, which they take in shared forwards."""
        check_count("steps", steps)
        return advance(self._engine, states, steps)

    def update_weights(self, named_tensors: Iterable[tuple[str, torch.Tensor]]) -> None:
        """Writes tensors, named as in the checkpoint, into the model. If one is wrong, none is."""
        self._engine.update_weights(named_tensors)

    def serve(
        self,
        port: int | None = None,
        *,
        host: str = "127.0.0.1",
        share: bool = False,
        auth: tuple[str, str] | None = None,
        api_key: str | None = None,
        allow_hosts: Sequence[str] = (),
        allow_origins: Sequence[str] = (),
        limits: Mapping[str, float] | None = None,
        block: bool | None = None,
    ) -> "gradio.Blocks":
        """Serves the page and the API. Unless `block` says otherwise, a script waits here until
        Ctrl-C and a notebook goes on. The result has `local_url` and `close()`.
        """
        from unmask.web.app import launch

        app = launch(
            self._engine,
            host,
            port,
            share=share,
            auth=auth,
            api_key=api_key,
            allow_hosts=allow_hosts,
            allow_origins=allow_origins,
            limits=limits,
        )
        print(f"Serving on {app.share_url or app.local_url}", file=sys.stderr, flush=True)
        interactive = hasattr(sys, "ps1") or "ipykernel" in sys.modules
        if not interactive if block is None else block:
            app.block_thread()
        return app

    def _request(self, prompt: Any, settings: Mapping[str, Any], infill: Any = None) -> Request:
        request = self._engine.prepare(prompt, settings, infill)
        warn(request.notices, depth=2)
        return request

    def _rows(self, asked: Iterable[tuple[Any, Any, Any]]) -> list[Request | Exception]:
        rows: list[Request | Exception] = []
        for prompt, settings, infill in asked:
            try:
                rows.append(self._engine.prepare(prompt, settings, infill))
            except UnmaskError as error:
                rows.append(error)
        warn({one for row in rows if isinstance(row, Request) for one in row.notices}, depth=2)
        return rows

    async def _async_request(self, prompt: Any, settings: dict[str, Any], infill: Any) -> Request:
        prepare = partial(self._engine.prepare, prompt, settings, infill)
        # Compiling a constraint would hold up the event loop.
        request = await asyncio.to_thread(prepare) if is_constrained(settings) else prepare()
        warn(request.notices, depth=2)
        return request

    def _traced(self, request: Request, prompt: Any, infill: str | None) -> Run:
        engine, frames = self._engine, [*self._engine.frames(request)]
        recorder = Recorder(run_header(engine, request, prompt, infill, label=""))
        for frame in frames:
            recorder.add(plain_frame(engine, request, frame))
        return Run(frames, recorder.run)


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
    compile: bool = False,
) -> Pipeline:
    """`model` is a Hub id, `id@revision`, a folder, `file.gguf`, `owner/repo/file.gguf`, or a torch
    module from ids [batch, n] to logits [batch, n, V].

    `scorer` is a table file, a folder of `.pt` tables, a pinned name, `repo@revision`, a list of
    these, or None for no tables. `tokenizer` is an object, or names a model whose tokenizer is
    used. `threads` is for the CPU, and sets torch's number for the whole process.

    `adapter` is a LoRA adapter's Hub id or folder, which may also be given as the model. `quantize`
    is "4bit" or "8bit". `gpu_layers` is for a GGUF file, as llama.cpp's -ngl. `compile`
    fuses each layer's small operations with torch.compile.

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
            compile=compile,
        )
    )


def evaluate(
    pipe: Pipeline,
    prompts: Iterable[Prompt | Mapping[str, Any]] | str | os.PathLike[str],
    compare: Mapping[str, Mapping[str, Any] | Callable[..., Result]] | None = None,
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
    a causal model. An entry of `compare` may give `pipeline`, another loaded pipeline that answers
    for it, or be a function from a prompt to a `Result`.
    `out` is a folder for the answers, from which a stopped study goes on.
    """
    from unmask.batch import evaluation
    from unmask.batch.study import Study

    if not isinstance(pipe, Pipeline) or not isinstance(metrics, Mapping | None):
        raise UnmaskError("evaluate takes what unmask.load gave, and metrics by their names.")
    check_count("batch_size", batch_size)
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


def _recorded(run: Any) -> Any:
    if isinstance(run, Run):
        return run._recorded
    if isinstance(run, str | os.PathLike):
        with explained():
            return traces.read(Path(run).expanduser())[-1]
    if not isinstance(run, dict):
        raise UnmaskError(f"branch takes a Run from trace, or a saved trace, not {run!r:.60}.")
    return traces.runs_of(run, "that was given")[-1] if "runs" in run else run
