"""The reply of /v1/responses: a list of output items, whole or as events that build it."""

import secrets
from collections.abc import Iterator
from itertools import count
from typing import Any

from unmask.models.checkpoint import Checkpoint
from unmask.web.openai.admission import ApiCall
from unmask.web.openai.bodies import Json
from unmask.web.openai.deltas import Delta
from unmask.web.openai.replies import Reply, Steps, event
from unmask.web.openai.responses_body import ResponsesBody

Events = Iterator[Json]  # each shares objects that change later, so it must be written at once


class ResponsesReply(Reply):
    def __init__(self, call: ApiCall, checkpoint: Checkpoint) -> None:
        super().__init__(call, checkpoint)
        self._id, self._numbers = _new_id("resp"), count()
        self._output: list[Json] = []
        self._status = "in_progress"

    def whole(self, steps: Steps) -> Json:
        for _ in self._built(steps):
            pass
        return self._response()

    def events(self, steps: Steps) -> Iterator[bytes]:
        return map(self._written, self._built(steps))

    def failure(self, error: Json) -> bytes:
        """Returns an error event. The `openai` package reads its `error`, and others the rest."""
        return self._written(error | {"type": "error", "error": error})

    def _written(self, data: Json) -> bytes:
        return event(data | {"sequence_number": next(self._numbers)}, data["type"])

    def _built(self, steps: Steps) -> Events:
        for number, (_, step, result) in enumerate(steps):
            if not number:
                yield {"type": "response.created", "response": self._response()}
                yield {"type": "response.in_progress", "response": self._response()}
            if delta := self.answers[0].add(step, result):
                yield from self._added(delta)

    def _added(self, delta: Delta) -> Events:
        kinds = {item["type"] for item in self._output}
        if delta.reasoning:
            if "reasoning" not in kinds:
                yield from self._open("rs", type="reasoning", summary=[], content=[])
                yield self._add_part(type="reasoning_text")
            yield self._add_text(delta.reasoning)
        is_empty = delta.finish_reason and not delta.calls and "function_call" not in kinds
        if "message" not in kinds and (delta.text or is_empty):
            yield from self._open("msg", type="message", role="assistant", content=[])
            yield self._add_part(type="output_text", annotations=[], logprobs=[])
        if delta.text:
            logprobs = [token.entry for token in delta.tokens]
            self._output[-1]["content"][0]["logprobs"] += logprobs
            yield self._add_text(delta.text, logprobs=logprobs)
        for piece in delta.calls:
            if piece.id:
                call = {"call_id": piece.id, "name": piece.name, "arguments": ""}
                yield from self._open("fc", type="function_call", **call)
            self._output[-1]["arguments"] += piece.arguments
            yield self._about_item("function_call_arguments.delta", delta=piece.arguments)
        if delta.finish_reason:
            self._status = "incomplete" if delta.finish_reason == "length" else "completed"
            yield from self._close(self._status)
            yield {"type": f"response.{self._status}", "response": self._response()}

    def _open(self, prefix: str, **item: Any) -> Events:
        if self._output:
            yield from self._close("completed")
        self._output.append(item | {"id": _new_id(prefix), "status": "in_progress"})
        yield self._about_item("output_item.added", item=self._output[-1])

    def _add_part(self, **part: Any) -> Json:
        self._output[-1]["content"].append(part := part | {"text": ""})
        return self._about_item("content_part.added", content_index=0, part=part)

    def _add_text(self, text: str, **fields: Any) -> Json:
        (part,) = self._output[-1]["content"]
        part["text"] += text
        return self._about_item(f"{part['type']}.delta", content_index=0, delta=text, **fields)

    def _close(self, status: str) -> Events:
        item = self._output[-1]
        item["status"] = status
        for part in item.get("content", ()):
            whole = {name: part[name] for name in ("text", "logprobs") if name in part}
            yield self._about_item(f"{part['type']}.done", content_index=0, **whole)
            yield self._about_item("content_part.done", content_index=0, part=part)
        if item["type"] == "function_call":
            call = {"name": item["name"], "arguments": item["arguments"]}
            yield self._about_item("function_call_arguments.done", **call)
        yield self._about_item("output_item.done", item=item)

    def _about_item(self, kind: str, **fields: Any) -> Json:
        place = {"item_id": self._output[-1]["id"], "output_index": len(self._output) - 1}
        return {"type": f"response.{kind}", **place, **fields}

    def _response(self) -> Json:
        body, settings = self.call.body, self.call.requests[0].settings
        assert isinstance(body, ResponsesBody)
        choice = body.tool_choice
        if isinstance(choice, str) and choice not in ("auto", "required", "none"):
            choice = {"type": "function", "name": choice}
        is_cut = self._status == "incomplete"
        return {
            "id": self._id,
            "object": "response",
            "created_at": self.created,
            "model": self.model,
            "status": self._status,
            "error": None,
            "incomplete_details": {"reason": "max_output_tokens"} if is_cut else None,
            "output": self._output,
            "usage": None if self._status == "in_progress" else self._usage(),
            "instructions": body.instructions,
            "max_output_tokens": body.max_output_tokens,
            "metadata": getattr(body, "metadata", {}),
            "parallel_tool_calls": settings.parallel_tool_calls,
            "store": False,
            "temperature": settings.temperature,
            "tool_choice": choice,
            "tools": body.tools,
            "top_p": settings.top_p,
        } | self.our_fields()

    def _usage(self) -> Json:
        read, written, cached = self.tokens_used()
        return {
            "input_tokens": read,
            "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
            "output_tokens": written,
            "output_tokens_details": {"reasoning_tokens": self.answers[0].reasoning_tokens},
            "total_tokens": read + written,
        }


def _new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"
