"""A list of requests, of which each ends with its own result or its own error."""

from collections.abc import Sequence
from contextlib import closing
from itertools import takewhile
from typing import Any

from unmask.engine.engine import Engine
from unmask.engine.requests import Request
from unmask.errors import UnmaskError
from unmask.runs.results import Result


def run_batch(
    engine: Engine,
    rows: Sequence[Request | Exception],
    batch_size: int,
    return_exceptions: bool,
    name: str,
    copies: int = 1,
) -> list[Any]:
    """Returns each row's result. A row that was refused is given as its error.

    The caller's list, which has this `name`, has one item for so many `copies` in `rows`.

    Without `return_exceptions`, no row starts after a failure. The running ones finish, and then
    the first error is raised, with its `row` and with `results`, which has None for the others.
    """
    errors = {row: one for row, one in enumerate(rows) if isinstance(one, Exception)}
    results = dict[int, Result]()
    requests = {row: one for row, one in enumerate(rows) if isinstance(one, Request)}
    started = takewhile(lambda _: return_exceptions or not errors, requests.values())
    numbers = [*requests]
    with closing(engine.outputs(started, batch_size)) as outputs:
        for output in filter(lambda one: one.is_last, outputs):
            try:
                results[numbers[output.number]] = output.finished()
            except Exception as error:
                errors[numbers[output.number]] = error
    if return_exceptions or not errors:
        return [results.get(row) or errors[row] for row in range(len(rows))]
    row, cause = min(errors.items())
    kind = type(cause) if isinstance(cause, UnmaskError) else UnmaskError
    named = kind(f"{name}[{row // copies}]: {cause}")
    vars(named).update(row=row // copies, results=[results.get(one) for one in range(len(rows))])
    raise named from cause
