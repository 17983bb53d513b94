"""What is measured of one answer."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from itertools import pairwise
from typing import Any

from unmask.batch.judge import Judge
from unmask.batch.prompts import Entry
from unmask.errors import UnmaskError
from unmask.models.checkpoint import Checkpoint
from unmask.text.encoded_prompt import EncodedPrompt, for_infill, with_lengths

TITLES = {
    "judge_loss": "Judge's loss",
    "doubled": "Doubled tokens",
    "distinct_bigrams": "Distinct bigrams",
    "match": "Match",
    "contains": "Contains",
    "token_accuracy": "Token accuracy",
    "length": "Length",
    "forwards": "Forwards",
    "tokens_read": "Tokens read",
    "seconds": "Seconds a batch",
}
_NUMBER = re.compile(r"(?:(?<![\w)])-)?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?")


def measure(
    entry: Entry, result: Mapping[str, Any], checkpoint: Checkpoint, judge: Judge | None
) -> dict[str, float | None]:
    """Measures an answer, with None where a measure does not apply."""
    ids = result["token_ids"][: checkpoint.vocabulary.first_ending(result["token_ids"])]
    infill = entry.fields.get("infill")
    spans, accuracy = [ids], None
    before = "\n\n".join(message.get("content") or "" for message in entry.messages or [])
    if infill:
        encoded = for_infill(infill, entry.messages, checkpoint)
        spans = _fills(ids, encoded, result, checkpoint)
        accuracies = [_token_accuracy(spans, encoded, one, checkpoint) for one in accepted(entry)]
        accuracy = max(accuracies, default=None)
    before = before.rstrip(" ") + "\n\n" * bool(before and (checkpoint.chats or infill))
    pairs = [pair for span in spans for pair in pairwise(span)]
    return {
        "judge_loss": judge.loss(before, result["text"]) if judge else None,
        "doubled": sum(a == b for a, b in pairs) / len(pairs) if pairs else None,
        "distinct_bigrams": len(set(pairs)) / len(pairs) if pairs else None,
        **text_measures(entry, result["text"]),
        "token_accuracy": accuracy,
        "length": sum(map(len, spans)),
        "forwards": result["forwards"],
        "seconds": result["seconds"],
    }


def _fills(
    ids: list[int], encoded: EncodedPrompt, result: Mapping[str, Any], checkpoint: Checkpoint
) -> list[list[int]]:
    """Returns each hole's tokens. A hole that chose its own length may have none."""
    if not encoded.ranges:
        return [ids[start:stop] for start, stop in encoded.holes]
    lengths = [hole["length"] for hole in result["holes"]]
    places = iter(with_lengths(encoded, lengths, checkpoint).holes)
    return [ids[slice(*next(places))] if length else [] for length in lengths]


def accepted(entry: Entry) -> list[str]:
    """Lists an entry's right answers. Its `answer` is one, or a list of them."""
    answer = entry.fields.get("answer")
    listed = [*answer] if isinstance(answer, list | tuple) else [answer]
    if isinstance(answer, str) and answer.startswith('["'):  # a list in a spreadsheet's cell
        with suppress(ValueError, RecursionError):
            listed += json.loads(answer)
    return [str(one) for one in listed if one is not None and str(one).strip()]


def text_measures(entry: Entry, text: str) -> dict[str, float | None]:
    answers = accepted(entry)
    return {
        name: float(any(test(text, one) for one in answers)) if answers else None
        for name, test in (("match", matches), ("contains", contains))
    }


def contains(text: str, expected: str) -> bool:
    """Looks anywhere and in any case, but not inside a longer word or number."""
    if _NUMBER.fullmatch(expected.strip()):
        return _numbers(expected)[0] in _numbers(text)
    words = r"\s+".join(map(re.escape, expected.casefold().split()))
    return bool(re.search(rf"(?<![a-z0-9]){words}(?![a-z0-9])", text.casefold()))


def _numbers(text: str) -> list[Decimal]:
    return [Decimal(number.replace(",", "")) for number in _NUMBER.findall(text)]


def matches(text: str, expected: str) -> bool:
    """Compares a number with the text's last one, and words with all of it, in any case."""
    if _NUMBER.fullmatch(expected.strip()):
        return _numbers(text)[-1:] == _numbers(expected)
    return text.casefold().rstrip(". \n").split() == expected.casefold().rstrip(". \n").split()


def _token_accuracy(
    spans: list[list[int]], encoded: EncodedPrompt, whole: str, checkpoint: Checkpoint
) -> float:
    """Returns the share of right tokens. `whole` is the true text, with its holes filled."""
    first, *between, last = encoded.given
    rest, fills = whole.removeprefix(first).removesuffix(last), []
    for given in between:
        fill, _, rest = rest.partition(given) if given else (rest, "", "")
        fills.append(fill)
    fills.append(rest)
    if first + "".join(map(str.__add__, fills, encoded.given[1:])) != whole:
        raise UnmaskError("The answer must be the whole text, with its holes filled.")
    right = positions = 0
    for span, fill, (start, stop) in zip(spans, fills, encoded.holes, strict=True):
        truth = checkpoint.tokenizer.encode(" " * (start in encoded.word_starts) + fill)
        right += sum(a == b for a, b in zip(span, truth, strict=False))
        positions += max(len(span), len(truth)) if encoded.ranges else stop - start
    return right / positions if positions else 1.0
