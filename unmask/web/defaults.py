"""A server's own default settings, under those of a request."""

from collections.abc import Mapping
from typing import Any

from unmask.settings.presets import split_preset
from unmask.settings.schema import CONSTRAINTS

_ENDINGS = (*CONSTRAINTS, "stop")  # of which an answer can have one
_SIZES = "length", "max_length", "stop"  # an infill's text decides these


def with_defaults(
    defaults: Mapping[str, Any], request: Mapping[str, Any], usual_preset: str, is_infill: bool
) -> dict[str, Any]:
    """A default gives way to whatever in the request it would contradict.

    A request that names another preset than the server's gets that preset as it is.
    """
    preset, given = split_preset(request)
    if preset not in (None, defaults.get("preset") or usual_preset):
        return dict(request)
    overruled = {*_SIZES} if is_infill else set()
    if any(given.get(name) for name in (*_ENDINGS, "tools")):
        overruled |= {*_ENDINGS}
    if "length" in given:
        overruled.add("max_length")
    if given.get("max_length") and given["max_length"] < defaults.get("length", 0):
        request = {"length": given["max_length"], **request}
    if given.get("temperature") and defaults.get("choice") == "viterbi":
        overruled.add("choice")
    return {name: value for name, value in defaults.items() if name not in overruled} | {**request}
