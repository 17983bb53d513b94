"""One row's constraint: what its canvas still allows, and whether the length closed its answer."""

import copy
from dataclasses import dataclass

import numpy as np

from decoding.canvas import Canvas
from decoding.choosing.constraint.automaton import ENDING, Automaton
from decoding.choosing.constraint.lookahead import Domains, Lookahead
from decoding.choosing.constraint.phrases import PhraseGuard
from decoding.choosing.constraint.witness import Walker, Witness, WitnessSearch
from decoding.rules.bans import Finder
from decoding.types import Bools, Ints


@dataclass(frozen=True)
class Outlook:
    """What the canvas allows in one block."""

    allowed: Bools  # [block, classes]
    exits: Bools  # the states after the block from which the answer can be finished in time
    unhurried_exits: Bools  # the same, if there were no cap
    search: WitnessSearch | None  # where the automaton has a guard


class Constraint:
    """Each step proposes a whole valid block from which the rest can be completed. So whatever
    part of that is committed, the canvas can still be completed.

    It reads the canvas anew at each step, so the canvas may grow and gain bans.
    """

    def __init__(
        self,
        automaton: Automaton,
        canvas: Canvas,
        borrowed: int | None = None,
        find: Finder | None = None,
    ) -> None:
        """Binds a canvas. `borrowed` is an ending unknown to the model, and `find` finds bans."""
        self.automaton, self.borrowed, self.find = automaton, borrowed, find
        self._domains = Domains(automaton, canvas.vocabulary)
        self._in_time = Lookahead(automaton, automaton.accepting)
        self._unhurried = Lookahead(automaton, automaton.distances < np.inf)
        self._witnesses: list[Witness] = []  # the canvas's own, then the latest trial canvas's
        self._forced: dict[int, bool] = {}  # by position, whether the better token could not fit
        # If no answer is free of banned phrases, the rule for bans has the last word: it spares
        # given text, and names the phrase that cannot be avoided.
        for guard in [*([PhraseGuard(find, automaton.guard)] if find else []), automaton.guard]:
            self._walker = Walker(automaton, guard) if guard else None
            self.possible = self.allows(canvas)
            if self.possible:
                break

    def copy(self) -> "Constraint":
        other = copy.copy(self)
        other._witnesses, other._forced = [*self._witnesses], dict(self._forced)
        return other

    def allows(self, canvas: Canvas) -> bool:
        """Tells whether this canvas, perhaps a trial copy, can still become a valid answer."""
        domains = self._domains.of(canvas)
        ahead = self._in_time.over(domains)
        if not self._walker or not ahead[0][0]:
            return bool(ahead[0][0])
        search = WitnessSearch(self._walker, domains, ahead)
        if found := search.resume(self._witnesses):
            self._witnesses[1:] = [search.witness]
        return found

    def outlook(self, canvas: Canvas, block: slice) -> Outlook | None:
        """Returns what the block allows, or None if the canvas can no longer be completed."""
        domains, search = self._domains.of(canvas), None
        ahead = self._in_time.over(domains if self._walker else domains[block.stop :])
        if self._walker:
            search = WitnessSearch(self._walker, domains, ahead)
            if not search.resume(self._witnesses):
                return None
        return Outlook(
            np.array([domain.classes for domain in domains[block]]),
            ahead[block.stop if search else 0],
            self._unhurried.over(domains[block.stop : canvas.cap])[0],
            search,
        )

    def keep(self, witness: Witness) -> None:
        self._witnesses = [witness]

    def note_forced(self, positions: Ints, forced: Bools, barred: Bools) -> None:
        """Notes where only the cap keeps the model from its best path, until a later step."""
        for position in positions.tolist():
            self._forced.pop(position, None)
        self._forced |= zip(positions[forced].tolist(), barred[forced].tolist(), strict=True)

    def closed_by_length(self, canvas: Canvas, sees_the_cap: bool) -> bool:
        """Tells whether the cap, and not the model, closed the finished answer."""
        automaton, size = self.automaton, int(np.append(canvas.open[: canvas.cap], True).argmax())
        endings = np.flatnonzero(automaton.classes[canvas.answer[:size]] == ENDING)
        # An early step's guesses for far masks often run on to the cap. If the answer then leaves
        # a quarter of the canvas unused, only a token that could not fit shows a lack of room.
        end = endings.min(initial=size - 1)
        is_roomy = end <= 0.75 * canvas.cap
        if any(at <= end and (barred or not is_roomy) for at, barred in self._forced.items()):
            return True
        if len(endings) or size < canvas.cap or canvas.given[size - 1]:
            return False
        if sees_the_cap and automaton.is_unbounded:  # such a model drops content to fit, unforced
            return True
        # A text such as a number is valid wherever it stops, so nothing had to be forced.
        on, to = automaton.leaving(automaton.after(canvas.answer[:size]))
        return bool(automaton.accepting[to[on != ENDING]].any())
