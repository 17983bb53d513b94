"""An answer's ids, as the text that a user reads."""

from collections.abc import Callable
from typing import Any

from unmask.models.checkpoint import Checkpoint
from unmask.text.framing import Framing


def answer_and_reasoning(
    ids: list[int], framing: Framing, checkpoint: Checkpoint
) -> tuple[str, str]:
    """Both stop before the first ending, and leave masks out."""
    if framing.template is not None:
        # The given strings are used as typed: a tokenizer may not give them back exactly.
        fills = [hole["text"] for hole in filled_holes(ids, framing, checkpoint)]
        return framing.given[0] + "".join(map(str.__add__, fills, framing.given[1:])), ""

    ids, text_of = _before_the_ending(ids, framing, checkpoint), _decoder(framing, checkpoint)
    opening, closing = reasoning_marks(ids, framing, checkpoint) or (-1, -1)
    if opening not in ids and closing not in ids:
        return text_of(ids), ""
    end = ids.index(closing) if closing in ids else len(ids)
    thought = [token for token in ids[:end] if token != opening]
    return text_of(ids[end + 1 :]).lstrip(), text_of(thought).removeprefix(
        checkpoint.family.reasoning_label
    ).strip()


def filled_holes(ids: list[int], framing: Framing, checkpoint: Checkpoint) -> list[dict[str, Any]]:
    """What stands in each hole of an infill, as `Result.holes` has it."""
    ids, text_of = _before_the_ending(ids, framing, checkpoint), _decoder(framing, checkpoint)
    holes, word_starts = [], {*framing.word_starts}
    for start, stop in framing.holes:
        text = text_of(fill := ids[start:stop]).removeprefix(" " * (start in word_starts))
        holes.append({"length": len(fill), "text": text, "score": None, "alternatives": []})
    return holes


def _before_the_ending(ids: list[int], framing: Framing, checkpoint: Checkpoint) -> list[int]:
    return ids[: checkpoint.vocabulary.ending_with(framing.borrowed_ending).first_ending(ids)]


def _decoder(framing: Framing, checkpoint: Checkpoint) -> Callable[[list[int]], str]:
    tokenizer, mask_id = checkpoint.tokenizer, checkpoint.vocabulary.mask_id
    decode = tokenizer.decode_continuation if framing.continues else tokenizer.decode
    return lambda ids: decode([token for token in ids if token != mask_id])


def reasoning_marks(
    ids: list[int], framing: Framing, checkpoint: Checkpoint
) -> tuple[int, int] | None:
    """The tokens around reasoning, if an answer that begins with these ids may hold any."""
    family, vocab = checkpoint.family, checkpoint.tokenizer.codec.vocab
    opening, closing = [vocab.get(name, -1) for name in family.reasoning_tokens or ()] or (-1, -1)
    marks = [token for token in (*framing.before, *ids[:1]) if token in (opening, closing)]
    is_open = family.reasons_unasked or marks[-1:] == [opening]
    return (opening, closing) if is_open and max(opening, closing) >= 0 else None
