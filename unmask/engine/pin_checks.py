"""Pins, from text at positions to token ids at positions."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from decoding.canvas import Canvas
from decoding.schedule import Layout
from decoding.types import Ints
from unmask.errors import SettingsError
from unmask.models.checkpoint import Checkpoint
from unmask.text.encoded_prompt import check_sees_ahead
from unmask.text.phrase_finder import PhraseFinder


def pinned_tokens(pins: Mapping[Any, str | int], checkpoint: Checkpoint) -> dict[int, int]:
    """A text's tokens are laid from its position on. A number is one token's id."""
    tokens: dict[int, int] = {}
    owners: dict[int, str] = {}
    for start, pin in sorted((int(position), pin) for position, pin in pins.items()):
        ids = checkpoint.tokenizer.encode(pin) if isinstance(pin, str) else [pin]
        described = f"{pin!r:.40} at {start}"
        if not ids or (ids == [pin] and not may_be_written(ids[0], checkpoint)):
            raise SettingsError(f"pins has {described}, which is no token that an answer can hold.")
        if start in owners:
            raise SettingsError(
                f"pins overlap: {owners[start]} takes the positions up to {max(owners)}, so "
                f"{described} cannot start there."
            )
        tokens |= enumerate(ids, start)
        owners |= dict.fromkeys(range(start, start + len(ids)), described)
    return tokens


def may_be_written(token: int, checkpoint: Checkpoint) -> bool:
    return token in checkpoint.tokenizer.tokens and token not in checkpoint.vocabulary.never_chosen


def check_room(tokens: Mapping[int, int], length: int, template: Any = None) -> None:
    """`template` is true at each position where an infill has given text."""
    if (last := max(tokens, default=-1)) >= length:
        raise SettingsError(
            f"pins reach position {last}, but the answer's positions end at {length - 1}; "
            "raise length, or move the pin."
        )
    for position in tokens if template is not None else ():
        if template[position]:
            raise SettingsError(f"pins overlap the infill's given text, at position {position}.")


def check_not_banned(canvas: Canvas, find: PhraseFinder | None) -> None:
    for match in find(canvas.answer) if find else ():
        if canvas.given[match.inside].all() and not np.isin(match.inside, canvas.prefilled).all():
            raise SettingsError(
                f"{match.phrase!r:.60} is both in pins and in ban; remove it from one of them."
            )


def check_in_view(
    fixed: Ints, canvas: Canvas, layout: Layout, checkpoint: Checkpoint, what: str
) -> None:
    """A model that sees no further than its block could not lead up to tokens in a later one."""
    if len(fixed) and canvas.open.any():
        first, last = int(canvas.open.argmax()), int(fixed.max())
        blocks = [(position + layout.offset) // layout.block_length for position in (first, last)]
        if blocks[0] < blocks[1]:
            check_sees_ahead(checkpoint, what)
