"""Lets a reasoning model think freely before the part of its answer that has a format.

A pattern is an automaton over bytes. In it, the two tokens around a thought are spelled as the two
bytes that UTF-8 never uses, so no text can stand in for them.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from decoding.choosing.constraint.tokens import Spellings
from unmask.constraints.automata import Nfa, reachable

OPENING, CLOSING = b"\xfe", b"\xff"
_NEWLINE = ord("\n")


def with_marks(spelled: Mapping[int, bytes], marks: tuple[int, int] | None) -> Spellings:
    """Returns the tokens' spellings, with those of the tokens that open and close a thought."""
    if marks is None:
        return Spellings.of(spelled)
    texts = {i: text for i, text in spelled.items() if OPENING not in text and CLOSING not in text}
    return replace(Spellings.of(texts | {marks[0]: OPENING, marks[1]: CLOSING}), marks=marks)


def before_content(nfa: Nfa, content: int, end: int, asked: Mapping[str, Any]) -> int:
    """Returns the node at which an answer starts, given the one at which its content does."""
    if "thought" not in asked:
        return content
    thought = nfa.node()
    nfa.edges[thought].append((0, OPENING[0] - 1, thought))
    is_text = "regex" in asked or "one_of" in asked
    if not (is_text or "json_schema" in asked or asked.get("required")):
        nfa.jump(thought, end)  # optional tools ask for no content, so the length may cut a thought
    # Up to two newlines after a thought are not content. So where a format may itself begin with
    # a newline, both must be written.
    firsts = (edge for at in reachable([content], nfa.jumps.__getitem__) for edge in nfa.edges[at])
    is_ambiguous = is_text and any(low <= _NEWLINE <= high for low, high, _ in firsts)
    closed = nfa.chain(thought, CLOSING)
    for gap in [b"\n\n"] if is_ambiguous else [b"", b"\n", b"\n\n"]:
        nfa.jump(nfa.chain(closed, gap), content)
    if asked["thought"] == "open":
        return thought
    start = nfa.node((OPENING[0], OPENING[0], thought))
    nfa.jump(start, content)
    return start


def as_answer(content: str, pattern: Mapping[str, Any]) -> bytes:
    """Returns the bytes of the shortest answer with this content, as the pattern reads them."""
    return (CLOSING + b"\n\n") * (pattern.get("thought") == "open") + content.encode()
