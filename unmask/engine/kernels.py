"""Numba compiles our kernels at their first use, and keeps them on disk for later processes."""

import logging
from functools import cache
from typing import Any

from numba.core import event

import decoding.choosing.constraint.choice
import decoding.choosing.lattice.guidance
import scorers.tables

_PURPOSES = {
    "decoding.choosing.constraint.": "structured output",
    "decoding.choosing.lattice.": "guidance",
    "scorers.": "guidance",
}


def compile_kernels(constraints: bool = False) -> None:
    """Ahead of their first use."""
    scorers.tables.compile_kernels()
    decoding.choosing.lattice.guidance.compile_kernels()
    if constraints:
        decoding.choosing.constraint.choice.compile_kernels()


@cache
def announce_compiling() -> None:
    """From now on, a wait for the compiler is explained. A kernel from the disk causes none."""
    event.register("numba:compile", _Announcer())


class _Announcer(event.Listener):  # type: ignore[misc]  # Numba has no types
    def __init__(self) -> None:
        self._announced: set[str] = set()

    def on_start(self, started: Any) -> None:
        module = str(started.data["dispatcher"].py_func.__module__)
        purposes = {what for package, what in _PURPOSES.items() if module.startswith(package)}
        for purpose in purposes - self._announced:
            self._announced.add(purpose)
            logging.getLogger("unmask").warning(
                "Compiling the kernels for %s. This takes some seconds, and is done once.", purpose
            )

    def on_end(self, ended: Any) -> None:
        pass
