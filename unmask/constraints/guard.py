"""Runs a grammar with a memory, for what would take an automaton too many states.

The automaton is the same grammar with every action left out, so it accepts more.
"""

import json
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from unmask.constraints.automata import Nfa

_MOST_THREADS = 128  # readings of an ambiguous text; dropping some can only reject more


class Memory(NamedTuple):
    stack: tuple[int, ...] = ()  # counts, and the places to return to
    marks: tuple[int, ...] = ()  # where on the tape each value under test begins
    tape: bytes = b""  # the text since the first mark


Action = Callable[[Memory], Memory | None]
Threads = tuple[tuple[int, Memory], ...]


def push(value: int) -> Action:
    return lambda memory: Memory((*memory.stack, value), *memory[1:])


def pop(only: int | None = None) -> Action:
    def action(memory: Memory) -> Memory | None:
        return Memory(memory.stack[:-1], *memory[1:]) if only in (None, memory.stack[-1]) else None

    return action


def count_up_to(most: int) -> Action:
    def action(memory: Memory) -> Memory | None:
        *below, count = memory.stack
        return Memory((*below, count + 1), *memory[1:]) if count < most else None

    return action


def mark(memory: Memory) -> Memory:
    return memory._replace(marks=(*memory.marks, len(memory.tape)))


def unmark(memory: Memory) -> Memory:
    marks = memory.marks[:-1]
    return Memory(memory.stack, marks, memory.tape if marks else b"")


def require(holds: Callable[[Any], bool], closing: bytes = b"") -> Action:
    """Tests the value that was written since the last mark, with `closing` added."""

    def action(memory: Memory) -> Memory | None:
        return memory if holds(json.loads(memory.tape[memory.marks[-1] :] + closing)) else None

    return action


class StackGuard:
    def __init__(self, nfa: Nfa, start: int, end: int) -> None:
        self._nfa, self._end = nfa, end
        self.start = self._closure([(start, Memory())])

    def after(self, state: Threads, text: bytes) -> Threads | None:
        edges = self._nfa.edges
        for byte in text:
            state = self._closure(
                (to, Memory(*memory[:2], memory.tape + bytes([byte])) if memory.marks else memory)
                for node, memory in state
                for low, high, to in edges[node]
                if low <= byte <= high
            )
        return state or None

    def accepts(self, state: Threads) -> bool:
        return any(node == self._end for node, _ in state)

    def _closure(self, arrived: Iterable[tuple[int, Memory]]) -> Threads:
        nfa, threads = self._nfa, [*dict.fromkeys(arrived)]
        seen = {*threads}
        for node, memory in threads:
            for target in nfa.jumps[node]:
                after = nfa.actions[target](memory) if target in nfa.actions else memory
                if after is not None and (target, after) not in seen:
                    seen.add((target, after))
                    threads.append((target, after))
        kept = [one for one in threads if nfa.edges[one[0]] or one[0] == self._end]
        return tuple(kept[:_MOST_THREADS])
