"""The only place where settings become a canvas and the parts of the decode loop."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from decoding.beams import BeamRow
from decoding.canvas import Canvas
from decoding.choosing.amendments import Amendment, with_a_causal_check, without_endings
from decoding.choosing.choice import Asking, Choice, IndependentChoice, LatticeChoice
from decoding.choosing.constraint.choice import ValidIndependently, ValidOnALattice
from decoding.choosing.constraint.constraint import Constraint
from decoding.choosing.constraint.thought import ask_for_favourites
from decoding.choosing.lattice.chain import usable_temperature
from decoding.choosing.lattice.guidance import Guidance, NgramScorer, no_ngrams
from decoding.choosing.lattice.pair_rules import PairRule, as_they_are, between_open, coupled
from decoding.choosing.lattice.phrases import PhrasePenalty
from decoding.choosing.lattice.repetition import REPETITIONS
from decoding.loop import FinishedRow, Row
from decoding.reading.drafter import TreeDrafter
from decoding.reading.drafts import DraftingReader
from decoding.reading.readers import (
    CachedView,
    ContextCausalView,
    NoisyReader,
    Reader,
    View,
    ViewReader,
    whole_canvas,
)
from decoding.rules.bans import Finder, WholeWords, WithoutPhrases
from decoding.rules.commitment import (
    PACES,
    Commitment,
    Paced,
    Ruled,
    of_a_whole_window,
    of_the_holes,
)
from decoding.rules.growth import Growth
from decoding.rules.orders import Ranking, leaning_left
from decoding.rules.reopen_rules import ByRule, Remasking, Reopening
from decoding.rules.revision import Editing, Renoising
from decoding.rules.stops import (
    AcceptConvergedBlock,
    Stop,
    StopAtText,
    has_ended,
    join_endings,
    stop_at_ending,
)
from decoding.rules.verification import ShadowReader, Verified
from decoding.sampler.biases import Adjustment, Bias, CountPenalty, with_endings, with_entropy
from decoding.schedule import Schedule
from decoding.types import Bools, Ints, Vocabulary
from scorers.tables import Scorer, Tables
from unmask.settings import bindings
from unmask.settings.abilities import Abilities, layout_of
from unmask.settings.parts import REGISTRY
from unmask.settings.schema import Settings

_LAST_RESORT = -1e4  # the bias of a suppressed ending, where a format may leave nothing else
# pair_score -> the tables' score, and what the lattice keeps of it
_PAIR_SCORES: dict[str, tuple[str, PairRule]] = {
    "pmi": ("pmi", as_they_are),
    "conditional": ("conditional", as_they_are),
    "smoothed": ("smoothed", between_open),
    "coupled": ("smoothed", coupled),
}
# commit -> what reopens or replaces tokens, around the rule that commits them
_REVISERS: dict[str, Callable[[Ruled, Settings], Commitment]] = {
    "verify": lambda ruled, s: Verified(ruled, s.verify_threshold),
    "edit": lambda ruled, s: Editing(ruled, s.edit_threshold, s.edit_steps),
    "renoise": lambda ruled, s: Renoising(ruled.rule, s.stable_steps, s.stable_entropy),
}


def canvas(
    vocabulary: Vocabulary,
    settings: Settings,
    abilities: Abilities,
    before: Sequence[int],
    after: Sequence[int] = (),
    template: tuple[Sequence[int], Bools] | None = None,
    bans: Mapping[int, Ints] | None = None,
) -> Canvas:
    """Builds the starting canvas. `template` is an infill's ids, with its holes' positions."""
    layout = layout_of(settings, abilities, len(before))
    # A model's own blocks stay whole, so a canvas that may grow starts with its last one.
    length = min(settings.length + layout.surplus(settings.length), settings.cap)
    answer, holes = template or ([vocabulary.mask_id] * length, None)
    # A constrained answer must be over before the surplus.
    filler = vocabulary.ending_ids[:1] * settings.is_constrained or (vocabulary.mask_id,)
    made = Canvas(
        vocabulary,
        before,
        answer,
        after,
        seed=settings.seed or 0,
        holes=holes,
        bans=bans,
        cap=settings.cap,
        surplus=filler * layout.surplus(settings.cap),
    )
    # An ending before given text would cut that text off.
    last_given = np.flatnonzero(made.given[: made.length]).max(initial=0)
    made.ban_endings_before(max(int(last_given), settings.min_tokens))
    return made


def row(
    canvas: Canvas,
    settings: Settings,
    abilities: Abilities,
    tables: Mapping[str, Tables],
    constraint: Constraint | None = None,
    is_stopped: Callable[[list[int]], bool] | None = None,
    banned: Finder | None = None,
    detailed: bool = True,
) -> Row:
    """Assembles a row. `is_stopped` tells whether an answer's first ids hold a stop string."""
    step_plans, stops = schedule(canvas, settings, abilities), [*_stops(settings)]
    canvas.stopped = settings.early_stop and has_ended(canvas)  # a branch may start at the end
    if is_stopped:
        stops.append(at_text := StopAtText(is_stopped, step_plans.settled))
        canvas.stopped |= at_text.is_met(canvas)
    query, choose = _choice(settings, tables, constraint, detailed)
    commit = _commitment(settings, abilities.traits.grid)
    sees_ahead = abilities.traits.sees_ahead
    if banned:
        choose, commit = WithoutPhrases(choose, banned), WholeWords(commit, banned)
    kind: Callable[..., Row] = FinishedRow if canvas.done else Row
    if settings.beams > 1 and not canvas.done:
        kind = partial(BeamRow, beams=settings.beams, scorer=guidance(settings, tables).scorer)
    return kind(
        canvas,
        step_plans,
        Growth(settings.block_length, sees_ahead, settings.growth == "gradual"),
        _reopening(settings),
        _reader(settings, abilities, tables, commit),
        query,
        [*_adjustments(settings, abilities, constraint)],
        choose,
        [*_amendments(settings, abilities)],
        _ranking(settings),
        commit,
        stops,
        detailed,
        constraint,
    )


def schedule(canvas: Canvas, settings: Settings, abilities: Abilities) -> Schedule:
    layout = layout_of(settings, abilities, canvas.start)
    return Schedule(
        layout, settings.steps, settings.reopens or settings.revises or settings.beams > 1
    )


def _reopening(settings: Settings) -> Reopening:
    if part := REGISTRY["reopen_rule"][settings.reopen_rule]:
        return ByRule(bindings.by_position(part, settings, np.bool_, "committed"))
    return Remasking(settings.remask)


def _reader(
    settings: Settings, abilities: Abilities, tables: Mapping[str, Tables], commit: Commitment
) -> Reader:
    traits = abilities.traits
    by_blocks = partial(ContextCausalView, settings.block_length if traits.grid else 1)
    if traits.random_noise:
        alone = IndependentChoice() if settings.uses_lattice else _alone(settings)
        return NoisyReader(
            by_blocks(),
            abilities.vocab_size or 0,
            lambda plan: usable_temperature(alone.temperature_at(plan)) or 1.0,
        )
    views: dict[str, Callable[[], View]] = {
        "none": (lambda: whole_canvas) if traits.sees_ahead else by_blocks,
        "prefix": partial(CachedView, keep_suffix=False, shift=traits.shift),
        "dual": partial(CachedView, keep_suffix=True, shift=traits.shift),
    }
    kind = ShadowReader if settings.commit == "verify" else ViewReader
    reader = kind(views[settings.cache], traits.shift, settings.cfg_scale)
    if settings.drafts <= 1:
        return reader
    pairs = tables.get(settings.tables or "")
    drafter = TreeDrafter(Scorer(pairs, pair_score="smoothed") if pairs else no_ngrams)
    return DraftingReader(reader, drafter, settings.drafts, commit.quota)


def _adjustments(
    s: Settings, abilities: Abilities, constraint: Constraint | None
) -> Iterator[Adjustment]:
    if constraint:
        yield partial(ask_for_favourites, constraint)
    for name in s.processors:
        if part := REGISTRY["processors"][name]:
            yield bindings.processor(part, s)
    if s.logit_bias:
        yield Bias({int(token): bias for token, bias in s.logit_bias.items()})
    if s.presence_penalty or s.frequency_penalty:
        yield CountPenalty(s.presence_penalty, s.frequency_penalty)
    if s.suppress_ending == "logits" and abilities.end_of_text is not None:
        yield Bias({abilities.end_of_text: _LAST_RESORT if s.is_constrained else -np.inf})
    if s.suppress_ending == "confidence":
        yield with_endings
    if any(part.reads_entropy for part in s.parts):
        yield with_entropy


def _choice(
    settings: Settings, tables: Mapping[str, Tables], constraint: Constraint | None, detailed: bool
) -> tuple[Asking, Choice]:
    if not settings.uses_lattice:
        alone = _alone(settings)
        if constraint:
            return alone.bare_query, ValidIndependently(alone, constraint)
        return alone.query, alone
    how = guidance(settings, tables), settings.top_k, settings.ending_delay
    jointly = LatticeChoice(*how, explains=detailed)
    if constraint:
        return jointly.bare_query, ValidOnALattice(jointly, constraint)
    return jointly.query, jointly


def _alone(s: Settings) -> IndependentChoice:
    return IndependentChoice(s.temperature, s.top_k, s.top_p, s.final_temperature, s.tempered)


def guidance(settings: Settings, tables: Mapping[str, Tables]) -> Guidance:
    score, rule = _PAIR_SCORES.get(settings.pair_score, _PAIR_SCORES["pmi"])
    scorer = _scorer(settings, tables, score)
    if part := REGISTRY["pair_score"][settings.pair_score]:
        scorer = bindings.OwnPairScore(part, settings, scorer)
    penalty = settings.phrase_penalty
    return Guidance(
        scorer,
        settings.temperature if settings.choice == "sample" else 0.0,
        REPETITIONS.get(settings.repetition),
        settings.repetition_strength,
        settings.fade_steps if settings.repetition_fade else None,
        rule if settings.uses_tables else as_they_are,
        phrases=PhrasePenalty(penalty, settings.ngram_order) if penalty else None,
        sure_threshold=settings.sure_threshold,
    )


def _scorer(settings: Settings, tables: Mapping[str, Tables], pair_score: str) -> NgramScorer:
    if not settings.uses_tables or settings.tables is None:
        return no_ngrams
    return Scorer(
        tables[settings.tables],
        order=settings.ngram_order,
        weight=settings.ngram_weight,
        pair_score=pair_score,
        pmi_min_count=settings.pmi_min_count,
        pmi_clip=settings.pmi_clip,
        trigram_weight=settings.trigram_weight,
        trigram_min_count=settings.trigram_min_count,
        trigram_clip=settings.trigram_clip,
    )


def _amendments(settings: Settings, abilities: Abilities) -> Iterator[Amendment]:
    if settings.suppress_ending == "confidence":
        yield without_endings
    if abilities.traits.causal_base:
        yield with_a_causal_check


def _ranking(settings: Settings) -> Ranking:
    part = REGISTRY["order"][settings.order]
    assert part
    order = bindings.by_position(part, settings, np.float64)
    leans = settings.left_bias and part.is_probability
    leaning = leaning_left(order, settings.left_bias) if leans else order
    return Ranking(leaning, endings_last=bool(settings.ending_delay))


def _commitment(settings: Settings, on_a_grid: bool) -> Commitment:
    part = REGISTRY["commit"][settings.commit]
    if part is None:
        return Paced(PACES[settings.pace])
    window = min(settings.small_block or settings.block_length, settings.block_length)
    ruled = Ruled(
        bindings.by_position(part, settings, np.bool_),
        partial(part.level, **bindings.arguments_of(part, settings)),
        bool(settings.ending_delay),
        partial(of_a_whole_window, window) if on_a_grid else of_the_holes,
        catches_up=bool(settings.remask) or settings.reopen_rule != "off",
    )
    return _REVISERS[settings.commit](ruled, settings) if settings.commit in _REVISERS else ruled


def _stops(settings: Settings) -> Iterator[Stop]:
    if settings.converge_stop and settings.commit == "schedule":
        yield AcceptConvergedBlock(wait_for_ending=bool(settings.ending_delay))
    if settings.early_stop and settings.join_endings:
        yield join_endings
    if settings.early_stop:
        yield stop_at_ending
