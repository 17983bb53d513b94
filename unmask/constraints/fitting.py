"""A pattern, in one model's tokens."""

from functools import cached_property
from typing import Any

import numpy as np

from decoding.choosing.constraint.automaton import Automaton, Spellings
from decoding.choosing.constraint.kernels import Small
from decoding.types import Bools
from unmask.constraints.patterns import Pattern
from unmask.errors import SettingsError, UnmaskError, explained
from unmask.models.checkpoint import Checkpoint

_KEPT = 8  # automata


class Fitter:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._automata: dict[str, Automaton] = {}
        # A model with no ending borrows its separator, so that it can finish early.
        own = map(checkpoint.tokenizer.id_of, ("sep_token", "eos_token", "pad_token"))
        found = next((token for token in own if token is not None), None)
        self.borrowed = None if checkpoint.vocabulary.ending_ids else found

    @cached_property
    def spellings(self) -> Spellings:
        tokenizer, vocabulary = self._checkpoint.tokenizer, self._checkpoint.vocabulary
        others = {*tokenizer.control_ids, *vocabulary.banned_ids, tokenizer.id_of("unk_token")}
        spelled = {i: tokenizer.spelling(i) for i in sorted(tokenizer.tokens) if i not in others}
        return Spellings.of({i: spelling for i, spelling in spelled.items() if spelling})

    def automaton(self, pattern: Pattern) -> Automaton:
        known = self._automata.get(pattern["key"])
        if not known:
            endings = self._checkpoint.vocabulary.ending_with(self.borrowed).ending_ids
            size, padded = self._checkpoint.shape.vocab_size, self.borrowed is not None
            with explained():
                known = Automaton.of(*as_arrays(pattern), self.spellings, size, endings, padded)
            self._automata = dict([*self._automata.items(), (pattern["key"], known)][-_KEPT:])
        return known

    def least_length(self, pattern: Pattern) -> int:
        least = self.automaton(pattern).least_length
        if least is None:
            raise SettingsError(
                f"This model's tokens can spell nothing that {pattern['name']} allows."
            )
        return least


def check(text: str, pattern: Pattern, schema: dict[str, Any] | None) -> None:
    """On the text itself, which a lossy tokenizer may have changed."""
    (targets, accepting), state = as_arrays(pattern), 0
    for byte in text.encode():
        state = targets[state, byte] if state >= 0 else -1
    if state < 0 or not accepting[state]:
        raise UnmaskError(
            f"The tokenizer made {text!r:.200} of the answer, which breaks {pattern['name']}."
        )
    if schema is not None:
        from unmask.constraints import schemas

        schemas.check(text, schema)


def as_arrays(pattern: Pattern) -> tuple[Small, Bools]:
    targets = np.array(pattern["targets"], np.int32)[pattern["kinds"]].T.copy()
    return targets, np.array(pattern["accepting"])
