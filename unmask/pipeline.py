"""The public Python API."""

import operator
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch

from decoding.canvas import Canvas
from decoding.denoiser import FunctionDenoiser
from decoding.loop import decode
from decoding.steps import Step
from decoding.types import Vocabulary
from unmask.engine.engine import Engine
from unmask.engine.loading import load_engine
from unmask.errors import UnmaskError, explained
from unmask.runs.results import Frame, Result
from unmask.settings import plan
from unmask.settings.resolution import Abilities, resolve
from unmask.table_sources.sources import ScorerName
from unmask.text.messages import Prompt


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
        return self._engine.finish([self._engine.prepare(prompt, settings)])[0]

    def stream(self, prompt: Prompt, **settings: Any) -> Iterator[Frame]:
        """One frame a forward; the last holds the result. Bad input raises at the call."""
        return self._engine.frames(self._engine.prepare(prompt, settings))

    def infill(self, text: str, *, prompt: Prompt | None = None, **settings: Any) -> Result:
        """Fills each [MASK] or [MASK*n] in the text, which with a prompt is the answer to it."""
        return self._engine.finish([self._engine.prepare(prompt, settings, infill=text or "")])[0]

    def generate_batch(
        self, prompts: Iterable[Prompt], *, batch_size: int = 8, **settings: Any
    ) -> list[Result]:
        """Each result is what `generate` gives for that prompt, up to rounding."""
        if isinstance(prompts, str) or not isinstance(prompts, Iterable):
            raise UnmaskError("prompts must be a list of prompts.")
        if type(batch_size) is not int or batch_size < 1:
            raise UnmaskError(f"batch_size must be 1 or more, not {batch_size!r:.60}.")
        requests = []
        for index, prompt in enumerate(prompts):
            try:
                requests.append(self._engine.prepare(prompt, settings))
            except UnmaskError as error:
                raise type(error)(f"prompts[{index}]: {error}") from None
        batches = (requests[i : i + batch_size] for i in range(0, len(requests), batch_size))
        return [result for batch in batches for result in self._engine.finish(batch)]


def load(
    model: str | os.PathLike[str] = "auto",
    scorer: ScorerName | Sequence[ScorerName] | None = "auto",
    device: str | torch.device = "auto",
    dtype: str | torch.dtype = "auto",
    *,
    tokenizer: str | os.PathLike[str] | None = None,
    threads: int | None = None,
) -> Pipeline:
    """`model` is a Hub id, `id@revision`, a folder, `file.gguf` or `owner/repo/file.gguf`.

    `scorer` is a table file, a folder of `.pt` tables, a pinned name, `repo@revision`, a list of
    these, or None for no tables. `tokenizer` names a model whose tokenizer replaces this one's.
    `threads` is for the CPU, and sets torch's number for the whole process.
    """
    return Pipeline(load_engine(model, scorer, device, dtype, tokenizer, threads))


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
    abilities = Abilities()
    resolved = resolve(settings, abilities)
    canvas = Canvas(vocabulary, prompt, [mask] * resolved.length, seed=resolved.seed or 0)
    denoiser = FunctionDenoiser(logits_fn, getattr(prompt_ids, "device", "cpu"))
    reader, row = (
        plan.reader(denoiser, resolved, abilities),
        plan.row(canvas, resolved, abilities, {}),
    )

    def steps() -> Iterator[Step]:
        with explained():
            for outcome in decode(reader, [row]):
                yield outcome[0]

    return steps()


def _ids(name: str, values: Iterable[int]) -> tuple[int, ...]:
    try:
        ids = tuple(map(operator.index, values))
    except TypeError:
        ids = (-1,)
    if not all(0 <= token < 2**31 for token in ids):
        raise UnmaskError(f"{name} must hold token ids: whole numbers, 0 or more.")
    return ids
