"""Keeps the garbage collector out of the imports."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collecting() -> Iterator[None]:
    """Imports make half a million objects that last. Looking for garbage among them, then and at
    the exit, would slow a first answer.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
