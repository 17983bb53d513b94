"""What a user typed, as the ids of a canvas."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress, pairwise
from typing import Any

import numpy as np

from decoding.types import Bools, Ints
from unmask.errors import UnmaskError
from unmask.models.checkpoint import Checkpoint
from unmask.settings.schema import is_constrained
from unmask.text.holes import Holes, holes_in_a_prompt, parse
from unmask.text.messages import Messages, Raw, TokenIds, as_messages, with_system
from unmask.text.partial_tokens import half_typed_head, half_typed_tail, spellers
from unmask.tools.declarations import toolset_of
from unmask.tools.instructions import with_tools

_MOST_CHARACTERS_A_TOKEN = 64  # refuses a huge prompt without tokenizing it
_CLOSING_MARKS = ".,;:!?)]}"  # no space stands before these
_READ_OF_A_LONG_TEXT = 768  # tokens around the holes of a text that exceeds the context


@dataclass(frozen=True)
class EncodedPrompt:
    """The token ids around an answer, as plain data. It goes between `before` and `after`."""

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
    # For each hole, or for a continuation: the given characters before it that its first token
    # spells again, and those after it that its last token does. See partial_tokens.py.
    retyped: list[list[str]] = field(default_factory=list)
    unread: list[int] = field(default_factory=lambda: [0, 0])  # characters at each end of `given`
    line_end: str = ""  # of the given text, which the fills take over

    def own_text(self, decoded: str, hole: int = 0) -> str:
        """Turns the text of a hole's tokens, or of a continuation's, into what is added."""
        left, right = self.retyped[hole] if self.retyped else ("", "")
        is_spaced = self.holes and self.holes[hole][0] in self.word_starts
        text = decoded.removeprefix(" " if is_spaced else left).removesuffix(right)
        return re.sub(r"\r*\n|\r", self.line_end, text) if self.line_end else text

    def open(self, length: int) -> Bools:
        """Marks the answer's positions that are to be filled."""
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


def check_ids(ids: Iterable[int], what: str, checkpoint: Checkpoint) -> None:
    known, mask_id = checkpoint.tokenizer.tokens, checkpoint.vocabulary.mask_id
    for token in ids:
        if token not in known or token == mask_id or token >= checkpoint.dimensions.vocab_size:
            cause = "the mask token" if token == mask_id else "not in this model's vocabulary"
            raise UnmaskError(f"The {what}'s token id {token!s:.30} is {cause}.")


def check_unicode(text: str, what: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise UnmaskError(f"The {what} is not valid Unicode text.") from None


def for_answer(
    prompt: Any, checkpoint: Checkpoint, settings: Mapping[str, Any] | None = None
) -> EncodedPrompt:
    """Encodes a prompt. Of the `settings`, the tools and the template's arguments become part of a
    chat. Without any, the prompt is only to be scored, so a half-typed word stays as it is.
    """
    return _prompted(
        prompt, checkpoint, settings or {}, settings is not None and _may_heal(settings)
    )


def _may_heal(settings: Mapping[str, Any]) -> bool:
    """Tells whether the canvas may differ from the text, which pins and constraints refer to."""
    return not (settings.get("pins") or is_constrained(settings))


def _prompted(
    prompt: Any, checkpoint: Checkpoint, settings: Mapping[str, Any], heals: bool
) -> EncodedPrompt:
    toolset, own_arguments = toolset_of(settings), settings.get("template_arguments") or {}
    is_chat = checkpoint.chats and not isinstance(prompt, Raw | TokenIds)
    if toolset and not is_chat:
        raise UnmaskError("tools need a chat model and chat messages, not a text to continue.")
    notices = _unread_arguments(own_arguments, is_chat, checkpoint)
    if isinstance(prompt, TokenIds):
        check_ids(prompt, "prompt", checkpoint)
        return EncodedPrompt([*prompt], closing_ids(checkpoint), continues=True, notices=notices)
    messages, tokenizer = as_messages(prompt), checkpoint.tokenizer
    text = "\n\n".join(message["content"] for message in messages)
    check_text(text, "prompt", checkpoint)
    notices += holes_in_a_prompt(messages[-1]["content"])
    # A word's token holds the space before it, so a trailing space would split the next word.
    if not is_chat:
        tail = _tail_to_retype(text, checkpoint) if heals else ""
        before = [*tokenizer.codec.prefix, *tokenizer.encode(text.rstrip(" ").removesuffix(tail))]
        encoded = EncodedPrompt(before, closing_ids(checkpoint), continues=True, notices=notices)
        return replace(encoded, spaced=text.endswith(" "), retyped=[[tail, ""]] if tail else [])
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
    return EncodedPrompt(
        before + ids, continues=bool(ids), spaced=begun.endswith(" "), notices=notices
    )


def _tail_to_retype(text: str, checkpoint: Checkpoint) -> str:
    tail = half_typed_tail(text, checkpoint.tokenizer)
    return tail if tail != text or checkpoint.family.encoder else ""  # a decoder needs a token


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
) -> EncodedPrompt:
    """Encodes a string with holes marked in it, or `Holes`. With a prompt, it is the answer."""
    if not isinstance(text, str | Holes):
        raise UnmaskError(f"The text to infill must be a string, not {type(text).__name__}.")
    holes, notices = parse(text) if isinstance(text, str) else (text, [])
    given, settings = holes.given, settings or {}
    check_unicode(whole := "".join(given), "text to infill")
    ranges = [[n, n] if isinstance(n, int) else [n[0], n[-1]] for n in holes.sizes]
    lengths = [max(most, 1) for _, most in ranges]
    if sum(lengths) > checkpoint.context:
        raise UnmaskError(f"The holes exceed the model's context of {checkpoint.context:,} tokens.")

    if prompt is None:
        around = EncodedPrompt([*checkpoint.tokenizer.codec.prefix], closing_ids(checkpoint))
    else:
        around = _prompted(prompt, checkpoint, settings, heals=False)
    encoded = EncodedPrompt(
        around.before, around.after, continues=True, given=given, notices=notices
    )
    if any(least < most or not least for least, most in ranges):
        encoded = replace(encoded, ranges=ranges, typed=isinstance(text, str))
    if not is_constrained(settings) and (line_end := re.search(r"\r?\n", whole)):
        encoded = replace(encoded, line_end=line_end[0])
    if _may_heal(settings):
        encoded = _within_the_context(encoded, sum(lengths), holes.most_read, checkpoint)
    else:
        check_text(whole, "text to infill", checkpoint)
    retyped = []
    if _may_heal(settings) and not encoded.ranges:  # with a range, the search asks the model
        retyped = [
            [_tail_to_retype(before, checkpoint), half_typed_head(after, checkpoint.tokenizer)]
            for before, after in pairwise(given)
        ]
    encoded = with_retyped(encoded, retyped, lengths, checkpoint)
    if not checkpoint.family.traits.sees_ahead:
        _check_left_to_right(encoded, checkpoint)
    return encoded


def _within_the_context(
    encoded: EncodedPrompt, masks: int, most_read: int | None, checkpoint: Checkpoint
) -> EncodedPrompt:
    """Leaves the far ends of a text unread, if it is too long. What lies between holes stays."""
    tokenizer, (first, *between, last) = checkpoint.tokenizer, encoded.given
    check_text("".join(between), "text between the holes", checkpoint)
    fixed = (
        masks + len(encoded.before + encoded.after) + sum(map(len, tokenizer.encode_many(between)))
    )
    if (room := checkpoint.context - fixed) < 0:
        raise UnmaskError(
            f"The holes, the text between them and any prompt have {fixed:,} tokens, which exceeds "
            f"the model's context of {checkpoint.context:,}."
        )
    limit = room if most_read is None else min(room, most_read)
    reach = (limit + 1) * _MOST_CHARACTERS_A_TOKEN  # so that a huge text is not tokenized
    before, after = tokenizer.encode_many([first[-reach:], last[:reach]])
    if len(before) + len(after) <= limit and max(len(first), len(last)) <= reach:
        return encoded
    # A cut through a character or a word may cost a few tokens more.
    limit = max(0, min(limit - 8, most_read or _READ_OF_A_LONG_TEXT))
    count = min(len(before), max(limit * 2 // 3, limit - len(after)))
    read = [
        len(tokenizer.decode(ids))
        for ids in (before[len(before) - count :], after[: limit - count])
    ]
    return replace(encoded, unread=[max(0, len(first) - read[0]), max(0, len(last) - read[1])])


def with_retyped(
    encoded: EncodedPrompt,
    retyped: Sequence[Sequence[str]],
    lengths: Sequence[int],
    checkpoint: Checkpoint,
) -> EncodedPrompt:
    """Gives the same infill, with holes of these lengths that spell these characters again."""
    edges, ranges = [[*pair] for pair in retyped], [[*one] for one in encoded.ranges]
    for hole, (left, right) in enumerate(edges):
        if hole and len(edges[hole - 1][1] + left) > len(encoded.given[hole]):
            left = ""  # the hole before has taken those characters
        start = left or " " * encoded.given[hole].endswith(" ")
        apart = start and right and not len(spellers(start, right, checkpoint.tokenizer))
        edges[hole] = [left, "" if apart and lengths[hole] == 1 else right]
        if ranges and (left or right):
            ranges[hole][0] = max(ranges[hole][0], min(2 if apart else 1, lengths[hole]))
    encoded = replace(encoded, retyped=edges if any(map(any, edges)) else [])
    return replace(with_lengths(encoded, lengths, checkpoint), ranges=ranges)


def with_lengths(
    encoded: EncodedPrompt, lengths: Sequence[int], checkpoint: Checkpoint
) -> EncodedPrompt:
    """Gives the same infill with holes of these lengths. A hole of length 0 is gone."""
    given = encoded.given[:1]
    for length, after in zip(lengths, encoded.given[1:], strict=True):
        if length:
            given.append(after)
        elif encoded.typed and (not after or after[0].isspace() or after[0] in _CLOSING_MARKS):
            given[-1] = given[-1].removesuffix(" ") + after
        else:
            given[-1] += after
    read, retyped = [*given], [*compress(encoded.retyped, lengths)]
    read[-1] = read[-1][: len(read[-1]) - encoded.unread[1]]
    read[0] = read[0][encoded.unread[0] :]

    encode, mask_id = checkpoint.tokenizer.encode, checkpoint.vocabulary.mask_id
    template: list[int] = []
    holes, word_starts = [], []
    for hole, length in enumerate(filter(None, lengths)):
        left, right = retyped[hole] if retyped else ("", "")
        template += encode(read[hole].removesuffix(left or " "))
        if not left and read[hole].endswith(" "):  # the hole's first token brings that space
            word_starts.append(len(template))
        holes.append([len(template), len(template) + length])
        template += [mask_id] * length
        read[hole + 1] = read[hole + 1].removeprefix(right)
    template += encode(read[-1])
    encoded = replace(encoded, template=template, given=given, holes=holes, retyped=retyped)
    return replace(encoded, word_starts=word_starts, ranges=[])


def misspellings(encoded: EncodedPrompt, checkpoint: Checkpoint) -> Iterator[tuple[int, Ints]]:
    """Yields each position that retypes given characters, with the ids that would change them."""
    everything = np.arange(checkpoint.dimensions.vocab_size)
    for (start, stop), (left, right) in zip(
        encoded.holes or [[0, 1]], encoded.retyped, strict=False
    ):
        edges = {start: (left, ""), stop - 1: (left if stop - start == 1 else "", right)}
        for position, edge in edges.items():
            if any(edge):
                yield position, np.delete(everything, spellers(*edge, checkpoint.tokenizer))


def check_sees_ahead(checkpoint: Checkpoint, what: str) -> None:
    if not checkpoint.family.traits.sees_ahead:
        raise UnmaskError(
            f"This {checkpoint.family.kind} model cannot {what}, because it does not see the text "
            "to the right of a position; use a bidirectional model, such as LLaDA or ModernBERT."
        )


def _check_left_to_right(encoded: EncodedPrompt, checkpoint: Checkpoint) -> None:
    family = checkpoint.family
    if any(encoded.given[1:]):
        check_sees_ahead(checkpoint, "infill with text after a hole")
    if encoded.ranges:
        check_sees_ahead(checkpoint, "choose the length of a hole")
    if not encoded.before and family.traits.random_noise:
        raise UnmaskError("This model needs a prompt before the text to infill.")
    if not encoded.before and not encoded.holes[0][0]:
        raise UnmaskError(f"This {family.kind} model needs text before the first hole.")
