"""Decoding over a user's function from ids to logits, with no checkpoint and no tokenizer."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from decoding.batch import step_together
from decoding.denoiser import FunctionDenoiser, without_cudnn_attention
from decoding.steps import Step
from decoding.types import Vocabulary
from unmask.arguments import token_ids, warn
from unmask.errors import SettingsError, UnmaskError, explained
from unmask.settings import plan
from unmask.settings.abilities import Abilities
from unmask.settings.resolution import resolve
from unmask.settings.schema import CONSTRAINTS
from unmask.settings.unused_settings import notices_for


def decode_ids(
    logits_fn: Callable[[torch.Tensor], torch.Tensor],
    prompt_ids: Iterable[int],
    mask_id: int,
    ending_ids: Iterable[int] = (),
    banned_ids: Iterable[int] = (),
    **settings: Any,
) -> Iterator[Step]:
    """Decodes with your own denoiser, ids [batch, n] -> logits [batch, n, V]. One step a forward.

    It gets its ids on the device of `prompt_ids`, if that is a tensor. As its context is not known,
    the canvas grows only if `max_length` is given.
    """
    prompt = token_ids("prompt_ids", prompt_ids)
    (mask,) = token_ids("mask_id", [mask_id])
    vocabulary = Vocabulary(
        mask, token_ids("ending_ids", ending_ids), token_ids("banned_ids", banned_ids)
    )
    if mask in prompt:
        raise UnmaskError(f"prompt_ids holds the mask id, {mask}.")
    endings = vocabulary.ending_ids
    abilities = Abilities(has_endings=bool(endings), end_of_text=next(iter(endings), None))
    resolved = resolve(settings, abilities)
    if settings.get("max_length") is None:
        resolved = resolved.model_copy(update={"max_length": None})
    warn(notices_for(settings, resolved, abilities), depth=1)
    for name in (*CONSTRAINTS, "stop", "pins", "ban", "tools", "template_arguments"):
        if getattr(resolved, name) or (name in CONSTRAINTS and getattr(resolved, name) is not None):
            raise SettingsError(f"{name} is about text, so it needs a tokenizer; use unmask.load.")
    canvas = plan.canvas(vocabulary, resolved, abilities, prompt)
    row = plan.row(canvas, resolved, abilities, {})
    denoiser = FunctionDenoiser(logits_fn, getattr(prompt_ids, "device", "cpu"))

    def steps() -> Iterator[Step]:
        while True:
            with explained(), without_cudnn_attention():
                if isinstance(step := step_together([row], denoiser)[row], Exception):
                    raise step
            yield step
            if step.done:
                return

    return steps()
