"""Run, see and compare masked-diffusion decoding.

The names in `__all__` are the public API. Every module inside this package is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from unmask._version import __version__ as __version__
from unmask.errors import EngineStopped, SettingsError, UnmaskError
from unmask.settings.parts import commit_rule, logits_processor, order, pair_score, reopen_rule

if TYPE_CHECKING:
    from decoding.rules.step_view import StepView
    from decoding.steps import Step
    from unmask.batch.report import Report
    from unmask.editing.doubts import Suggestion
    from unmask.own_denoiser import decode_ids
    from unmask.pipeline import Pipeline, evaluate, load
    from unmask.runs.results import Frame, Result
    from unmask.runs.run import Run
    from unmask.states import State
    from unmask.tools.calls import ToolCall

__all__ = [
    "EngineStopped",
    "Frame",
    "Pipeline",
    "Report",
    "Result",
    "Run",
    "SettingsError",
    "State",
    "Step",
    "StepView",
    "Suggestion",
    "ToolCall",
    "UnmaskError",
    "commit_rule",
    "decode_ids",
    "evaluate",
    "load",
    "logits_processor",
    "order",
    "pair_score",
    "reopen_rule",
]
_HOMES = {
    "Report": "unmask.batch.report",
    "Step": "decoding.steps",
    "StepView": "decoding.rules.step_view",
    "ToolCall": "unmask.tools.calls",
    "decode_ids": "unmask.own_denoiser",
}


def __getattr__(name: str) -> Any:
    """Imports torch only when it is needed, so that `unmask --help` answers at once."""
    if name not in __all__:
        raise AttributeError(f"module 'unmask' has no attribute {name!r}")
    return getattr(import_module(_HOMES.get(name, "unmask.pipeline")), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
