"""Banned phrases as a guard, so that a constrained answer never sets out on a way to one."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from decoding.choosing.constraint.automaton import Guard
from decoding.rules.bans import Finder

_LOOK_BACK = 4  # bytes, for a phrase that was followed by only a part of a character


@dataclass(frozen=True)
class PhraseGuard:
    """Its state is the end of the text so far, and the state of the format's own guard."""

    find: Finder
    inner: Guard | None

    @property
    def start(self) -> Hashable:
        return b"", self.inner.start if self.inner else ()

    def after(self, state: Any, text: bytes) -> Hashable | None:
        tail, inner = state
        if self.inner and (inner := self.inner.after(inner, text)) is None:
            return None
        whole = tail + text
        for _, _, stop in self.find.spans(whole):
            # Until a character follows, the phrase may still become a longer word.
            if stop > len(tail) - _LOOK_BACK and whole[stop:].decode(errors="ignore"):
                return None
        return whole[-self.find.longest :], inner

    def accepts(self, state: Any) -> bool:
        tail, inner = state
        ends_in_one = any(span.stop == len(tail) for span in self.find.spans(tail))
        return not ends_in_one and (not self.inner or self.inner.accepts(inner))
