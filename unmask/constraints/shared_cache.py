"""A cache in which callers that want the same thing at the same time share one computation."""

import os
import sys
import threading
from collections.abc import Callable
from functools import cached_property
from typing import Generic, TypeVar

Value = TypeVar("Value")


class SharedCache(Generic[Value]):
    def __init__(self, size: int) -> None:
        self._size, self._entries = size, dict[str, _Computation[Value]]()

    def get(self, key: str, compute: Callable[[], Value]) -> Value:
        entry = self._entries.setdefault(key, _Computation())
        for oldest in [*self._entries][: -self._size]:
            self._entries.pop(oldest, None)
        # A fork copies a held lock, but not the thread that would release it.
        with entry.locks.setdefault(os.getpid(), threading.Lock()):
            if entry.value is None:
                entry.value = compute()
        return entry.value


class _Computation(Generic[Value]):
    def __init__(self) -> None:
        self.locks: dict[int, threading.Lock] = {}  # by process
        self.value: Value | None = None


def _renew_property_locks() -> None:
    """Frees the lock that, in Python 3.11, all instances share for a `cached_property`."""
    for name, module in [*sys.modules.items()]:
        if name.startswith(("decoding.", "unmask.")):
            for kind in (one for one in vars(module).values() if isinstance(one, type)):
                for member in vars(kind).values():
                    if isinstance(member, cached_property):
                        vars(member)["lock"] = threading.RLock()


if sys.version_info < (3, 12) and hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_property_locks)
