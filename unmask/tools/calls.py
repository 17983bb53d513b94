"""How a call is written in an answer, and how it is read back."""

import json
import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

OPENING, CLOSING = "<tool_call>", "</tool_call>"

_HEAD = re.compile(OPENING + r'\s*\{\s*"name"\s*:\s*"([^"]*)"\s*,\s*"arguments"\s*:\s*(?=\{)')
_STRING_OR_BRACE = re.compile(r'"(?:[^"\\]|\\.)*"?|[{}]', re.DOTALL)


@dataclass(frozen=True)
class ToolCall:
    """A call that the model asks for. Running it is up to the caller."""

    name: str
    arguments: dict[str, Any]


class WrittenCall(NamedTuple):
    name: str
    arguments: str  # JSON as the model wrote it, or the start of that
    is_whole: bool


def written(name: str, arguments: dict[str, Any]) -> str:
    call = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)
    return f"{OPENING}\n{call}\n{CLOSING}"


def text_and_calls(answer: str) -> tuple[str, list[ToolCall]]:
    """Splits an answer into the text before its first call, and its finished calls."""
    text, found = read_answer(answer, is_whole=True)
    calls = []
    for call in found:
        with suppress(ValueError):  # a run that time ended may have gaps, too
            calls.append(ToolCall(call.name, json.loads(call.arguments, parse_float=_finite)))
    return text, calls


def _finite(number: str) -> float:
    """Reads a number as the nearest finite float, since JSON cannot hold Infinity."""
    return max(-sys.float_info.max, min(float(number), sys.float_info.max))


def read_answer(answer: str, is_whole: bool) -> tuple[str, list[WrittenCall]]:
    """Parses text and calls. Of a partial answer, it gives only what can no longer change."""
    head = _HEAD.search(answer)
    if head:
        text = answer[: head.start()].rstrip()
    else:
        text = answer if is_whole else answer[: _possible_start(answer)].rstrip()
    calls = []
    while head:
        end = _end_of_object(answer, head.end())
        calls.append(WrittenCall(head[1], answer[head.end() : end], is_whole=end is not None))
        head = _HEAD.search(answer, end) if end else None
    return text, calls


def _possible_start(answer: str) -> int:
    """Finds where a call has begun, or may have."""
    if OPENING in answer:
        return answer.index(OPENING)
    last = answer.rfind(OPENING[0])
    return last if last >= 0 and OPENING.startswith(answer[last:]) else len(answer)


def _end_of_object(answer: str, start: int) -> int | None:
    """Finds the end of a JSON object. Braces and tags inside strings do not count."""
    depth = 0
    for token in _STRING_OR_BRACE.finditer(answer, start):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if not depth:
            return token.end()
    return None
