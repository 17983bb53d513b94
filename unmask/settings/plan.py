"""The only place where settings become the parts of the decode loop."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from decoding import DecodingError
from decoding.canvas import Canvas
from decoding.choosing.choice import Choice, IndependentChoice, LatticeChoice
from decoding.choosing.constraint.block import Constraint
from decoding.choosing.constraint.choice import ValidIndependently, ValidOnALattice
from decoding.choosing.lattice.chain import usable_temperature
from decoding.choosing.lattice.coupling import PairRule, as_they_are, between_open, coupled
from decoding.choosing.lattice.guidance import Guidance, NgramScorer, no_ngrams
from decoding.choosing.lattice.repetition import REPETITIONS
from decoding.loop import Row
from decoding.reading.drafts import DraftingReader
from decoding.reading.guessing import TreeDrafter
from decoding.reading.readers import (
    CachedView,
    ContextCausalView,
    NoisyReader,
    Reader,
    View,
    ViewReader,
    whole_canvas,
)
from decoding.rules.commitment import (
    PACES,
    Commitment,
    Paced,
    Remasking,
    Ruled,
    of_a_whole_window,
    of_the_holes,
)
from decoding.rules.ranking import Ranking, leaning_left
from decoding.rules.revising import Editing, Renoising
from decoding.rules.step_view import StepView
from decoding.rules.stopping import AcceptConvergedBlock, Stop, join_endings, stop_at_ending
from decoding.rules.verifying import ShadowReader, Verified
from decoding.schedule import Schedule
from scorers.tables import Scorer, Tables
from unmask.errors import failure_in
from unmask.settings.parts import PARTS, Part
from unmask.settings.resolution import Abilities, layout_of
from unmask.settings.samplers import apd_level
from unmask.settings.schema import PROBABILITY_ORDERS, Settings

# pair_score -> the tables' score, and what the lattice keeps of it
_PAIR_SCORES: dict[str, tuple[str, PairRule]] = {
    "pmi": ("pmi", as_they_are),
    "conditional": ("conditional", as_they_are),
    "smoothed": ("smoothed", between_open),
    "coupled": ("smoothed", coupled),
}


def row(
    canvas: Canvas,
    settings: Settings,
    abilities: Abilities,
    tables: Mapping[str, Tables],
    constraint: Constraint | None = None,
    more_stops: Sequence[Stop] = (),
) -> Row:
    reader, commitment = _reading(settings, abilities, tables)
    return Row(
        canvas,
        Schedule(layout_of(settings, abilities, canvas.start), settings.steps, ~canvas.given),
        Remasking(settings.remask),
        reader,
        _choice(settings, tables, constraint),
        _ranking(settings),
        commitment,
        (*_stops(settings), *more_stops),
        abilities.traits.causal_base,
    )


def _reading(
    settings: Settings, abilities: Abilities, tables: Mapping[str, Tables]
) -> tuple[Reader, Commitment]:
    """These two go together: verifying needs a shadow, and drafting the size of a step."""
    traits = abilities.traits
    by_blocks = partial(ContextCausalView, settings.block_length if traits.grid else 1)
    views: dict[str, Callable[[], View]] = {
        "none": (lambda: whole_canvas) if traits.sees_ahead else by_blocks,
        "prefix": partial(CachedView, keep_suffix=False, shift=traits.shift),
        "dual": partial(CachedView, keep_suffix=True, shift=traits.shift),
    }
    how = views[settings.cache], traits.shift, settings.cfg_scale
    reader: Reader = ViewReader(*how)
    if traits.random_noise:
        alone = IndependentChoice() if settings.uses_lattice else _alone(settings)
        reader = NoisyReader(
            by_blocks(),
            abilities.vocab_size or 0,
            lambda tick: usable_temperature(alone.temperature_at(tick)) or 1.0,
        )
    commitment: Commitment = _commitment(settings, traits.grid)
    if isinstance(commitment, Ruled) and settings.commit == "verify":
        reader = shadowed = ShadowReader(*how)
        commitment = Verified(commitment, shadowed, settings.verify_threshold)
    if settings.drafts > 1:
        pairs = tables.get(settings.tables or "")
        drafter = TreeDrafter(Scorer(pairs, pair_score="smoothed") if pairs else no_ngrams)
        reader = DraftingReader(reader, drafter, settings.drafts, commitment.quota)
    return reader, commitment


def _choice(
    settings: Settings, tables: Mapping[str, Tables], constraint: Constraint | None
) -> Choice:
    if not settings.uses_lattice:
        alone = _alone(settings)
        return ValidIndependently(alone, constraint) if constraint else alone
    jointly = LatticeChoice(guidance(settings, tables), settings.top_k, settings.ending_delay)
    return ValidOnALattice(jointly, constraint) if constraint else jointly


def _alone(s: Settings) -> IndependentChoice:
    return IndependentChoice(s.temperature, s.top_k, s.top_p, s.final_temperature, s.tempered)


def guidance(settings: Settings, tables: Mapping[str, Tables]) -> Guidance:
    return Guidance(
        _scorer(settings, tables),
        settings.temperature if settings.choice == "sample" else 0.0,
        REPETITIONS.get(settings.repetition),
        settings.repetition_strength,
        settings.fade_steps if settings.repetition_fade else None,
        _PAIR_SCORES[settings.pair_score][1] if settings.uses_tables else as_they_are,
    )


def _scorer(settings: Settings, tables: Mapping[str, Tables]) -> NgramScorer:
    if not settings.uses_tables or settings.tables is None:
        return no_ngrams
    return Scorer(
        tables[settings.tables],
        order=settings.ngram_order,
        weight=settings.ngram_weight,
        pair_score=_PAIR_SCORES[settings.pair_score][0],
        pmi_min_count=settings.pmi_min_count,
        pmi_clip=settings.pmi_clip,
        trigram_weight=settings.trigram_weight,
        trigram_min_count=settings.trigram_min_count,
        trigram_clip=settings.trigram_clip,
    )


def _ranking(settings: Settings) -> Ranking:
    part = PARTS["order"][settings.order]
    assert part
    order = _bound(part, settings, np.float64)
    if settings.left_bias and settings.order in PROBABILITY_ORDERS:
        order = leaning_left(order, settings.left_bias)
    return Ranking(order, endings_last=bool(settings.ending_delay))


def _commitment(settings: Settings, on_a_grid: bool) -> Commitment:
    part = PARTS["commit"][settings.commit]
    if part is None:
        return Paced(PACES[settings.pace])

    def threshold(step: StepView) -> float | None:
        if settings.commit == "apd":
            return apd_level(step, settings.apd_aggressiveness)
        return settings.threshold if part.ours and "threshold" in part.parameters else None

    window = min(settings.small_block or settings.block_length, settings.block_length)
    floor = partial(of_a_whole_window, window) if on_a_grid else of_the_holes
    ruled = Ruled(_bound(part, settings, np.bool_), threshold, bool(settings.ending_delay), floor)
    if settings.commit == "edit":
        return Editing(ruled, settings.edit_threshold, settings.edit_steps)
    if settings.commit == "renoise":
        return Renoising(ruled.rule, settings.stable_steps, settings.stable_entropy)
    return ruled


def _bound(part: Part, settings: Settings, dtype: type) -> Callable[[StepView], Any]:
    """The part's function with its arguments, and a check of what it returns."""
    values = vars(settings) if part.ours else settings.options
    arguments = {name: values[name] for name in part.parameters if name in values}
    kinds, wanted = ("b", "true or false") if dtype is np.bool_ else ("biuf", "a number")

    def call(step: StepView) -> Any:
        try:
            found = np.asarray(part.function(step, **arguments))
        except Exception as error:
            raise DecodingError(f"{part.title} {failure_in(error)}.") from error
        if found.shape != step.positions.shape or found.dtype.kind not in kinds:
            raise DecodingError(
                f"{part.title} must return {wanted} for each of the {len(step.positions)} open "
                f"positions, not {found.dtype} of shape {[*found.shape]}."
            )
        if np.isnan(found).any():
            raise DecodingError(f"{part.title} returned NaN.")
        return found.astype(dtype)

    return call


def _stops(settings: Settings) -> tuple[Stop, ...]:
    stops: list[Stop] = []
    if settings.converge_stop and settings.commit == "schedule":
        stops.append(AcceptConvergedBlock(wait_for_ending=bool(settings.ending_delay)))
    if settings.early_stop and settings.join_endings:
        stops.append(join_endings)
    if settings.early_stop:
        stops.append(stop_at_ending)
    return tuple(stops)
