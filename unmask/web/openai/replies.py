"""What the replies of all routes have in common."""

import json
import time
from collections.abc import Iterable, Iterator

from unmask.engine.serializing import Plain
from unmask.models.checkpoint import Checkpoint
from unmask.web.openai.admission import Call
from unmask.web.openai.bodies import Json
from unmask.web.openai.deltas import Progress

Frames = Iterable[tuple[int, Plain]]  # each with the number of its choice


class Reply:
    def __init__(self, call: Call, checkpoint: Checkpoint) -> None:
        self.call, self.model, self.created = call, checkpoint.name, int(time.time())
        self.answers = [Progress(call, request, checkpoint) for request in call.requests]

    def whole(self, frames: Frames) -> Json:
        raise NotImplementedError

    def events(self, frames: Frames) -> Iterator[str]:
        """Server-sent events. The first comes only after a frame."""
        raise NotImplementedError

    def failure(self, error: Json) -> str:
        """The events that end a stream early."""
        raise NotImplementedError

    def tokens_used(self) -> tuple[int, int]:
        """Of the prompts, and of the answers."""
        prompts = [request.encoded for request in self.call.requests[:: self.call.body.samples]]
        read = sum(
            len(f.before) + len(f.after) + len(f.template or ()) - sum(b - a for a, b in f.holes)
            for f in prompts
        )
        return read, sum(answer.result.get("tokens", 0) for answer in self.answers)

    def our_fields(self) -> Json:
        results = [answer.result for answer in self.answers if answer.result]
        return {
            "notices": [*dict.fromkeys(notice for one in results for notice in one["notices"])],
            "unmask": [
                {key: one[key] for key in ("forwards", "finish_reason", "settings")}
                for one in results
            ],
        }


def event(data: Json, name: str | None = None) -> str:
    return f"event: {name}\n" * bool(name) + f"data: {json.dumps(data)}\n\n"
