"""Turns a pattern into an automaton over bytes, with outlines-core.

That has no limit on its time or memory, so this runs as a program of its own, and imports little:
`{"regex"}` or `{"schema"}` on standard input, and the automaton or `{"error"}` on standard output.
"""

import json
import re
import sys
from contextlib import suppress
from typing import Any

MOST_STATES = 4096
_CPU_SECONDS, _BYTES = 1, 900_000_000
# outlines-core stops at a pattern's first match, which loses "ab" from a|ab. So every text gets a
# NUL at its end, and may hold no other.
_END = 0
_ASCII = {r"\d": "0-9", r"\w": "0-9A-Za-z_"}
_PARTS = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|(?:^|(?<=[(|:)]))\^|\$(?=[)|]|$)", re.DOTALL)


def _simplified(pattern: str) -> str:
    """Without anchors, and with ASCII digits and letters: Unicode's take hundreds of states."""

    def replaced(found: re.Match[str]) -> str:
        part = found[0]
        if part in ("^", "$", r"\A", r"\Z", r"\z"):
            return ""
        if part.startswith("[") and not part.startswith("[^"):
            return re.sub(r"\\.", lambda escape: _ASCII.get(escape[0], escape[0]), part)
        return f"[{_ASCII[part]}]" if part in _ASCII else part

    return _PARTS.sub(replaced, pattern)


def automaton(asked: dict[str, Any]) -> dict[str, Any]:
    """`kinds` has each byte's column of `targets`. State 0 is the first, and -1 is none."""
    from outlines_core import Index, Vocabulary
    from outlines_core.json_schema import build_regex_from_schema

    pattern = asked["regex"] if "regex" in asked else build_regex_from_schema(asked["schema"])
    each_byte = Vocabulary(256, {bytes([byte]): [byte] for byte in range(256)})
    index = Index(f"(?:{_simplified(pattern)})\\x00", each_byte)
    moves, finals = index.get_transitions(), index.get_final_states()
    states = [index.get_initial_state()]
    numbers = {states[0]: 0}
    for state in states:
        for byte, after in moves.get(state, {}).items():
            if _END < byte < 256 and after not in numbers:
                numbers[after] = len(states)
                states.append(after)
        if len(states) > MOST_STATES:
            raise MemoryError
    rows = [moves.get(state, {}) for state in states]
    columns = [(-1,) * len(rows)]
    columns += [tuple(numbers.get(row.get(byte, -1), -1) for row in rows) for byte in range(1, 256)]
    distinct = {column: kind for kind, column in enumerate(dict.fromkeys(columns))}
    return {
        "kinds": [distinct[column] for column in columns],
        "targets": [*map(list, distinct)],
        "accepting": [row.get(_END) in finals for row in rows],
    }


if __name__ == "__main__":
    with suppress(ImportError, ValueError):  # Windows has no such limits, and macOS not the last
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_CPU, (_CPU_SECONDS, _CPU_SECONDS))
        resource.setrlimit(resource.RLIMIT_AS, (_BYTES, _BYTES))
    try:
        print(json.dumps(automaton(json.load(sys.stdin))))
    except (ValueError, TypeError) as error:
        print(json.dumps({"error": str(error)}))
