"""Which model runs, where, and why."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from decoding.denoiser import Denoiser, Pass
from unmask.errors import UnmaskError
from unmask.models import hardware
from unmask.models.checkpoint import Checkpoint
from unmask.models.files import LLADA, MODERNBERT, SMALL_CHAT
from unmask.models.hardware import Placement

_LLADA_BYTES = 16_031_162_368


@dataclass(frozen=True)
class Model:
    checkpoint: Checkpoint
    denoiser: Denoiser
    placement: Placement
    reason: str  # why this one

    def __str__(self) -> str:
        return f"{self.checkpoint.name} on {self.placement}, {self.reason}"


@dataclass(frozen=True)
class Candidate:
    name: str
    reason: str
    optional: bool = False  # the next one stands in if this one fails
    unproven: bool = False  # never run here on its real weights, so it is tried out first


def candidates(name: str, device: torch.device) -> Iterator[Candidate]:
    if name != "auto":
        yield Candidate(name, "as requested")
        return
    why = "there is no GPU"
    if device.type != "cpu":
        why = f"{LLADA} needs a GPU with about 19 GB free"
        if hardware.fits(_LLADA_BYTES, device):
            yield Candidate(LLADA, "because the GPU has room for it", optional=True)
            why = f"{LLADA} could not be loaded"
    yield Candidate(SMALL_CHAT, f"because {why}", optional=True, unproven=True)
    yield Candidate(MODERNBERT, f"because {why} and the small chat model is unavailable")


def self_test(model: Model) -> None:
    """One forward: any working model can copy a word from the sentence before."""
    checkpoint, codec = model.checkpoint, model.checkpoint.tokenizer.codec
    text = checkpoint.tokenizer.encode(" The quick brown fox jumps over the lazy dog." * 2)
    ids = np.array([*codec.prefix, *text, *codec.suffix])
    position = len(ids) * 3 // 4
    word, ids[position] = int(ids[position]), checkpoint.vocabulary.mask_id
    with torch.no_grad():
        logits = model.denoiser([Pass(ids, np.array([position - checkpoint.family.shift]))])[0]
    if logits.isnan().any() or word not in logits.topk(5).indices.tolist():
        raise UnmaskError(f"{checkpoint.name} failed its self-test: it cannot copy a word.")
