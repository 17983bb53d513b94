"""Which of the settings that a user gave can have no effect, and why."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from unmask.settings.described import descriptions
from unmask.settings.presets import PRESETS
from unmask.settings.resolution import Abilities
from unmask.settings.schema import SHAPES, Settings, is_saved

_OF_THE_TABLES = "tables ngram_order pair_score pmi_min_count pmi_clip trigram_weight "
_OF_THE_TABLES += "trigram_min_count trigram_clip"
_ONE = "when tokens are committed one by one, left to right"


def idle_notices(
    given: Mapping[str, Any], settings: Settings, abilities: Abilities, infilling: bool = False
) -> list[str]:
    """A replay is told nothing, and neither is one who asked for a feature to be off."""
    if is_saved(given):
        return []
    waiting = {name for name, value in given.items() if not _asks_for_nothing(name, value)}
    if infilling and given.get("length") == settings.length:
        waiting.discard("length")
    by_reason = defaultdict(list)
    for names, reason in _reasons(settings, abilities, infilling):
        for name in names.split():
            if name in waiting:
                waiting.remove(name)
                by_reason[reason].append(name)
    notices = [f"No effect {reason}: {', '.join(names)}." for reason, names in by_reason.items()]
    preset = given.get("preset")
    guided = preset and "choice" in PRESETS[preset].values and "choice" not in given
    if guided and not abilities.table_orders:
        notices.append(
            f"No effect without n-gram tables: the guidance of preset={preset}. Each position is "
            "chosen alone; unmask.load gives a model tables, even one in memory."
        )
    return notices


def _asks_for_nothing(name: str, value: Any) -> bool:
    base = Settings.model_fields[name].default if name in Settings.model_fields else None
    return value is None or (
        value == base and (base in (0, "off", "none", [], {}) or name == "top_p")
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
        yield _OF_THE_TABLES, "with ngram_weight=0"
    if min(s.small_block or s.block_length, s.block_length) == 1:
        yield "steps order left_bias commit pace threshold apd_aggressiveness remask drafts", _ONE
    if (s.small_block or 0) >= s.block_length:
        yield "small_block", f"with block_length={s.block_length}"
    if not abilities.has_endings and all(getattr(s, name) is None for name in SHAPES):
        yield "min_tokens ending_delay early_stop join_endings", "on a model that has no ending"
    if infilling:
        yield "length", "in an infill, whose text sets the length"
