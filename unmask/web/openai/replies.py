"""What the replies of all routes have in common."""

import json
import time
from collections.abc import Iterable, Iterator

from fastapi.sse import format_sse_event

from decoding.steps import Step
from unmask.models.checkpoint import Checkpoint
from unmask.runs.results import Result
from unmask.web.openai.admission import ApiCall
from unmask.web.openai.bodies import Json
from unmask.web.openai.deltas import AnswerStream

Steps = Iterable[tuple[int, Step, Result | None]]  # each with the number of its choice


class Reply:
    def __init__(self, call: ApiCall, checkpoint: Checkpoint) -> None:
        self.call, self.model, self.created = call, checkpoint.name, int(time.time())
        self.answers = [AnswerStream(call, request, checkpoint) for request in call.requests]

    def whole(self, steps: Steps) -> Json:
        raise NotImplementedError

    def events(self, steps: Steps) -> Iterator[bytes]:
        """Yields server-sent events. The first comes only after a step."""
        raise NotImplementedError

    def failure(self, error: Json) -> bytes:
        """Returns the events that end a stream early."""
        return event({"error": error})

    def tokens_used(self) -> tuple[int, int, int]:
        """Counts the tokens of the prompts, of the answers, and of the prompts' cached parts."""
        samples = self.call.body.n
        return (
            sum(request.prompt_tokens for request in self.call.requests[::samples]),
            sum(result.tokens for result in self.results()),
            sum(result.tokens_cached for result in self.results()[::samples]),
        )

    def results(self) -> list[Result]:
        return [answer.result for answer in self.answers if answer.result]

    def our_fields(self) -> Json:
        notices = (notice for result in self.results() for notice in result.notices)
        return {
            "notices": [*dict.fromkeys(notices)],
            "unmask": [
                {key: getattr(result, key) for key in ("forwards", "finish_reason", "settings")}
                for result in self.results()
            ],
        }


def event(data: Json, name: str | None = None) -> bytes:
    return format_sse_event(data_str=json.dumps(data), event=name)
