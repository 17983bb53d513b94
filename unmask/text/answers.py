"""An answer's ids, as the text that a user reads.

An answer is an optional thought, and then the content. The prompt may have opened the thought.
"""

from collections.abc import Callable
from typing import Any, Literal

from unmask.models.checkpoint import Checkpoint
from unmask.text.encoded_prompt import EncodedPrompt


def answer_and_reasoning(
    ids: list[int], encoded: EncodedPrompt, checkpoint: Checkpoint
) -> tuple[str, str]:
    """Returns the content and the thought. Both stop before an ending, and leave masks out."""
    if encoded.template is not None:
        # The given strings are used as typed: a tokenizer may not give them back exactly.
        fills = [hole["text"] for hole in filled_holes(ids, encoded, checkpoint)]
        return encoded.given[0] + "".join(map(str.__add__, fills, encoded.given[1:])), ""

    ids, text_of = _before_the_ending(ids, encoded, checkpoint), _decoder(encoded, checkpoint)
    size = thought_length(ids, encoded, checkpoint)
    if not size:
        return encoded.own_text(text_of(ids)), ""
    marks, label = reasoning_marks(checkpoint) or (), checkpoint.family.reasoning_label
    thought, content = text_of([i for i in ids[:size] if i not in marks]), text_of(ids[size:])
    # A continuation's white space may belong to a format, apart from the usual blank line.
    exact = content.removeprefix("\n").removeprefix("\n")
    thought = "" if label.startswith(thought) else thought.removeprefix(label).strip()
    return exact if encoded.continues else content.lstrip(), thought


def thought_length(ids: list[int], encoded: EncodedPrompt, checkpoint: Checkpoint) -> int:
    """Counts the tokens of the thought, with its marks. One that is never closed takes them all."""
    marks, state = reasoning_marks(checkpoint), thought_state(encoded, checkpoint)
    if not (marks and state):
        return 0
    text_of = _decoder(encoded, checkpoint)
    first = next((token for token in ids if token in marks or text_of([token]).strip()), None)
    if state != "open" and first != marks[0]:
        return 0
    return ids.index(marks[1]) + 1 if marks[1] in ids else len(ids)


def thought_state(
    encoded: EncodedPrompt, checkpoint: Checkpoint
) -> Literal["open", "optional"] | None:
    """Says whether the prompt has opened a thought, leaves that to the model, or rules it out."""
    marks = reasoning_marks(checkpoint)
    if marks is None or encoded.template is not None:
        return None
    prompt = encoded.before
    last = next((at for at in reversed(range(len(prompt))) if prompt[at] in marks), None)
    if last is None or not checkpoint.tokenizer.control_ids.isdisjoint(prompt[last + 1 :]):
        return "optional"  # any mark belongs to an earlier turn
    return "open" if prompt[last] == marks[0] else None  # an empty thought switches thinking off


def reasoning_marks(checkpoint: Checkpoint) -> tuple[int, int] | None:
    """Returns the tokens that open and close a thought, if the model has them."""
    vocab, names = checkpoint.tokenizer.codec.vocab, checkpoint.family.reasoning_tokens
    return (vocab[names[0]], vocab[names[1]]) if names and vocab.keys() >= {*names} else None


def filled_holes(
    ids: list[int], encoded: EncodedPrompt, checkpoint: Checkpoint
) -> list[dict[str, Any]]:
    """Returns what stands in each hole of an infill, as `Result.holes` has it."""
    ids, text_of = _before_the_ending(ids, encoded, checkpoint), _decoder(encoded, checkpoint)
    holes = []
    for hole, (start, stop) in enumerate(encoded.holes):
        text = encoded.own_text(text_of(fill := ids[start:stop]), hole)
        holes.append({"length": len(fill), "text": text, "score": None, "alternatives": []})
    return holes


def _before_the_ending(ids: list[int], encoded: EncodedPrompt, checkpoint: Checkpoint) -> list[int]:
    return ids[: checkpoint.vocabulary.ending_with(encoded.borrowed_ending).first_ending(ids)]


def _decoder(encoded: EncodedPrompt, checkpoint: Checkpoint) -> Callable[[list[int]], str]:
    tokenizer, mask_id = checkpoint.tokenizer, checkpoint.vocabulary.mask_id
    decode = tokenizer.decode_continuation if encoded.continues else tokenizer.decode
    return lambda ids: decode([token for token in ids if token != mask_id])
