"""Numba compiles our kernels at their first use, and keeps them on disk for later processes."""

from importlib import import_module

import decoding.choosing.constraint.choice
import decoding.choosing.lattice.guidance
import scorers.tables


def compile_kernels(constraints: bool = False) -> None:
    """Compiles or loads them now, so that no fork copies the lock of a compiler or an import."""
    scorers.tables.compile_kernels()
    decoding.choosing.lattice.guidance.compile_kernels()
    if constraints:
        import_module("unmask.constraints.compiler")
        decoding.choosing.constraint.choice.compile_kernels()
