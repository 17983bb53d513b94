"""What a user typed, as the ids of a canvas."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from decoding.types import Bools
from unmask.errors import UnmaskError
from unmask.models.checkpoint import Checkpoint
from unmask.text.holes import Holes, holes_in_a_prompt, parse
from unmask.text.messages import Messages, Raw, TokenIds, as_messages, with_system
from unmask.tools.declarations import toolset_of
from unmask.tools.prompting import with_tools

_MOST_CHARACTERS_A_TOKEN = 64  # refuses a huge prompt without tokenizing it
_CLOSING_MARKS = ".,;:!?)]}"  # no space stands before these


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
    borrowed_ending: int | None = None  # lets a model with no ending finish a constrained answer
    surplus: int = 0  # positions after the answer that fill up its last block
    # If any hole finds its own length: the fewest and the most tokens of every hole. The template
    # then holds the most.
    ranges: list[list[int]] = field(default_factory=list)
    typed: bool = False  # the holes were marked in a text, so an empty one takes its space along
    avoided: list[tuple[int, list[int]]] = field(default_factory=list)  # a position; ids not for it
    notices: list[str] = field(default_factory=list)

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
    check_unicode(text, what)


def check_unicode(text: str, what: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise UnmaskError(f"The {what} is not valid Unicode text.") from None


def for_answer(
    prompt: Any, checkpoint: Checkpoint, settings: Mapping[str, Any] | None = None
) -> Framing:
    """Of the `settings`, the tools and the template's arguments become part of a chat."""
    settings = settings or {}
    toolset, own_arguments = toolset_of(settings), settings.get("template_arguments") or {}
    is_chat = checkpoint.chats and not isinstance(prompt, Raw | TokenIds)
    if toolset and not is_chat:
        raise UnmaskError("tools need a chat model and chat messages, not a text to continue.")
    notices = _unread_arguments(own_arguments, is_chat, checkpoint)
    if isinstance(prompt, TokenIds):
        return Framing([*prompt], closing_ids(checkpoint), continues=True, notices=notices)
    messages, tokenizer = as_messages(prompt), checkpoint.tokenizer
    text = "\n\n".join(message["content"] for message in messages)
    check_text(text, "prompt", checkpoint)
    notices += holes_in_a_prompt(messages[-1]["content"])
    # A word's token holds the space before it, so a trailing space would split the next word.
    if not is_chat:
        before = [*tokenizer.codec.prefix, *tokenizer.encode(text.rstrip(" "))]
        after, spaced = closing_ids(checkpoint), text.endswith(" ")
        return Framing(before, after, continues=True, spaced=spaced, notices=notices)
    # A template would close the assistant's last message, and ask for another.
    begun = messages.pop()["content"] if messages[-1]["role"] == "assistant" else ""
    family = checkpoint.family
    if family.default_system and messages[0]["role"] != "system":
        messages = with_system(family.default_system, messages)
    messages, tools = with_tools(messages, toolset, tokenizer.writes_json_tool_calls)
    arguments = {**family.template_arguments, **own_arguments}
    messages = _without_system_turn(messages) if family.no_system_turn else messages
    before = tokenizer.encode_chat(messages, arguments, family.template_omits, tools)
    ids = tokenizer.encode(begun.rstrip(" "))
    return Framing(before + ids, continues=bool(ids), spaced=begun.endswith(" "), notices=notices)


def _unread_arguments(names: Iterable[str], is_chat: bool, checkpoint: Checkpoint) -> list[str]:
    unread = [name for name in names if not (is_chat and checkpoint.tokenizer.template_reads(name))]
    why = "with this model's chat template" if is_chat else "without a chat template"
    return [f"No effect {why}: {', '.join(unread):.200} in template_arguments."] * bool(unread)


def _without_system_turn(messages: Messages) -> Messages:
    if messages[0]["role"] == "system" and messages[1:]:
        system, first, *rest = messages
        return [first | {"content": f"{system['content']}\n\n{first['content']}"}, *rest]
    return messages


def closing_ids(checkpoint: Checkpoint) -> list[int]:
    return [*checkpoint.tokenizer.codec.suffix] if checkpoint.family.encoder else []


def for_infill(
    text: Any, prompt: Any, checkpoint: Checkpoint, settings: Mapping[str, Any] | None = None
) -> Framing:
    """`text` is a string with holes marked in it, or `Holes`. With a prompt, it is the answer."""
    if not isinstance(text, str | Holes):
        raise UnmaskError(f"The text to infill must be a string, not {type(text).__name__}.")
    check_text(text if isinstance(text, str) else "".join(text.given), "text to infill", checkpoint)
    (given, sizes), notices = parse(text) if isinstance(text, str) else (text, [])
    ranges = [[size, size] if isinstance(size, int) else [size[0], size[-1]] for size in sizes]
    if sum(most for _, most in ranges) > checkpoint.context:
        raise UnmaskError(f"The holes exceed the model's context of {checkpoint.context:,} tokens.")

    if prompt is None:
        around = Framing([*checkpoint.tokenizer.codec.prefix], closing_ids(checkpoint))
    else:
        around = for_answer(prompt, checkpoint, settings)
    framing = Framing(around.before, around.after, continues=True, given=given, notices=notices)
    framing = with_lengths(framing, [max(most, 1) for _, most in ranges], checkpoint)
    if any(least < most or not least for least, most in ranges):
        framing = replace(framing, ranges=ranges, typed=isinstance(text, str))
    if not checkpoint.family.traits.sees_ahead:
        _check_left_to_right(framing, checkpoint)
    return framing


def with_lengths(framing: Framing, lengths: Sequence[int], checkpoint: Checkpoint) -> Framing:
    """The same infill with holes of these lengths. A hole of length 0 is gone."""
    given = framing.given[:1]
    for length, after in zip(lengths, framing.given[1:], strict=True):
        if length:
            given.append(after)
        elif framing.typed and (not after or after[0].isspace() or after[0] in _CLOSING_MARKS):
            given[-1] = given[-1].removesuffix(" ") + after
        else:
            given[-1] += after

    encode, mask_id = checkpoint.tokenizer.encode, checkpoint.vocabulary.mask_id
    template: list[int] = []
    holes, word_starts = [], []
    for before, length in zip(given, filter(None, lengths), strict=False):
        template += encode(before.removesuffix(" "))
        if before.endswith(" "):  # the hole's first token brings that space
            word_starts.append(len(template))
        holes.append([len(template), len(template) + length])
        template += [mask_id] * length
    template += encode(given[-1])
    return replace(
        framing, template=template, given=given, holes=holes, word_starts=word_starts, ranges=[]
    )


def check_sees_ahead(checkpoint: Checkpoint, what: str) -> None:
    if not checkpoint.family.traits.sees_ahead:
        raise UnmaskError(
            f"This {checkpoint.family.kind} model cannot {what}, because it does not see the text "
            "to the right of a position; use a bidirectional model, such as LLaDA or ModernBERT."
        )


def _check_left_to_right(framing: Framing, checkpoint: Checkpoint) -> None:
    family = checkpoint.family
    if any(framing.given[1:]):
        check_sees_ahead(checkpoint, "infill with text after a hole")
    if framing.ranges:
        check_sees_ahead(checkpoint, "choose the length of a hole")
    if not framing.before and family.traits.random_noise:
        raise UnmaskError("This model needs a prompt before the text to infill.")
    if not framing.before and not framing.holes[0][0]:
        raise UnmaskError(f"This {family.kind} model needs text before the first hole.")
