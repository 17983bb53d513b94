"""Settings that are valid one by one, and cannot run together or on this model."""

from collections.abc import Iterator

from decoding.choosing.lattice.chain import largest_top_k
from unmask.errors import SettingsError
from unmask.settings.abilities import Abilities
from unmask.settings.parts import REGISTRY, named
from unmask.settings.schema import Settings


def refuse_conflicts(settings: Settings, abilities: Abilities, fewest_steps: int) -> None:
    for conflict in (
        *_of_parts(settings, abilities),
        *_with_the_model(settings, abilities),
        *_of_the_canvas(settings, abilities, fewest_steps),
        *_of_guidance(settings, abilities),
    ):
        raise SettingsError(conflict)


def _of_parts(s: Settings, abilities: Abilities) -> Iterator[str]:
    if s.remask and s.revises:
        yield f"remask cannot be combined with commit={s.commit}, which revises tokens itself."
    if s.remask and s.reopen_rule != "off":
        yield "remask and reopen_rule cannot be combined; choose one way to reopen tokens."
    if s.beams > 1 and (s.drafts > 1 or s.reopens or s.revises or s.is_constrained):
        yield (
            "beams cannot be combined with drafts, with a rule that reopens or replaces tokens, or "
            "with a regex, json_schema, one_of or tools."
        )
    for setting, name in named(vars(s)):
        if not (part := REGISTRY[setting][name]):
            continue
        if part.needs_lattice and not s.uses_lattice:
            yield f"{setting}={name} needs choice=viterbi or sample."
        if obstacle := abilities.obstacle(setting, name):
            yield f"{setting}={name} {obstacle}; choose another {setting}."
        if part.replaces and s.drafts > 1:
            yield (
                f"drafts cannot be combined with {setting}={name}, because that rule may rewrite "
                "earlier tokens."
            )
        if part.under_a_constraint and s.is_constrained:
            yield (
                f"{setting}={name} could break a regex, json_schema, one_of or tool call; use "
                f"{setting}={part.under_a_constraint}."
            )


def _with_the_model(s: Settings, abilities: Abilities) -> Iterator[str]:
    traits, caches = abilities.traits, ("none", *abilities.caches)
    if s.cache not in caches:
        yield f"This model has no {s.cache} cache; use cache={' or '.join(caches)}."
    if traits.random_noise and (s.cfg_scale or s.drafts > 1 or s.beams > 1):
        yield "cfg_scale, drafts and beams need a mask token, which this model lacks."
    if not traits.knows_masks and s.block_length > 1:
        yield "block_length must be 1 for an autoregressive model."
    if not traits.knows_masks and s.cfg_scale:
        yield "cfg_scale needs a mask token, which an autoregressive model lacks."
    largest = max(map(int, s.logit_bias), default=0)
    if abilities.vocab_size and largest >= abilities.vocab_size:
        yield (
            f"logit_bias names the token id {largest}, but this model's ids end at "
            f"{abilities.vocab_size - 1}."
        )


def _of_the_canvas(s: Settings, abilities: Abilities, fewest_steps: int) -> Iterator[str]:
    if abilities.context and s.block_length > abilities.context:
        yield f"block_length must be at most the model's context, {abilities.context}."
    if s.min_tokens > s.cap:
        yield f"min_tokens must be at most the length, {s.cap}."
    if s.steps < fewest_steps:
        grid = f" (this model's blocks of {s.block_length} count from the start of the prompt)"
        grid *= abilities.traits.grid
        yield f"steps must be at least {fewest_steps}, one for each block or small block{grid}."


def _of_guidance(s: Settings, abilities: Abilities) -> Iterator[str]:
    orders = abilities.table_orders
    if s.uses_lattice and not s.top_k:
        yield f"top_k must be 1 or more with choice={s.choice}."
    if s.uses_tables and not orders:
        yield (
            f"choice={s.choice} needs n-gram tables and none are loaded; load a scorer, or set "
            "ngram_weight=0."
        )
    elif s.uses_tables and s.tables not in orders:
        yield f"tables must be one of {', '.join(orders)}, not {s.tables!r:.60}."
    elif s.uses_tables and s.ngram_order > orders[s.tables or ""]:
        yield f"ngram_order=3 needs triples, which the tables {s.tables!r:.60} lack."
    order = s.ngram_order if s.uses_tables or s.phrase_penalty else 2
    if s.uses_lattice and s.top_k > (widest := largest_top_k(s.block_length, order)):
        yield (
            f"top_k={s.top_k} needs too much memory with block_length={s.block_length} and "
            f"ngram_order={s.ngram_order}; the largest top_k that fits is {widest}."
        )
