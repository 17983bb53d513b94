"""The only place where settings become the parts of the decode loop."""

from collections.abc import Callable, Mapping
from functools import partial

from decoding.canvas import Canvas
from decoding.choice import Choice, IndependentChoice, LatticeChoice
from decoding.commitment import PACES, Commitment, Paced, Remasking, Thresholded, apd_level
from decoding.coupling import PairRule, as_they_are, between_open, coupled
from decoding.denoiser import Denoiser
from decoding.guidance import Guidance, NgramScorer, no_ngrams
from decoding.loop import Row
from decoding.ranking import ORDERS, Ranking, leaning_left
from decoding.readers import CachedView, ContextCausalView, Reader, View, whole_canvas
from decoding.repetition import REPETITIONS
from decoding.schedule import Schedule
from decoding.stopping import AcceptConvergedBlock, Stop, stop_at_ending
from scorers.tables import Scorer, Tables
from unmask.settings.resolution import Abilities, layout_of
from unmask.settings.schema import PROBABILITY_ORDERS, Settings

# pair_score -> the tables' score, and what the lattice keeps of it
_PAIR_SCORES: dict[str, tuple[str, PairRule]] = {
    "pmi": ("pmi", as_they_are),
    "conditional": ("conditional", as_they_are),
    "smoothed": ("smoothed", between_open),
    "coupled": ("smoothed", coupled),
}


def reader(denoiser: Denoiser, settings: Settings, abilities: Abilities, shift: int = 0) -> Reader:
    views: dict[str, Callable[[], View]] = {
        "none": ContextCausalView if abilities.causal else lambda: whole_canvas,
        "prefix": partial(CachedView, keep_suffix=False, shift=shift),
        "dual": partial(CachedView, keep_suffix=True, shift=shift),
    }
    return Reader(denoiser, views[settings.cache], shift, settings.cfg_scale)


def row(
    canvas: Canvas, settings: Settings, abilities: Abilities, tables: Mapping[str, Tables]
) -> Row:
    return Row(
        canvas,
        Schedule(layout_of(settings, abilities), settings.steps),
        Remasking(settings.remask),
        _choice(settings, tables),
        _ranking(settings),
        _commitment(settings),
        _stops(settings),
    )


def _choice(settings: Settings, tables: Mapping[str, Tables]) -> Choice:
    if not settings.uses_lattice:
        return IndependentChoice(settings.temperature, settings.top_k, settings.top_p)
    return LatticeChoice(guidance(settings, tables), settings.top_k, settings.ending_delay)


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
    order = ORDERS[settings.order]
    if settings.left_bias and settings.order in PROBABILITY_ORDERS:
        order = leaning_left(order, settings.left_bias)
    return Ranking(order, endings_last=bool(settings.ending_delay))


def _commitment(settings: Settings) -> Commitment:
    hold_endings = bool(settings.ending_delay)
    apd = partial(apd_level, aggressiveness=settings.apd_aggressiveness)
    rules: dict[str, Commitment] = {
        "schedule": Paced(PACES[settings.pace]),
        "threshold": Thresholded(lambda tick: settings.threshold, hold_endings),
        "apd": Thresholded(apd, hold_endings),
    }
    return rules[settings.commit]


def _stops(settings: Settings) -> tuple[Stop, ...]:
    stops: list[Stop] = []
    if settings.converge_stop and settings.commit == "schedule":
        stops.append(AcceptConvergedBlock(wait_for_ending=bool(settings.ending_delay)))
    if settings.early_stop:
        stops.append(stop_at_ending)
    return tuple(stops)
