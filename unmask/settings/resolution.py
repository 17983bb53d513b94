"""Makes a request's settings complete. Each takes its value from the first layer that has one:

1. limits: what the model or an infill's text allows;
2. what the user gave;
3. adapted defaults, which follow from what was given and from what is loaded;
4. the preset, with the model's own changes if it is the model's default;
5. the base values in `Settings`.
"""

import secrets
from collections import ChainMap
from collections.abc import Mapping
from typing import Any

import numpy as np

from decoding.types import Bools
from unmask.errors import SettingsError, UnmaskError
from unmask.settings.abilities import Abilities, layout_of
from unmask.settings.bindings import complete_options
from unmask.settings.conflicts import refuse_conflicts
from unmask.settings.parts import REGISTRY, chosen
from unmask.settings.presets import GUIDED, PRESETS, SHORT_CANVAS, split_preset
from unmask.settings.schema import Settings, is_constrained
from unmask.settings.validation import checked

DEFAULT_MAX_LENGTH = 1024
_LATTICE_TOP_K = 16
_BASE = Settings().model_dump()


class _Layers(ChainMap[str, Any]):
    def __init__(self, given: dict[str, Any], preset: dict[str, Any], inherits: bool) -> None:
        """Stacks the layers. Settings that it `inherits` as its preset are adapted already."""
        self.inherits = inherits
        self.limits: dict[str, Any] = {}
        self.adapted: dict[str, Any] = {}
        self.given, self.preset = given, preset
        super().__init__(self.limits, given, self.adapted, preset, _BASE)


def resolve(
    request: Mapping[str, Any],
    abilities: Abilities,
    used: int = 0,
    holes: Bools | None = None,
    needed: int = 0,
    inherited: Mapping[str, Any] | None = None,
) -> Settings:
    """Completes settings for an answer beside `used` other tokens. `holes` fixes its length.

    A default length is raised to `needed`. For a branch, the parent's settings are `inherited`,
    and take the preset's place.
    """
    named, given = split_preset(request)
    name = abilities.preset(named)
    left_to_us = {key for key in ("tables", "seed", "max_length") if given.get(key) is None}
    given = {key: value for key, value in given.items() if key not in left_to_us}
    values = _Layers(given, dict(inherited or _preset_values(name, abilities)), bool(inherited))
    if inherited:  # they come from a trace, and may name a part that is not registered here
        checked({setting: values[setting] for setting in REGISTRY})

    _adapt_the_choice(values, abilities)
    _adapt_the_rules(values, abilities)
    _adapt_the_tables(values, abilities)
    if holes is None:
        _size_the_answer(values, abilities, used, needed, PRESETS[name].grows)
    else:
        values.limits |= {"length": len(holes), "max_length": None}
        if abilities.context and used + len(holes) > abilities.context:
            raise UnmaskError(
                f"The text is too long: with its holes and any prompt it has "
                f"{used + len(holes):,} tokens, and the model's context is {abilities.context:,}."
            )
    _size_the_blocks(values, abilities)
    values.adapted["seed"] = secrets.randbelow(2**31)
    taken = {option for part in chosen(values) for option in part.options}
    values.adapted["options"] = {
        k: v for k, v in values.preset.get("options", {}).items() if k in taken
    }
    values.limits["options"] = complete_options(values)

    holes = np.ones(values["length"], bool) if holes is None else holes
    fewest = _count_the_steps(values, abilities, used, holes, name)
    settings = _settings(values)
    refuse_conflicts(settings, abilities, fewest)
    return settings


def usable_presets(abilities: Abilities) -> list[str]:
    """Lists the presets worth offering. General ones were made for models that know masks."""
    general = [
        name
        for name, preset in PRESETS.items()
        if preset.general
        and not abilities.traits.random_noise
        and not abilities.obstacle("commit", preset.values.get("commit", "schedule"))
    ]
    return [*abilities.own_presets, *general]


def _settings(values: _Layers) -> Settings:
    return Settings(**{name: values[name] for name in _BASE})


def _preset_values(name: str, abilities: Abilities) -> dict[str, Any]:
    values = {**PRESETS[name].values, "steps_a_block": PRESETS[name].steps_a_block}
    values |= abilities.own_values if name == abilities.default_preset else {}
    if name in GUIDED and abilities.short_canvas:
        values |= SHORT_CANVAS if "steps" in values else {"length": SHORT_CANVAS["length"]}
    return values


def _adapt_the_choice(values: _Layers, abilities: Abilities) -> None:
    given, adapted = values.given, values.adapted
    own_pairs = REGISTRY["pair_score"][values["pair_score"]] is not None
    asks_for_a_lattice = (own_pairs and "pair_score" in given) or _needs_a_lattice(
        given.get("order")
    )
    has_scores = (
        abilities.table_orders or own_pairs or (values.inherits and not values["ngram_weight"])
    )
    if given.get("top_k") == 0 or not has_scores:
        adapted["choice"] = "independent"
    elif asks_for_a_lattice:
        adapted["choice"] = "viterbi"
    if given.get("temperature") and values["choice"] != "independent":
        # A lattice draws whole paths, and has no nucleus.
        nucleus = given.get("top_p", 1) < 1 and not asks_for_a_lattice
        adapted["choice"] = "independent" if nucleus else "sample"
    if given.keys() & {"pmi_clip", "pmi_min_count"}:
        adapted["pair_score"] = "pmi"
    if "temperature" in given:
        adapted["final_temperature"] = None
    if values["choice"] != "independent" and not values.preset.get("top_k"):
        adapted["top_k"] = _LATTICE_TOP_K
    values.limits["top_k"] = min(values["top_k"], abilities.vocab_size or values["top_k"])


def _adapt_the_rules(values: _Layers, abilities: Abilities) -> None:
    given, adapted = values.given, values.adapted
    if "pace" in given or given.get("converge_stop") or (given.get("remask") and _revises(values)):
        adapted["commit"] = "schedule"
    if values["reopen_rule"] != "off" or _revises(values):
        adapted["remask"] = 0
    rule = REGISTRY["commit"][values["commit"]]
    if rule and rule.under_a_constraint and is_constrained(values):
        adapted["commit"] = rule.under_a_constraint
    if values["cache"] not in abilities.caches:
        adapted["cache"] = "none"
    if values["choice"] == "independent" and _needs_a_lattice(values["order"]):
        adapted |= {"order": "confidence", "left_bias": 0.0}  # the bias harms unguided decoding


def _revises(values: _Layers) -> bool:
    return any(part.replaces for part in chosen(values))


def _needs_a_lattice(order: str | None) -> bool:
    return bool(order and (part := REGISTRY["order"][order]) and part.needs_lattice)


def _adapt_the_tables(values: _Layers, abilities: Abilities) -> None:
    orders, least = abilities.table_orders, values.given.get("ngram_order", 2)
    able = [name for name in orders if orders[name] >= least] or [*orders]
    if values.preset.get("tables") not in able:
        values.adapted["tables"] = next(iter(able), None)
    highest = orders.get(values["tables"], 3 if values.inherits else 2)
    values.adapted["ngram_order"] = min(values.preset.get("ngram_order", 3), highest)


def _size_the_answer(
    values: _Layers, abilities: Abilities, used: int, needed: int, preset_grows: bool
) -> None:
    given, adapted = values.given, values.adapted
    if given.get("length", 0) > given.get("max_length", np.inf):
        raise SettingsError(
            f"max_length must be at least the length, {given['length']:,}, "
            f"not {given['max_length']:,}."
        )
    _refuse_a_long_prompt(
        values, abilities, used, given.get("length", max(1, values["min_tokens"]))
    )
    room = abilities.context - used if abilities.context else np.inf
    wished = max(values["length"], needed, values["min_tokens"])
    adapted["length"] = min(wished, given.get("max_length", wished), room)
    if preset_grows and not given.keys() & {"length", "steps"}:
        adapted["max_length"] = max(DEFAULT_MAX_LENGTH, values["length"])
    if values["max_length"]:
        values.limits["max_length"] = (
            min(values["max_length"], room) if abilities.has_endings else None
        )


def _refuse_a_long_prompt(values: _Layers, abilities: Abilities, used: int, least: int) -> None:
    if abilities.context and used + least > abilities.context:
        raise UnmaskError(
            f"The prompt is too long: its {used:,} tokens and a length of "
            f"{max(least, values['length']):,} exceed the model's context of {abilities.context:,}."
        )


def _size_the_blocks(values: _Layers, abilities: Abilities) -> None:
    traits, length = abilities.traits, values["length"]
    if traits.block and values.inherits:
        return
    if traits.block:  # a preset's shorter blocks become windows in the model's own
        values.adapted["block_length"] = traits.block
        if values.preset.get("block_length") == 1:
            values.adapted["small_block"] = 1
        return
    values.adapted["block_length"] = (
        values.preset.get("block_length", length) if traits.knows_masks else 1
    )
    values.limits["block_length"] = min(values["block_length"], length)


def _count_the_steps(
    values: _Layers, abilities: Abilities, used: int, holes: Bools, preset: str
) -> int:
    """Sets the default steps, and gives the fewest that would do."""
    layout = layout_of(_settings(values), abilities, used)
    too_few = values.given.get("steps", np.inf) < layout.fewest_steps(holes)
    if preset in GUIDED and too_few and "block_length" not in values.given and not layout.whole:
        # The guided presets are for few steps, so their blocks widen to fit.
        widened = -(-values["length"] // values["steps"])
        values.limits["block_length"] = max(values["block_length"], widened)
        layout = layout_of(_settings(values), abilities, used)
    steps = values.preset.get("steps", values["length"])
    a_block = values.preset.get("steps_a_block")
    if least := PRESETS[preset].tokens_a_step:
        a_block = -(-values["block_length"] // least)
    if "steps" not in values.preset and (layout.whole or a_block):
        steps = len(layout.blocks(holes)) * (a_block or values["block_length"])
    fewest = layout.fewest_steps(holes)
    values.adapted["steps"] = max(steps, fewest)
    return fewest
