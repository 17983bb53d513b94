"""The most that a request may cost, which the scheduler has to know before it runs."""

from unmask.editing.cursor import largest_questions
from unmask.editing.holes import FINALISTS, options_of
from unmask.editing.lengths import LengthTrial, trials
from unmask.editing.rewrites import LENGTHS_TRIED, ROUNDS, rows_for
from unmask.editing.search import Question, call_sizes
from unmask.engine.costs import Cost
from unmask.engine.requests import Request


def cost_of(request: Request) -> Cost:
    edit, encoded = request.edit, request.encoded
    if edit and edit["kind"] == "proofread":
        return _with_probes(0, 0, edit["calls"])
    if not encoded.ranges:
        return Cost()
    options = options_of(request)
    if edit:
        options = [one[-LENGTHS_TRIED:] for one in options]
    questions = (q for lengths in trials(options) for q in LengthTrial(encoded, lengths).questions)
    if edit:
        # Each round may read every row's sentence twice, and the original's too.
        rows, size = rows_for(edit["n"]), len(encoded.template or ()) + len(encoded.after) + 2
        fits = [Question([0] * size, [0] * (options[0][-1] // 2 + 2))] * 2 * (rows + 1)
        checks = call_sizes(fits) * ROUNDS if edit["sentence"] else []
        return _with_probes(rows, ROUNDS, call_sizes(questions) + checks)
    calls = call_sizes(largest_questions(encoded)) + call_sizes(questions)
    return _with_probes(FINALISTS + (len(options) > 1), 1, calls)


def _with_probes(rows: int, rounds: int, calls: list[tuple[int, int]]) -> Cost:
    tokens, positions = zip((0, 0), *calls, strict=True)
    return Cost(rows, rounds, len(calls), sum(tokens), max(tokens), max(positions))
