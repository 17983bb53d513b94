"""An entry of a study that is a user's function, such as a search, and not a set of settings."""

import inspect
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from unmask.batch.prompts import Entry
from unmask.engine.engine import Engine
from unmask.engine.task import Output
from unmask.errors import UnmaskError, failure_in
from unmask.runs.results import Result

Function = Callable[..., Any]


def takes(function: Function, name: str) -> bool:
    parameters = inspect.signature(function).parameters.values()
    return any(one.name == name or one.kind is one.VAR_KEYWORD for one in parameters)


def output_of(
    function: Function, entry: Entry, settings: Mapping[str, Any], engine: Engine
) -> Output:
    """Calls the function, and charges it for all that the model does meanwhile."""
    arguments = {k: v for k, v in settings.items() if k != "seed" or takes(function, k)}
    if infill := entry.fields.get("infill"):
        arguments["infill"] = infill
    messages = entry.messages
    is_text = messages and len(messages) == 1 and messages[0]["role"] == "user"
    if cache := engine.model.kv_cache:
        cache.drop_prompts()  # which other entries have read
    before, started = engine.scheduler.stats(), time.monotonic()
    try:
        result = function(messages[0]["content"] if messages and is_text else messages, **arguments)
    except Exception as error:
        return Output(0, error=UnmaskError(f"The function {failure_in(error)}."))
    if not isinstance(result, Result):
        return Output(
            0, error=UnmaskError(f"The function must return a Result, not {result!r:.60}.")
        )
    after = engine.scheduler.stats()
    # A result's own counts are the larger ones if another pipeline made it.
    forwards = max(after.forwards - before.forwards, result.forwards)
    tokens = max(after.tokens_read - before.tokens_read, result.tokens_read)
    seconds = time.monotonic() - started
    return Output(0, result=replace(result, forwards=forwards, tokens_read=tokens, seconds=seconds))
