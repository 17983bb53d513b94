"""A loaded model and its tables. Requests are checked first, and run later, perhaps elsewhere."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from decoding.canvas import Canvas
from decoding.loop import decode
from decoding.steps import Step
from decoding.types import Ints
from scorers.tables import Tables
from unmask.errors import explained
from unmask.models.choosing import Model
from unmask.runs.results import Frame, Result
from unmask.settings import plan
from unmask.settings.resolution import Abilities, resolve
from unmask.settings.schema import Settings
from unmask.text.answers import answer_and_reasoning
from unmask.text.framing import Framing, for_answer, for_infill


@dataclass(frozen=True)
class Request:
    framing: Framing
    settings: Settings

    def to_dict(self) -> dict[str, Any]:
        return {"framing": vars(self.framing), "settings": self.settings.model_dump()}

    @classmethod
    def from_dict(cls, plain: Mapping[str, Any]) -> "Request":
        return cls(Framing(**plain["framing"]), Settings(**plain["settings"]))


Outcome = tuple[Step, Result | None]


class Engine:
    def __init__(
        self, model: Model, tables: Mapping[str, Tables], scorers: list[str], notices: list[str]
    ) -> None:
        """`scorers` are the tables as the user named them."""
        self.model, self.tables, self.scorers, self.notices = model, tables, scorers, notices
        self.checkpoint = checkpoint = model.checkpoint
        self.abilities = Abilities(
            kind=checkpoint.family.kind,
            vocab_size=checkpoint.shape.vocab_size,
            context=checkpoint.context,
            table_orders={name: one.order for name, one in tables.items()},
            short_canvas=checkpoint.family.kind == "encoder",
            default_preset=checkpoint.default_preset,
            caches=checkpoint.source.caches if checkpoint.family.kind == "bidirectional" else (),
        )

    @property
    def tables_summary(self) -> str:
        described = (
            f"{name} ({'pairs and triples' if one.order == 3 else 'pairs'} from "
            f"{one.counts.tokens:,} tokens)"
            for name, one in self.tables.items()
        )
        return ", ".join(described) or "none, so each position is chosen alone"

    def prepare(self, prompt: Any, settings: Mapping[str, Any], infill: Any = None) -> Request:
        """Refuses whatever can be refused without a forward, and draws the seed."""
        holes = None
        if infill is None:
            framing = for_answer(prompt, self.checkpoint)
        else:
            framing = for_infill(infill, prompt, self.checkpoint)
            holes = np.array(framing.template) == self.checkpoint.vocabulary.mask_id
        used = len(framing.before) + len(framing.after)
        return Request(framing, resolve(settings, self.abilities, used, holes))

    def run(
        self, requests: Sequence[Request], deadline: float = float("inf")
    ) -> Iterator[dict[int, Outcome]]:
        """One batch, whose requests share `cache` and `cfg_scale`. Yields after each forward.

        It takes no forward that would end past `deadline`, on the clock of `time.monotonic`.
        """
        rows = [
            plan.row(self._canvas(r), r.settings, self.abilities, self.tables) for r in requests
        ]
        shift = self.checkpoint.family.shift
        reader = plan.reader(self.model.denoiser, requests[0].settings, self.abilities, shift)
        seconds, guidance_seconds = 0.0, [0.0] * len(rows)
        started = time.monotonic()
        with explained():
            for steps in decode(reader, rows):
                now = time.monotonic()
                seconds += now - started  # the consumer's time does not count
                late = now + (now - started) > deadline
                outcomes: dict[int, Outcome] = {}
                for i, step in steps.items():
                    guidance_seconds[i] += step.guidance_seconds
                    spent = seconds, guidance_seconds[i]
                    ends = step.done or late
                    outcomes[i] = step, self._result(requests[i], step, *spent) if ends else None
                yield outcomes
                if late:
                    return
                started = time.monotonic()

    def finish(self, requests: Sequence[Request]) -> list[Result]:
        results = {
            i: result
            for outcomes in self.run(requests)
            for i, (_, result) in outcomes.items()
            if result
        }
        return [results[i] for i in range(len(requests))]

    def frames(self, request: Request, deadline: float = float("inf")) -> Iterator[Frame]:
        mask_id = self.checkpoint.vocabulary.mask_id
        for outcomes in self.run([request], deadline):
            step, result = outcomes[0]
            pieces = self.checkpoint.tokenizer.pieces(step.token_ids, mask_id)
            text, _ = answer_and_reasoning(step.token_ids, request.framing, self.checkpoint)
            yield Frame(**vars(step), text=text, pieces=pieces, result=result)

    def _canvas(self, request: Request) -> Canvas:
        framing, vocabulary = request.framing, self.checkpoint.vocabulary
        answer = framing.template or [vocabulary.mask_id] * request.settings.length
        # An ending before given text would cut that text off.
        given = np.flatnonzero(np.array(answer) != vocabulary.mask_id)
        endings = np.array(vocabulary.ending_ids, np.int64)
        bans: dict[int, Ints] = dict.fromkeys(range(given.max(initial=0)), endings)
        for position in framing.word_starts:
            bans[position] = np.union1d(self.checkpoint.tokenizer.word_continuations, endings)
        seed = request.settings.seed or 0
        return Canvas(vocabulary, framing.before, answer, framing.after, seed=seed, bans=bans)

    def _result(self, request: Request, step: Step, seconds: float, guidance: float) -> Result:
        ids, mask_id = step.token_ids, self.checkpoint.vocabulary.mask_id
        ending = self.checkpoint.vocabulary.first_ending(ids)
        through_ending = ids[: ending + 1]
        template = request.framing.template or []
        given = len(template) - template.count(mask_id)
        text, reasoning = answer_and_reasoning(ids, request.framing, self.checkpoint)
        return Result(
            text=text,
            token_ids=through_ending if request.settings.early_stop else ids,
            forwards=step.forwards,
            seconds=seconds,
            finish_reason="time" if not step.done else "ending" if ending < len(ids) else "length",
            settings=request.settings.model_dump(),
            tokens=len(through_ending) - through_ending.count(mask_id) - given,
            guidance_seconds=guidance,
            reasoning=reasoning,
        )
