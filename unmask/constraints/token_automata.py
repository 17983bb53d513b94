"""A pattern in one model's tokens, and the check of a finished answer."""

import json
from functools import cached_property

import numpy as np

from decoding.choosing.constraint.automaton import Automaton
from decoding.choosing.constraint.kernels import Small
from decoding.choosing.constraint.tokens import Spellings
from decoding.choosing.constraint.witness import has_a_witness
from decoding.types import Bools
from unmask.constraints import thoughts
from unmask.constraints.patterns import Pattern, compiled
from unmask.constraints.shared_cache import SharedCache
from unmask.errors import SettingsError, UnmaskError, explained
from unmask.models.checkpoint import Checkpoint
from unmask.text.answers import reasoning_marks
from unmask.tools.calls import OPENING, text_and_calls


class Fitter:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._automata = SharedCache[Automaton](8)
        # A model with no ending borrows its separator, so that it can finish early.
        own = map(checkpoint.tokenizer.id_of, ("sep_token", "eos_token", "pad_token"))
        found = next((token for token in own if token is not None), None)
        self.borrowed = None if checkpoint.vocabulary.ending_ids else found

    @cached_property
    def spellings(self) -> Spellings:
        tokenizer, vocabulary = self._checkpoint.tokenizer, self._checkpoint.vocabulary
        others = {*tokenizer.control_ids, *vocabulary.banned_ids, tokenizer.id_of("unk_token")}
        spelled = {i: tokenizer.spelling(i) for i in sorted(tokenizer.tokens) if i not in others}
        spelled = {i: spelling for i, spelling in spelled.items() if spelling}
        return thoughts.with_marks(spelled, reasoning_marks(self._checkpoint))

    def automaton(self, pattern: Pattern) -> Automaton:
        return self._automata.get(pattern["key"], lambda: self._fitted(pattern))

    def least_length(self, pattern: Pattern) -> int:
        least = self.automaton(pattern).least_length
        if least is None:
            raise SettingsError(
                f"This model's tokens can spell nothing that {pattern['name']} allows."
            )
        return least

    def _fitted(self, pattern: Pattern) -> Automaton:
        endings = self._checkpoint.vocabulary.ending_with(self.borrowed).ending_ids
        size, padded = self._checkpoint.dimensions.vocab_size, self.borrowed is not None
        guard = compiled(pattern).guard
        with explained():
            automaton = Automaton.of(
                *as_arrays(pattern), self.spellings, size, endings, padded, guard
            )
        if guard and automaton.least_length is not None and not has_a_witness(automaton, guard):
            keywords = "; ".join(compiled(pattern).tested) or "its upper limits"
            raise SettingsError(
                f"{pattern['name']} is refused, because no value was found that meets "
                f"{keywords:.300}."
            )
        return automaton


def check(text: str, pattern: Pattern) -> None:
    """Validates the finished text itself, which a lossy tokenizer may have changed."""
    own, name = compiled(pattern), pattern["name"]
    if not own.accepts(thoughts.as_answer(text, pattern)):
        raise UnmaskError(f"The tokenizer made {text!r:.200} of the answer, which breaks {name}.")
    if own.schema and not text.startswith(OPENING):
        values = [(own.schema, json.loads(text))]
    else:
        calls = text_and_calls(text)[1] if own.tools else []
        values = [
            (own.tools[call.name], call.arguments) for call in calls if call.name in own.tools
        ]
    for document, value in values:
        if not document.root.accepts(value, unsure=True):
            raise UnmaskError(
                f"{document.title} rejects the answer {text!r:.200}; this is a fault in unmask, "
                "so please report it."
            )


def as_arrays(pattern: Pattern) -> tuple[Small, Bools]:
    """Returns the next states [states, 256], with -1 for none, and the accepting states."""
    dfa = compiled(pattern).dfa
    listed = [(state, *edge) for state, edges in enumerate(dfa.edges) for edge in edges]
    states, lows, highs, targets = np.array(listed, np.int32).reshape(-1, 4).T
    steps = np.zeros((len(dfa.edges), 257), np.int32)
    steps[states, lows] = targets + 1
    steps[states, highs + 1] -= targets + 1
    return steps[:, :256].cumsum(1, dtype=np.int32) - 1, np.array(dfa.accepting)
