"""A server's own default settings, under those of a request."""

from collections.abc import Mapping
from typing import Any

from unmask.settings.presets import Given
from unmask.settings.schema import CONSTRAINTS

_ENDINGS = (*CONSTRAINTS, "stop")  # of which an answer can have one
_SIZES = "length", "max_length", "stop"  # an infill's text decides these


def with_defaults(
    defaults: Mapping[str, Any], given: Given, usual_preset: str, is_infill: bool
) -> Given:
    """Adds the checked defaults, except those that would contradict the request.

    A request that names another preset than the server's gets that preset as it is.
    """
    if given.get("preset") not in (None, defaults.get("preset") or usual_preset):
        return given
    overruled = {*_SIZES} if is_infill else set()
    if any(given.get(name) for name in (*_ENDINGS, "tools")):
        overruled |= {*_ENDINGS}
    if "length" in given:
        overruled.add("max_length")
    elif given.get("max_length") and given["max_length"] < defaults.get("length", 0):
        given = given.changed(length=given["max_length"])
    if given.get("temperature") and defaults.get("choice") == "viterbi":
        overruled.add("choice")
    return Given(defaults).changed(*overruled, **given)
