"""Fills the gaps in a request from its preset, the model and the tables; refuses conflicts."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from decoding.choosing.lattice.chain import largest_top_k
from decoding.denoiser import Traits
from decoding.schedule import Layout
from decoding.types import Bools
from unmask.errors import SettingsError, UnmaskError
from unmask.settings.parts import complete_options
from unmask.settings.presets import GUIDED, PRESETS, SHORT_CANVAS, split_preset
from unmask.settings.schema import AS_VERSION_1, LATTICE_ORDERS, SHAPES, Settings, is_saved

_LATTICE_TOP_K = 16


@dataclass(frozen=True)
class Abilities:
    """What the loaded model and tables allow."""

    traits: Traits = field(default_factory=Traits)
    vocab_size: int | None = None
    context: int | None = None
    table_orders: Mapping[str, int] = field(default_factory=dict)  # the first is the default
    short_canvas: bool = False
    has_endings: bool = True
    caches: tuple[str, ...] = ()
    shadows: bool = False
    default_preset: str = "guided"
    own_presets: tuple[str, ...] = ()  # of the model's authors
    own_values: Mapping[str, Any] = field(default_factory=dict)  # its files' word on the default


def layout_of(settings: Settings, abilities: Abilities, prompt_length: int) -> Layout:
    block, traits = settings.block_length, abilities.traits
    offset = prompt_length % block if traits.grid else 0
    return Layout(block, settings.small_block or block, traits.lead, offset, bool(traits.block))


def resolve(
    request: Mapping[str, Any],
    abilities: Abilities,
    used: int = 0,
    holes: Bools | None = None,
    needed: int = 0,
) -> Settings:
    """Complete settings for an answer beside `used` other tokens. `holes` fixes its length.

    The shortest answer of the required shape has `needed` tokens.
    """
    named, given = split_preset(request)
    name = named or abilities.default_preset
    if is_saved(given):
        given = AS_VERSION_1 | given
    preset = dict(PRESETS[name].values)
    preset |= {"steps_a_block": PRESETS[name].steps_a_block}
    preset |= abilities.own_values if name == abilities.default_preset else {}
    a_block = preset.pop("steps_a_block")
    if name in GUIDED and abilities.short_canvas:
        preset |= SHORT_CANVAS
    values = {**Settings().model_dump(), **preset, **given}

    _fit_mode(values, given, abilities)
    if given.get("temperature") and not named and "choice" not in given:
        values["choice"] = values["choice"].replace("viterbi", "sample")
    values["options"] = complete_options(values)
    _fit_tables(values, given, preset, abilities)
    if "top_k" not in preset | given and values["choice"] != "independent":
        values["top_k"] = _LATTICE_TOP_K
    values["top_k"] = min(values["top_k"], abilities.vocab_size or values["top_k"])
    if "length" not in given:  # with room for a shape's free parts
        values["length"] = max(
            values["length"], needed and needed * 3 // 2 + 8, values["min_tokens"]
        )
    if holes is not None:
        values["length"] = given["length"] = len(holes)
    _fit_canvas(values, given, preset, abilities, used)
    if values["seed"] is None:
        values["seed"] = secrets.randbelow(2**31)

    settings = Settings(**values)
    holes = np.ones(settings.length, bool) if holes is None else holes
    layout = layout_of(settings, abilities, used)
    too_few = "steps" in given and given["steps"] < layout.fewest_steps(holes)
    if name in GUIDED and too_few and "block_length" not in given and not layout.whole:
        # These presets are for few steps, so their blocks widen to fit.
        widened = max(settings.block_length, -(-settings.length // settings.steps))
        settings = settings.model_copy(update={"block_length": widened})
        layout = layout_of(settings, abilities, used)
    fewest, steps = layout.fewest_steps(holes), settings.steps
    if "steps" not in preset and (layout.whole or a_block):
        steps = len(layout.blocks(holes)) * (a_block or settings.block_length)
    if "steps" not in given:
        settings = settings.model_copy(update={"steps": max(steps, fewest)})
    _refuse_conflicts(settings, abilities, fewest)
    return settings


def sampled_as_asked(request: Mapping[str, Any], abilities: Abilities) -> dict[str, Any]:
    """For callers who know nothing of `choice`, so that their temperature and top_p both act."""
    name, given = split_preset(request)
    guided = "choice" in PRESETS[name or abilities.default_preset].values and abilities.table_orders
    if not (guided and given.get("temperature")) or "choice" in given:
        return dict(request)
    return {**request, "choice": "independent" if given.get("top_p", 1) < 1 else "sample"}


def usable_presets(abilities: Abilities) -> list[str]:
    """Those worth offering. The general ones were made for models that know masks."""
    general = [name for name, preset in PRESETS.items() if preset.general]
    general = [
        n for n in general if abilities.shadows or PRESETS[n].values.get("commit") != "verify"
    ]
    return [*abilities.own_presets, *([] if abilities.traits.random_noise else general)]


def _fit_mode(values: dict[str, Any], given: Mapping[str, Any], abilities: Abilities) -> None:
    """What a preset says gives way to what the user said, and to what is loaded."""
    fitted: dict[str, Any] = {}
    if given.get("remask"):
        fitted["commit"] = "schedule"
    if given.get("commit", "schedule") != "schedule":
        fitted["remask"] = 0
    if values["commit"] == "edit" and any(given.get(name) is not None for name in SHAPES):
        fitted.setdefault("commit", "threshold")
    if "temperature" in given:
        fitted["final_temperature"] = None
    if given.get("order") in LATTICE_ORDERS:
        fitted["choice"] = "viterbi"
    if given.get("top_k") == 0 or not abilities.table_orders:
        fitted["choice"] = "independent"
    if values["cache"] not in abilities.caches:
        fitted["cache"] = "none"
    values |= {name: value for name, value in fitted.items() if name not in given}
    if (
        values["choice"] == "independent"
        and "order" not in given
        and values["order"] in LATTICE_ORDERS
    ):
        values["order"] = "confidence"
        values["left_bias"] = given.get("left_bias", 0.0)  # it harms unguided decoding


def _fit_tables(
    values: dict[str, Any],
    given: Mapping[str, Any],
    preset: Mapping[str, Any],
    abilities: Abilities,
) -> None:
    orders = abilities.table_orders
    if given.get("tables") is None:
        able = [name for name in orders if orders[name] >= given.get("ngram_order", 2)] or [*orders]
        values["tables"] = (
            preset["tables"] if preset.get("tables") in able else next(iter(able), None)
        )
    if "ngram_order" not in given:
        values["ngram_order"] = min(preset.get("ngram_order", 3), orders.get(values["tables"], 2))


def _fit_canvas(
    values: dict[str, Any],
    given: Mapping[str, Any],
    preset: Mapping[str, Any],
    abilities: Abilities,
    used: int,
) -> None:
    if abilities.context is not None:
        room = abilities.context - used
        if room < given.get("length", max(1, values["min_tokens"])):
            raise UnmaskError(
                f"The prompt is too long: its {used:,} tokens and a length of {values['length']:,} "
                f"exceed the model's context of {abilities.context:,}."
            )
        values["length"] = min(values["length"], room)
    length, stated = values["length"], {**preset, **given}
    if not abilities.traits.knows_masks:
        stated["block_length"] = given.get("block_length", 1)
    values["block_length"] = min(stated.get("block_length", length), length)
    if own := abilities.traits.block:  # a preset's shorter blocks become windows in the model's
        values["block_length"] = given.get("block_length", own)
        if preset.get("block_length") == 1 and "small_block" not in given:
            values["small_block"] = 1
    values["steps"] = stated.get("steps", length)


def _refuse_conflicts(settings: Settings, abilities: Abilities, fewest_steps: int) -> None:
    s, orders = settings, abilities.table_orders
    caches = "none", *abilities.caches
    traits, shaped = abilities.traits, any(getattr(s, name) is not None for name in SHAPES)
    no_masks = not traits.knows_masks
    grid = (
        f" (this model's blocks of {s.block_length} count from the start of the prompt)"
        * traits.grid
    )
    widest = largest_top_k(s.block_length, s.ngram_order if s.uses_tables else 2)
    conflicts = {
        f"remask needs commit=schedule, not {s.commit}.": s.remask and s.commit != "schedule",
        f"order={s.order} needs choice=viterbi or sample.": (
            s.order in LATTICE_ORDERS and not s.uses_lattice
        ),
        f"top_k must be 1 or more with choice={s.choice}.": s.uses_lattice and not s.top_k,
        f"This model has no {s.cache} cache; use cache={' or '.join(caches)}.": (
            s.cache not in caches
        ),
        "commit=verify needs a bidirectional model with unshifted logits, run by our own "
        "transformer; choose another commit rule.": s.commit == "verify" and not abilities.shadows,
        "order=autoregressive needs a BYOD adapter on its causal base.": (
            s.order == "autoregressive" and not traits.causal_base
        ),
        f"commit={s.commit} cannot revise a token that comes from this model's causal pass; "
        "choose another commit rule.": s.revises and traits.lead,
        f"drafts cannot be used with commit={s.commit}, under which no commit lasts.": (
            s.revises and s.drafts > 1
        ),
        "commit=edit could break a regex, json_schema or one_of; use commit=threshold.": (
            s.commit == "edit" and shaped
        ),
        "cfg_scale and drafts need a mask token, which this model lacks.": (
            traits.random_noise and (s.cfg_scale or s.drafts > 1)
        ),
        f"block_length must be at most the model's context, {abilities.context}.": (
            s.block_length > (abilities.context or s.block_length)
        ),
        f"min_tokens must be at most the length, {s.length}.": s.min_tokens > s.length,
        "block_length must be 1 for an autoregressive model.": no_masks and s.block_length > 1,
        "cfg_scale needs a mask token, which an autoregressive model lacks.": (
            no_masks and s.cfg_scale
        ),
        f"steps must be at least {fewest_steps}, one for each block or small block{grid}.": (
            s.steps < fewest_steps
        ),
        f"choice={s.choice} needs n-gram tables and none are loaded; load a scorer, or set "
        "ngram_weight=0.": s.uses_tables and not orders,
        f"tables must be one of {', '.join(orders)}, not {s.tables!r:.60}.": (
            s.uses_tables and s.tables not in orders
        ),
        f"ngram_order=3 needs triples, which the tables {s.tables!r:.60} lack.": (
            s.uses_tables and s.ngram_order > orders.get(s.tables or "", 3)
        ),
        f"top_k={s.top_k} needs too much memory with block_length={s.block_length} and "
        f"ngram_order={s.ngram_order}; the largest top_k that fits is {widest}.": (
            s.uses_lattice and s.top_k > widest
        ),
    }
    for message, conflict in conflicts.items():
        if conflict:
            raise SettingsError(message)
