"""How settings that an earlier version saved are recognised, and completed as they ran then."""

from collections.abc import Mapping
from typing import Any

from unmask.settings.schema import Settings

# Settings that came after version 1 of the formats. Saved settings may lack them.
_LATER = """
    join_endings options drafts entropy_bound profile_margin leap_threshold leap_radius
    verify_threshold regex json_schema one_of stop min_tokens tempered final_temperature
    check_every edit_threshold edit_steps stable_steps stable_entropy
    max_length logit_bias presence_penalty frequency_penalty processors reopen_rule pins ban
    suppress_ending phrase_penalty schema_in_prompt tools tool_choice parallel_tool_calls
    template_arguments
"""
# Those that are now on by default, or in a preset, with the values that earlier versions ran with.
AS_VERSION_2 = {"phrase_penalty": 0.0}
AS_VERSION_1 = {"join_endings": False, **AS_VERSION_2}


def is_saved(values: Mapping[str, Any]) -> bool:
    """Whether these are the complete settings of an earlier run, of any version."""
    return values.keys() >= Settings.model_fields.keys() - {*_LATER.split()}


def as_saved(values: Mapping[str, Any]) -> dict[str, Any]:
    """Complete settings of any version, with what they lack as it was then."""
    return {**AS_VERSION_1, **values}
