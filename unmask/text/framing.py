"""What a user typed, as the ids of a canvas."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from decoding.types import Bools
from unmask.errors import UnmaskError
from unmask.models.checkpoint import Checkpoint
from unmask.models.families.catalogue import Family
from unmask.text.messages import Messages, Raw, as_messages, with_system

_HOLE = re.compile(r"\[MASK(?:\s*\*\s*([^\]\[]{0,20}))?\]")
_NEARLY_A_HOLE = re.compile(r"[\[<(]\s*MASK\b[^\]>)\n]{0,8}[\]>)]?|\[MASK\w{1,4}\]", re.IGNORECASE)
_MOST_CHARACTERS_A_TOKEN = 64  # refuses a huge prompt without tokenizing it


@dataclass(frozen=True)
class Framing:
    """Plain data. The answer goes between `before` and `after`."""

    before: list[int]
    after: list[int] = field(default_factory=list)
    continues: bool = False  # the answer goes on from the text before it
    spaced: bool = False  # that text ended with a space, which the answer brings again
    # For infilling: the answer with masks in its holes, the texts around them, the holes' starts
    # and stops, and the starts that follow a space.
    template: list[int] | None = None
    given: list[str] = field(default_factory=list)
    holes: list[list[int]] = field(default_factory=list)
    word_starts: list[int] = field(default_factory=list)
    borrowed_ending: int | None = None  # where a shape lets a model with no ending finish early
    surplus: int = 0  # positions after the answer that fill up its last block

    def open(self, length: int) -> Bools:
        """Which of the answer's positions are to be filled."""
        is_open = np.full(length, self.template is None)
        for start, stop in self.holes:
            is_open[start:stop] = True
        return is_open


def check_text(text: str, what: str, checkpoint: Checkpoint) -> None:
    if len(text) > checkpoint.context * _MOST_CHARACTERS_A_TOKEN:
        raise UnmaskError(
            f"The {what} is too long: {len(text):,} characters, for a context of "
            f"{checkpoint.context:,} tokens."
        )
    try:
        text.encode()
    except UnicodeEncodeError:
        raise UnmaskError(f"The {what} is not valid Unicode text.") from None


def for_answer(prompt: Any, checkpoint: Checkpoint) -> Framing:
    messages, tokenizer = as_messages(prompt), checkpoint.tokenizer
    text = "\n\n".join(message["content"] for message in messages)
    check_text(text, "prompt", checkpoint)
    # A word's token holds the space before it, so a trailing space would split the next word.
    if not checkpoint.chats or isinstance(prompt, Raw):
        before = [*tokenizer.codec.prefix, *tokenizer.encode(text.rstrip(" "))]
        return Framing(before, closing_ids(checkpoint), continues=True, spaced=text.endswith(" "))
    # A template would close the assistant's last message, and ask for another.
    begun = messages.pop()["content"] if messages[-1]["role"] == "assistant" else ""
    family = checkpoint.family
    before = tokenizer.encode_chat(
        _as_trained(messages, family), family.template_arguments, family.template_omits
    )
    ids = tokenizer.encode(begun.rstrip(" "))
    return Framing(before + ids, continues=bool(ids), spaced=begun.endswith(" "))


def _as_trained(messages: Messages, family: Family) -> Messages:
    if family.default_system and messages[0]["role"] != "system":
        messages = with_system(family.default_system, messages)
    if family.no_system_turn and messages[0]["role"] == "system" and messages[1:]:
        system, first, *rest = messages
        return [first | {"content": f"{system['content']}\n\n{first['content']}"}, *rest]
    return messages


def closing_ids(checkpoint: Checkpoint) -> list[int]:
    return [*checkpoint.tokenizer.codec.suffix] if checkpoint.family.encoder else []


class Holes(NamedTuple):
    """An infill whose texts are never searched for [MASK]."""

    given: list[str]
    sizes: list[int]  # of the holes between them


def _holes_in(text: Any, checkpoint: Checkpoint) -> Holes:
    if not isinstance(text, str):
        raise UnmaskError(f"The text to infill must be a string, not {type(text).__name__}.")
    check_text(text, "text to infill", checkpoint)
    parts = _HOLE.split(text)
    if len(parts) == 1:
        advice = mistyped_holes(parts) or ["Mark one with [MASK] or [MASK*4]."]
        raise UnmaskError(f"The text to infill has no hole. {advice[0]}")
    return Holes(parts[::2], [_hole_size(size) for size in parts[1::2]])


def for_infill(text: Any, prompt: Any, checkpoint: Checkpoint) -> Framing:
    """With a prompt, the text is the answer to it."""
    given, sizes = text if isinstance(text, Holes) else _holes_in(text, checkpoint)
    check_text("".join(given), "text to infill", checkpoint)
    if sum(sizes) > checkpoint.context:
        raise UnmaskError(f"The holes exceed the model's context of {checkpoint.context:,} tokens.")

    tokenizer = checkpoint.tokenizer
    template: list[int] = []
    holes, word_starts = [], []
    for before, size in zip(given, sizes, strict=False):
        template += tokenizer.encode(before.removesuffix(" "))
        if before.endswith(" "):  # the hole's first token brings that space
            word_starts.append(len(template))
        holes.append([len(template), len(template) + size])
        template += [checkpoint.vocabulary.mask_id] * size
    template += tokenizer.encode(given[-1])

    if prompt is None:
        around = Framing([*tokenizer.codec.prefix], closing_ids(checkpoint))
    else:
        around = for_answer(prompt, checkpoint)
    if not checkpoint.family.traits.sees_ahead:
        if any(given[1:]):
            raise UnmaskError(
                f"This {checkpoint.family.kind} model cannot infill with text after a hole."
            )
        if not around.before and checkpoint.family.traits.random_noise:
            raise UnmaskError("This model needs a prompt before the text to infill.")
        if not around.before and not holes[0][0]:
            raise UnmaskError(
                f"This {checkpoint.family.kind} model needs text before the first hole."
            )
    return Framing(around.before, around.after, True, False, template, given, holes, word_starts)


def mistyped_holes(given: list[str]) -> list[str]:
    found = dict.fromkeys(one for text in given for one in _NEARLY_A_HOLE.findall(text))
    return [f"{one!r} is kept as text; a hole is written [MASK] or [MASK*2]." for one in found][:3]


def _hole_size(written: str | None) -> int:
    if written is None:
        return 1
    if not written.strip().isdecimal() or int(written) < 1:
        raise UnmaskError(f"The hole [MASK*{written}] needs a whole number of tokens, 1 or more.")
    return int(written)
