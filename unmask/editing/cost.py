"""The most that a request may cost, for a server that has to know before it runs."""

from typing import TYPE_CHECKING, NamedTuple

from unmask.editing.cursor import largest_questions
from unmask.editing.holes import FINALISTS, options_of
from unmask.editing.lengths import Trial, trials
from unmask.editing.rewriting import LENGTHS_TRIED, ROUNDS, rows_for
from unmask.editing.search import call_sizes

if TYPE_CHECKING:
    from unmask.engine.requests import Request


class Cost(NamedTuple):
    rows: int = 1  # copies of the plain request that are decoded side by side
    rounds: int = 1  # of those, one after another
    probe_calls: int = 0  # model calls that only read
    probe_tokens: int = 0  # in all of them
    probe_tokens_at_once: int = 0  # in the largest
    logit_rows: int = 0  # the most positions that one of them predicts


def cost_of(request: "Request") -> Cost:
    edit, framing = request.edit, request.framing
    if edit and edit["kind"] == "proofread":
        return _with_probes(0, 0, edit["calls"])
    if not framing.ranges:
        return Cost()
    options = options_of(request)
    if edit:
        options = [one[-LENGTHS_TRIED:] for one in options]
    questions = (q for lengths in trials(options) for q in Trial(framing, lengths).questions)
    if edit:
        return _with_probes(rows_for(edit["n"]), ROUNDS, call_sizes(questions))
    calls = call_sizes(largest_questions(framing)) + call_sizes(questions)
    return _with_probes(FINALISTS + (len(options) > 1), 1, calls)


def _with_probes(rows: int, rounds: int, calls: list[tuple[int, int]]) -> Cost:
    tokens, positions = zip((0, 0), *calls, strict=True)
    return Cost(rows, rounds, len(calls), sum(tokens), max(tokens), max(positions))
