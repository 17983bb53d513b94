"""Run, see and compare masked-diffusion decoding.

The names in `__all__` are the public API. Every module inside this package is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from unmask.errors import SettingsError, UnmaskError

if TYPE_CHECKING:
    from decoding.steps import Step
    from unmask.pipeline import Pipeline, decode_ids, load
    from unmask.runs.results import Frame, Result

__version__ = "0.1.0"
__all__ = [
    "Frame",
    "Pipeline",
    "Result",
    "SettingsError",
    "Step",
    "UnmaskError",
    "decode_ids",
    "load",
]


def __getattr__(name: str) -> Any:
    """Imports torch only when it is needed, so that `unmask --help` answers at once."""
    if name not in __all__:
        raise AttributeError(f"module 'unmask' has no attribute {name!r}")
    return getattr(import_module("unmask.pipeline"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
