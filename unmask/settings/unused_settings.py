"""Which of the settings that a user gave can have no effect, and why."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from unmask.settings.abilities import Abilities
from unmask.settings.descriptions import descriptions
from unmask.settings.presets import PRESETS
from unmask.settings.schema import Settings

_OF_THE_TABLES = "tables pair_score pmi_min_count pmi_clip trigram_weight "
_OF_THE_TABLES += "trigram_min_count trigram_clip"
_NO_ENDING = "on a model that has no ending token, and so always writes length tokens"
_ONE = "when tokens are committed one by one, left to right"


def notices_for(
    given: Mapping[str, Any], settings: Settings, abilities: Abilities, infilling: bool = False
) -> list[str]:
    """Names the given settings that do nothing, unless they replay a run or turn a feature off."""
    if given.keys() >= Settings.model_fields.keys():
        return []
    waiting = {name for name, value in given.items() if not _asks_for_nothing(name, value)}
    if infilling and given.get("length") == settings.length:
        waiting.discard("length")
    if not abilities.has_endings and given.get("max_length") == settings.length:
        waiting.discard("max_length")  # it did shorten the canvas
    by_reason = defaultdict(list)
    for names, reason in _reasons(settings, abilities, infilling):
        for name in names.split():
            if name in waiting:
                waiting.remove(name)
                by_reason[reason].append(name)
    notices = [f"No effect {reason}: {', '.join(names)}." for reason, names in by_reason.items()]
    if settings.max_length and settings.max_length < (given.get("max_length") or 0):
        notices.append(
            f"max_length was lowered to {settings.max_length:,}, which is all the room that the "
            "prompt leaves in the model's context."
        )
    preset = PRESETS[abilities.preset(given.get("preset"))]
    unguided = "choice" in preset.values and "choice" not in given and not settings.uses_lattice
    if unguided and abilities.table_orders and _asks_for_a_nucleus(given):
        notices.append(
            "top_p needs each token to be sampled alone, so choice is independent and the n-gram "
            "tables are not used. Leave top_p out to sample with guidance."
        )
    if unguided and not abilities.table_orders and given.get("preset") in PRESETS:
        notices.append(
            f"No effect without n-gram tables: the guidance of preset={given['preset']}. Each "
            "position is chosen alone; unmask.load gives a model tables, even one in memory."
        )
    return notices


def _asks_for_a_nucleus(given: Mapping[str, Any]) -> bool:
    return bool(given.get("temperature")) and (given.get("top_p") or 1) < 1


def _asks_for_nothing(name: str, value: Any) -> bool:
    base = Settings.model_fields[name].default if name in Settings.model_fields else None
    return value is None or (
        value == base
        and (base in (0, "off", "none", "auto", [], {}) or name in ("top_p", "sure_threshold"))
    )


def _reasons(s: Settings, abilities: Abilities, infilling: bool) -> Iterator[tuple[str, str]]:
    for described in descriptions():
        for other, allowed in described.needs.items():
            if getattr(s, other) not in allowed:
                yield described.name, f"with {other}={str(getattr(s, other)).lower()}"
    if not s.uses_lattice and not s.temperature:
        yield "top_k top_p final_temperature tempered", "with choice=independent and temperature=0"
    if s.drafts == 1:
        yield "drafts", "with one canvas a call"
    if not s.ngram_weight:
        yield _OF_THE_TABLES + " ngram_order" * (not s.phrase_penalty), "with ngram_weight=0"
    if min(s.small_block or s.block_length, s.block_length) == 1:
        yield "steps order left_bias commit pace threshold apd_aggressiveness remask", _ONE
        yield "drafts beams", _ONE
    if (s.small_block or 0) >= s.block_length:
        yield "small_block", f"with block_length={s.block_length}"
    if not abilities.has_endings and not s.is_constrained:
        yield "min_tokens ending_delay early_stop join_endings", _NO_ENDING
    if not abilities.has_endings:
        yield "max_length suppress_ending", _NO_ENDING
    if s.json_schema is None:
        yield "schema_in_prompt", "without json_schema"
    if not s.tools:
        yield "tool_choice parallel_tool_calls", "without tools"
    if infilling:
        yield "length max_length", "in an infill, whose text sets the length"
