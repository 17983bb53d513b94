"""A cache in which callers that want the same thing at the same time share one computation."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

Value = TypeVar("Value")


@dataclass
class _Entry(Generic[Value]):
    lock: threading.Lock = field(default_factory=threading.Lock)
    value: Value | None = None


class SharedCache(Generic[Value]):
    """It has no lock of its own, which a forked worker could inherit while it is held."""

    def __init__(self, size: int) -> None:
        self._size, self._entries = size, dict[str, _Entry[Value]]()

    def get(self, key: str, compute: Callable[[], Value]) -> Value:
        entry = self._entries.setdefault(key, _Entry())
        for oldest in [*self._entries][: -self._size]:
            self._entries.pop(oldest, None)
        if entry.value is None:
            with entry.lock:
                if entry.value is None:
                    entry.value = compute()
        return entry.value
