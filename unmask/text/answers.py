"""An answer's ids, as the text that a user reads."""

from unmask.models.checkpoint import Checkpoint
from unmask.text.framing import Framing


def answer_and_reasoning(
    ids: list[int], framing: Framing, checkpoint: Checkpoint
) -> tuple[str, str]:
    """Both stop before the first ending, and leave masks out."""
    tokenizer, vocabulary = (
        checkpoint.tokenizer,
        checkpoint.vocabulary.ending_with(framing.borrowed_ending),
    )
    decode = tokenizer.decode_continuation if framing.continues else tokenizer.decode
    ids = ids[: vocabulary.first_ending(ids)]

    def text_of(span: list[int]) -> str:
        return decode([token for token in span if token != vocabulary.mask_id])

    if framing.template is not None:
        # The given strings are used as typed: a tokenizer may not give them back exactly.
        text = framing.given[0]
        for (start, stop), after in zip(framing.holes, framing.given[1:], strict=True):
            filled = text_of(ids[start:stop])
            text += (filled.removeprefix(" ") if start in framing.word_starts else filled) + after
        return text, ""

    opening, closing = reasoning_marks(ids, framing, checkpoint) or (-1, -1)
    if opening not in ids and closing not in ids:
        return text_of(ids), ""
    end = ids.index(closing) if closing in ids else len(ids)
    thought = [token for token in ids[:end] if token != opening]
    return text_of(ids[end + 1 :]).lstrip(), text_of(thought).removeprefix(
        checkpoint.family.reasoning_label
    ).strip()


def reasoning_marks(
    ids: list[int], framing: Framing, checkpoint: Checkpoint
) -> tuple[int, int] | None:
    """The tokens around reasoning, if an answer that begins with these ids may hold any."""
    family, vocab = checkpoint.family, checkpoint.tokenizer.codec.vocab
    opening, closing = [vocab.get(name, -1) for name in family.reasoning_tokens or ()] or (-1, -1)
    marks = [token for token in (*framing.before, *ids[:1]) if token in (opening, closing)]
    is_open = family.reasons_unasked or marks[-1:] == [opening]
    return (opening, closing) if is_open and max(opening, closing) >= 0 else None
