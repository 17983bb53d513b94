"""The JSON numbers within some bounds, as automata over their characters."""

import math
from collections.abc import Iterator, Mapping, Sequence
from decimal import Context, Decimal
from functools import lru_cache
from typing import Any

from unmask.constraints.automata import Budget, Dfa
from unmask.constraints.regexes import matching

MOST_REMAINDERS = 1000  # a larger multipleOf is left to the guard
_WHOLE = r"(?:0|[1-9]\d*)"
_BELOW_ONE = r"[1-9](?:\.\d+)?[eE]-0?[1-9]\d?"  # as Python and JavaScript write 0.00000001
_EXACT = Context(prec=1000)
_ENDLESS = Decimal("Infinity")


def numbers(
    schemas: Sequence[Mapping[str, Any]], whole: bool, budget: Budget
) -> tuple[list[tuple[bytes, Dfa]], bool]:
    """Returns each sign with what may follow it, and whether `multipleOf` needs a test."""
    least = max((b for s in schemas for b in _bounds(s, "inimum", 1, whole)), default=-_ENDLESS)
    most = min((b for s in schemas for b in _bounds(s, "aximum", -1, whole)), default=_ENDLESS)
    steps = [schema["multipleOf"] for schema in schemas if "multipleOf" in schema]
    counted = [int(step) for step in steps if whole and step % 1 == 0 and step <= MOST_REMAINDERS]

    places = min((max(-int(Decimal(repr(s)).as_tuple().exponent), 1) for s in steps), default="")
    written = _WHOLE if whole else rf"{_WHOLE}(?:\.\d{{1,{places}}})?"
    if not (whole or steps) and (least, most) == (-_ENDLESS, _ENDLESS):
        written += r"(?:[eE][+-]?\d+)?"
    unsigned = _syntax(written)
    for step in counted:
        unsigned = unsigned.intersection(_multiples(step, budget), budget)

    found = []
    for sign, low, high in (b"", least, most), (b"-", most.copy_negate(), least.copy_negate()):
        if high < 0 or (sign and high == 0):
            continue
        own = unsigned
        if low > 0:
            own = own.intersection(_compared(low, 1, budget), budget)
        if high < _ENDLESS:
            own = own.intersection(_compared(high, -1, budget), budget)
        found += [(sign, own)] * (not own.is_empty)
        if not (whole or steps) and low <= 0 and high >= 1 and "e" not in written:
            found.append((sign, _syntax(_BELOW_ONE)))
    return found, len(counted) < len(steps)


@lru_cache(16)
def _syntax(written: str) -> Dfa:
    return matching(written, Budget())


def _bounds(schema: Mapping[str, Any], name: str, inward: int, whole: bool) -> Iterator[Decimal]:
    """Yields inclusive bounds that still hold after the number has been read as a float."""
    plain, exclusive = schema.get(f"m{name}"), schema.get(f"exclusiveM{name}")
    if isinstance(exclusive, bool):  # draft 4
        plain, exclusive = (None, plain) if exclusive else (plain, None)
    for bound, is_strict in (plain, False), (exclusive, True):
        if bound is None:
            continue
        if whole:
            rounded = math.ceil(bound) if inward > 0 else math.floor(bound)
            yield Decimal(rounded + inward * (is_strict and rounded == bound))
        elif abs(bound) >= 2**53:
            nearest = float(Decimal(bound))
            if is_strict or nearest != bound:
                nearest = math.nextafter(nearest, inward * math.inf)
            yield Decimal(nearest)
        else:
            exact = Decimal(repr(bound))
            margin = Decimal(inward * is_strict).scaleb(exact.adjusted() - 14)
            yield _EXACT.add(exact, margin)


def _compared(bound: Decimal, side: int, budget: Budget) -> Dfa:
    """Accepts unsigned decimals at the bound or on that side of it: 1 above, -1 below."""
    before, _, after = f"{bound.copy_abs():f}".partition(".")
    after = after.rstrip("0")
    # A state: whether the point has been read, the digits read since, and the comparison so far.
    State = tuple[bool, int, int]

    def so_far(state: State) -> int:
        in_fraction, count, order = state
        return order if in_fraction or count == len(before) else 1 if count > len(before) else -1

    def expand(state: State) -> Iterator[tuple[int, int, State]]:
        in_fraction, count, order = state
        if not in_fraction:
            yield ord("."), ord("."), (True, 0, so_far(state))
        own = ord((after if in_fraction else before)[count : count + 1] or "0")
        for digit in b"0123456789":
            then = order or (digit > own) - (digit < own)
            if in_fraction:
                yield digit, digit, (True, 0 if then else min(count + 1, len(after)), then)
            else:
                is_longer = count >= len(before)
                yield (
                    digit,
                    digit,
                    (False, len(before), 1) if is_longer else (False, count + 1, then),
                )

    def accepts(state: State) -> bool:
        unread = after[state[1] :] if state[0] else after
        return (so_far(state) or -bool(unread)) in (0, side)

    return Dfa.explore((False, 0, 0), expand, accepts, budget)


def _multiples(step: int, budget: Budget) -> Dfa:
    def expand(left: int) -> list[tuple[int, int, int]]:
        return [(48 + digit, 48 + digit, (10 * left + digit) % step) for digit in range(10)]

    return Dfa.explore(0, expand, lambda left: left == 0, budget)
