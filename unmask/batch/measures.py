"""What is measured of one answer."""

import re
from collections.abc import Mapping
from decimal import Decimal
from itertools import pairwise
from typing import Any

from unmask.batch.jobs import PromptRow
from unmask.batch.judge import Judge
from unmask.errors import UnmaskError
from unmask.models.checkpoint import Checkpoint
from unmask.text.framing import Framing, for_infill

TITLES = {
    "judge_loss": "Judge's loss",
    "doubled": "Doubled tokens",
    "distinct_bigrams": "Distinct bigrams",
    "match": "Match",
    "token_accuracy": "Token accuracy",
    "length": "Length",
    "forwards": "Forwards",
    "seconds": "Seconds a batch",
}
_NUMBER = re.compile(r"(?:(?<![\w)])-)?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?")


def measure(
    row: PromptRow, result: Mapping[str, Any], checkpoint: Checkpoint, judge: Judge | None
) -> dict[str, float | None]:
    """None where a measure does not apply."""
    ids = result["token_ids"][: checkpoint.vocabulary.first_ending(result["token_ids"])]
    expected, infill = row.fields.get("answer"), row.fields.get("infill")
    expected = None if expected in (None, "") else str(expected)
    spans, accuracy = [ids], None
    before = "\n\n".join(message["content"] for message in row.messages or [])
    if infill:
        framing = for_infill(infill, row.messages, checkpoint)
        spans = [ids[start:stop] for start, stop in framing.holes]
        accuracy = _token_accuracy(spans, framing, expected, checkpoint) if expected else None
    before = before.rstrip(" ") + "\n\n" * bool(before and (checkpoint.chats or infill))
    pairs = [pair for span in spans for pair in pairwise(span)]
    return {
        "judge_loss": judge.loss(before, result["text"]) if judge else None,
        "doubled": sum(a == b for a, b in pairs) / len(pairs) if pairs else None,
        "distinct_bigrams": len(set(pairs)) / len(pairs) if pairs else None,
        "match": None if expected is None else float(matches(result["text"], expected)),
        "token_accuracy": accuracy,
        "length": sum(map(len, spans)),
        "forwards": result["forwards"],
        "seconds": result["seconds"],
    }


def matches(text: str, expected: str) -> bool:
    """A number must be the text's last number. Words must be all of it, in any case."""
    if _NUMBER.fullmatch(expected.strip()):
        numbers = [Decimal(n.replace(",", "")) for n in _NUMBER.findall(f"{text} {expected}")]
        return len(numbers) > 1 and numbers[-2] == numbers[-1]
    return text.casefold().rstrip(". \n").split() == expected.casefold().rstrip(". \n").split()


def _token_accuracy(
    spans: list[list[int]], framing: Framing, whole: str, checkpoint: Checkpoint
) -> float:
    """`whole` is the true text, with its holes filled."""
    first, *between, last = framing.given
    rest, fills = whole.removeprefix(first).removesuffix(last), []
    for given in between:
        fill, _, rest = rest.partition(given) if given else (rest, "", "")
        fills.append(fill)
    fills.append(rest)
    if first + "".join(map(str.__add__, fills, framing.given[1:])) != whole:
        raise UnmaskError("The answer must be the whole text, with its holes filled.")
    right = 0
    for span, fill, (start, _) in zip(spans, fills, framing.holes, strict=True):
        truth = checkpoint.tokenizer.encode(" " * (start in framing.word_starts) + fill)
        right += sum(a == b for a, b in zip(span, truth, strict=False))
    return right / sum(stop - start for start, stop in framing.holes)
