"""Holes that find their own length.

One model call probes every length. The most promising few are then decoded side by side, with
the user's settings, and the best of those is the answer.
"""

import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from decoding.steps import Step
from unmask.editing.cursor import edges
from unmask.editing.fills import Fill, FillSearch, fixed
from unmask.editing.lengths import Lengths, best_first
from unmask.editing.search import Calls, unchanged
from unmask.engine.engine import Engine
from unmask.engine.requests import Request
from unmask.errors import SettingsError, UnmaskError
from unmask.runs.results import Result
from unmask.text.encoded_prompt import with_retyped

FINALISTS = 4
_MOST_CHECKED = 256  # combinations of lengths, for one that a constraint allows


class NoLengthFits(SettingsError):
    """A constraint cannot be met at any length of the holes."""


def options_of(request: Request) -> list[range]:
    """Lists the lengths that each hole may take. An answer cannot be empty."""
    options = [range(least, most + 1) for least, most in request.encoded.ranges]
    if not "".join(request.encoded.given).strip() and not any(one[0] for one in options):
        widest = max(range(len(options)), key=lambda hole: options[hole][-1])
        options[widest] = options[widest][1:]
    return options


def check_ranges(engine: Engine, request: Request) -> None:
    """Refuses, without a forward, a request that no lengths can satisfy."""
    if not all(options_of(request)):
        raise UnmaskError("The text to infill is empty, and so are its holes.")
    if request.pattern and next(_possible(engine, request, _shortest_first(request)), None) is None:
        several = sum(len(one) > 1 for one in options_of(request)) > 1
        tried = f" (up to {_MOST_CHECKED} combinations of lengths were tried)" * several
        raise NoLengthFits(
            f"{request.pattern['name']} cannot be met by filling these holes in this text{tried}."
        )


def as_shown(
    engine: Engine, request: Request, lengths: Sequence[int], retyped: Sequence[Sequence[str]]
) -> Request:
    """Gives a branch the ordinary infill that a step of its trace shows."""
    if len(retyped) == len(request.encoded.holes):
        request = _retyping(engine, request, retyped)
    options = options_of(request)
    if len(lengths) != len(options) or not all(map(operator.contains, options, lengths)):
        raise UnmaskError("The holes have no lengths yet at that step; branch from a later one.")
    return fixed(engine, request, tuple(lengths))


def _retyping(engine: Engine, request: Request, retyped: Sequence[Sequence[str]]) -> Request:
    longest = [stop - start for start, stop in request.encoded.holes]
    encoded = with_retyped(request.encoded, retyped, longest, engine.checkpoint)
    return replace(request, encoded=encoded)


def _shortest_first(request: Request) -> Iterator[Lengths]:
    return best_first([{n: -(n**2) for n in lengths} for lengths in options_of(request)])


def _possible(engine: Engine, request: Request, tried: Iterable[Lengths]) -> Iterator[Lengths]:
    for lengths in islice(tried, _MOST_CHECKED):
        if not request.pattern or engine.is_possible(fixed(engine, request, lengths)):
            yield lengths


class HoleSearch(FillSearch):
    def run(self) -> Calls[None]:
        self._ranked: list[Fill] = []
        if not self.request.pattern:
            yield from self._back_up()
        evidence = yield from self.probe(options_of(self.request), top_k=4)
        promise = [{length: one.promise for length, one in hole.items()} for hole in evidence]
        fills = [
            self.begin(
                fixed(self.engine, self.request, lengths),
                [hole[length] for hole, length in zip(evidence, lengths, strict=True)],
            )
            for lengths in self._finalists(promise)
        ]
        yield from self.decode(fills)
        self._ranked = sorted(fills, key=lambda fill: -fill.score)
        self.show(self._ranked[0])

    def _back_up(self) -> Calls[None]:
        """Lets each hole spell again the parts of words that it touches."""
        encoded = self.request.encoded
        found, retyped = [*edges(encoded, self.checkpoint)], [["", ""] for _ in encoded.holes]
        self.shown = unchanged(encoded.template or [])
        answers = iter((yield from self.ask((q for edge in found for q in edge.questions), 1)))
        for edge in found:
            if edge.is_inside_a_token([next(answers) for _ in edge.questions], self.checkpoint):
                retyped[edge.hole][edge.side] = retyped[edge.hole][edge.side] or edge.text
        self.request = _retyping(self.engine, self.request, retyped)

    def _finalists(self, promise: list[dict[int, float]]) -> list[Lengths]:
        def first(count: int, tried: Iterable[Lengths]) -> list[Lengths]:
            return [*islice(_possible(self.engine, self.request, tried), count)]

        best = first(FINALISTS, best_first(promise)) or first(1, _shortest_first(self.request))
        # The best few may all agree on a hole, and each hole is to have a runner-up.
        seconds = tuple(sorted(one, key=one.__getitem__, reverse=True)[:2][-1] for one in promise)
        return best if seconds in best else best + first(1, [seconds])

    def result(self, step: Step, seconds: float, guidance_seconds: float) -> Result:
        if not self.leader:
            return self.nothing_yet(seconds)
        result = self.result_of(self.leader, seconds, guidance_seconds)
        holes = [one | {"alternatives": self._others(i)} for i, one in enumerate(result.holes)]
        return replace(result, holes=holes)

    def _others(self, number: int) -> list[dict[str, Any]]:
        """Lists the other texts that this hole got, best first."""
        holes = [fill.holes[number] for fill in self._ranked]
        by_text: dict[str, dict[str, Any]] = {}
        for hole in holes[:1] + sorted(holes[1:], key=lambda hole: -hole["score"]):
            by_text.setdefault(
                hole["text"], {key: hole[key] for key in ("length", "text", "score")}
            )
        return [*by_text.values()][1:]
