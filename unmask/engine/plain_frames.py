"""Frames as JSON values: what leaves a GPU worker, and what the API streams."""

import math
from collections.abc import Iterator
from typing import Any

from decoding.steps import Prediction
from unmask.engine.engine import Engine
from unmask.engine.requests import Request
from unmask.models.tokenizers.tokenizer import Tokenizer
from unmask.runs.results import Frame
from unmask.text.messages import TokenIds, as_messages, as_prompt

Plain = dict[str, Any]

# Every open position at every step would grow with the square of the steps. So beside its
# commits a run reports about this many predictions.
_PREDICTIONS_A_RUN = 4096
END_MARK = "∎"


def plain_frames(engine: Engine, request: Request, deadline: float = math.inf) -> Iterator[Plain]:
    return (plain_frame(engine, request, frame) for frame in engine.frames(request, deadline))


def plain_frame(engine: Engine, request: Request, frame: Frame) -> Plain:
    tokenizer, vocabulary = engine.checkpoint.tokenizer, request.vocabulary(engine.checkpoint)
    settings = request.settings
    steps = min(settings.steps, 2 * settings.length) * len(frame.token_ids) // settings.length
    allowance = max(1, _PREDICTIONS_A_RUN // max(1, steps))
    pieces = zip(frame.token_ids, frame.pieces, strict=True)
    return {
        **vars(frame),
        "pieces": [END_MARK if i in vocabulary.ending_ids else piece for i, piece in pieces],
        "end": vocabulary.first_ending(frame.token_ids),
        "open_positions": len(frame.predictions),
        "overruled": sum(prediction.overruled for prediction in frame.predictions),
        "predictions": [_plain(one, tokenizer) for one in _reported(frame, allowance)],
        "result": frame.result and frame.result.to_dict(),
    }


def _reported(frame: Frame, allowance: int) -> list[Prediction]:
    """The commits; then their neighbours, so that the lattice can be drawn; then the surest."""
    committed = {*frame.committed, *frame.edited}
    near = {position + gap for position in committed for gap in range(-3, 4)}
    ranked = sorted(
        frame.predictions,
        key=lambda p: (p.position not in committed, p.position not in near, -p.confidence),
    )
    return sorted(ranked[: len(committed) + allowance], key=lambda p: p.position)


def _plain(prediction: Prediction, tokenizer: Tokenizer) -> Plain:
    candidates = [
        {
            "token_id": candidate.token_id,
            "text": tokenizer.label(candidate.token_id),
            "probability": candidate.probability,
            "ngram_term": candidate.ngram_term,
            "penalty": candidate.penalty,
        }
        for candidate in prediction.candidates
    ]
    return {
        "position": prediction.position,
        "token_id": prediction.token_id,
        "confidence": prediction.confidence,
        "overruled": prediction.overruled,
        "constrained": prediction.constrained,
        "candidates": candidates,
    }


def run_header(
    engine: Engine, request: Request, prompt: Any, infill: str | None, label: str
) -> Plain:
    """The start of a run in a trace. A branch's brings its parent's prompt and steps."""
    checkpoint, canvas = engine.checkpoint, engine.canvas(request)
    ids = canvas.answer[: canvas.length].tolist()
    prompt, prompt_ids = as_prompt(prompt), []
    if isinstance(prompt, TokenIds):
        prompt, prompt_ids = checkpoint.tokenizer.decode([*prompt]).strip() or None, [*prompt]
    return {
        "label": label,
        "model": checkpoint.name,
        "tokenizer": checkpoint.tokenizer_name,
        "adapter": checkpoint.adapter_name,
        "quantize": engine.model.placement.quantize,
        "default_preset": checkpoint.default_preset,
        "chats": checkpoint.chats,
        "scorers": engine.scorers,
        "messages": [] if prompt is None else as_messages(prompt),
        "prompt_ids": prompt_ids,
        "infill": infill,
        "settings": request.settings.model_dump(),
        "pieces": checkpoint.tokenizer.pieces(ids, checkpoint.vocabulary.mask_id),
        **request.history,
    }
