"""The settings that ask for structured output, as one pattern."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from unmask.constraints.shared_cache import SharedCache
from unmask.errors import SettingsError
from unmask.files.stamps import digest
from unmask.settings.schema import CONSTRAINTS
from unmask.tools.declarations import toolset_of

if TYPE_CHECKING:
    from unmask.constraints.compiler import Compiled

# Plain data, for ZeroGPU's fork: its `name`, what was `asked` as JSON, a `key`, `notices`, and
# whether a `thought` before the formatted part is "open" already, "optional" or ruled out.
Pattern = dict[str, Any]

_compiled: "SharedCache[Compiled]" = SharedCache(16)


def pattern_of(settings: Mapping[str, Any], thought: str | None = None) -> Pattern | None:
    """Compiles the format that the settings ask for, and refuses what cannot be enforced."""
    asked = {name: settings[name] for name in CONSTRAINTS if settings.get(name) is not None}
    names, toolset = [*asked], toolset_of(settings)
    if not names and not toolset:
        return None
    if len(names) > 1 or settings.get("stop"):
        both = " and ".join([*(names or ["tools"]), "stop"][:2])
        raise SettingsError(f"{both} cannot be combined: each could undo what the other ensures.")
    if toolset:
        asked |= {"tools": toolset.schemas, "required": toolset.required}
        asked["parallel"] = toolset.parallel
    if thought:
        asked["thought"] = thought
    name = "tools" if toolset else names[0]
    try:
        written = json.dumps(asked, allow_nan=False)
    except (ValueError, TypeError, RecursionError) as error:
        raise SettingsError(f"{name} is not JSON: {error}.") from None
    pattern = {"name": name, "asked": written, "key": digest(written), "thought": thought}
    return pattern | {"notices": [*compiled(pattern).notices]}


def compiled(pattern: Pattern) -> "Compiled":
    from unmask.constraints.compiler import compile_answer  # `jsonschema` is slow to import

    return _compiled.get(
        pattern["key"], lambda: compile_answer(pattern["name"], json.loads(pattern["asked"]))
    )
