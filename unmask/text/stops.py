"""Stop strings."""

from collections.abc import Sequence


def first_stop(text: str, stops: Sequence[str]) -> int | None:
    return min((at for stop in stops if (at := text.find(stop)) >= 0), default=None)


def undecided_from(text: str, stops: Sequence[str]) -> int:
    """Finds where a stop may begin that more text would complete."""
    starts = range(max(0, len(text) - max(map(len, stops), default=0) + 1), len(text))
    begun = (at for at in starts if any(s != text[at:] and s.startswith(text[at:]) for s in stops))
    return next(begun, len(text))


def is_stopped(text: str, stops: Sequence[str]) -> bool:
    """Says whether the text is cut at the same place whatever follows."""
    at = first_stop(text, stops)
    return at is not None and at <= undecided_from(text.rstrip("\ufffd"), stops)
