"""Turns a request into a row that the decode loop can step."""

from collections.abc import Mapping

from decoding.canvas import Canvas
from decoding.choosing.constraint.constraint import Constraint
from decoding.loop import Row
from scorers.tables import Tables
from unmask.constraints.token_automata import Fitter
from unmask.engine.requests import Request
from unmask.models.checkpoint import Checkpoint
from unmask.settings import plan
from unmask.settings.abilities import Abilities
from unmask.text.phrase_finder import PhraseFinder
from unmask.text.stops import is_stopped


class RowBuilder:
    """The part of the engine that needs no weights."""

    def __init__(self, checkpoint: Checkpoint, tables: Mapping[str, Tables]) -> None:
        self.checkpoint, self.tables = checkpoint, tables
        self.fitter, family = Fitter(checkpoint), checkpoint.family
        self.abilities = Abilities(
            traits=family.traits,
            vocab_size=checkpoint.dimensions.vocab_size,
            context=checkpoint.context,
            table_orders={name: one.order for name, one in tables.items()},
            short_canvas=family.encoder,
            has_endings=bool(checkpoint.vocabulary.ending_ids),
            default_preset=checkpoint.default_preset,
            former_preset=checkpoint.former_preset,
            own_presets=family.presets,
            own_values=family.preset_values,
            shadows=checkpoint.loader.shadows
            and family.traits.sees_ahead
            and not family.traits.shift,
            caches=checkpoint.loader.caches if family.traits.sees_ahead else (),
            end_of_text=checkpoint.eos_id,
        )

    @property
    def tables_summary(self) -> str:
        described = (
            f"{name} ({'pairs and triples' if one.order == 3 else 'pairs'} from "
            f"{one.counts.tokens:,} tokens)"
            for name, one in self.tables.items()
        )
        return ", ".join(described) or "none, so each position is chosen alone"

    def is_possible(self, request: Request) -> bool:
        """Tells whether its constraint, if it has one, can be met on its canvas."""
        constraint = self.constraint(request, self.canvas(request)) if request.pattern else None
        return constraint is None or constraint.possible

    def canvas(self, request: Request) -> Canvas:
        return request.canvas(self.checkpoint, self.abilities)

    def phrase_finder(self, request: Request) -> PhraseFinder | None:
        phrases, vocabulary = request.settings.ban, request.vocabulary(self.checkpoint)
        return PhraseFinder(phrases, self.checkpoint.tokenizer, vocabulary) if phrases else None

    def constraint(self, request: Request, canvas: Canvas) -> Constraint | None:
        if not request.pattern:
            return None
        if request.parent and request.parent.constraint:
            return request.parent.constraint.copy()
        return Constraint(
            self.fitter.automaton(request.pattern),
            canvas,
            self.fitter.borrowed,
            self.phrase_finder(request),
        )

    def row(self, request: Request, detailed: bool = True) -> Row:
        """Builds the row. Its steps have predictions, and can be branched from, if `detailed`."""
        canvas, settings = self.canvas(request), request.settings

        def holds_a_stop(ids: list[int]) -> bool:
            return is_stopped(request.text(ids, self.checkpoint), settings.stop)

        at_text = holds_a_stop if settings.stop else None
        parts = self.constraint(request, canvas), at_text, self.phrase_finder(request)
        row = plan.row(canvas, settings, self.abilities, self.tables, *parts, detailed)
        if request.guesses and self.abilities.traits.sees_ahead:
            # A dual cache reads nothing but the block after the block's first step.
            row.reads_ahead = lambda step_plan: step_plan.opens_block or settings.cache != "dual"
        if parent := request.parent:
            row.reader, row.forwards = parent.reader.copy(), parent.forwards
            row.tokens_read = parent.tokens_read
        return row
