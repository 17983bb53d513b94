"""The reply of /v1/responses: a list of output items, whole or as events that build it."""

import secrets
from collections.abc import Iterator
from itertools import count
from typing import Any

from unmask.models.checkpoint import Checkpoint
from unmask.web.openai.admission import Call
from unmask.web.openai.bodies import Json
from unmask.web.openai.deltas import News
from unmask.web.openai.replies import Frames, Reply, event
from unmask.web.openai.responses_body import ResponsesBody

Events = Iterator[Json]  # each shares objects that change later, so it must be written at once


class ResponsesReply(Reply):
    def __init__(self, call: Call, checkpoint: Checkpoint) -> None:
        super().__init__(call, checkpoint)
        self._id, self._numbers = _new_id("resp"), count()
        self._output: list[Json] = []
        self._status = "in_progress"

    def whole(self, frames: Frames) -> Json:
        for _ in self._built(frames):
            pass
        return self._response()

    def events(self, frames: Frames) -> Iterator[str]:
        return map(self._written, self._built(frames))

    def failure(self, error: Json) -> str:
        """The `openai` package raises only for the key `error`; other clients read the rest."""
        return self._written(error | {"type": "error", "error": error})

    def _written(self, data: Json) -> str:
        return event(data | {"sequence_number": next(self._numbers)}, data["type"])

    def _built(self, frames: Frames) -> Events:
        for number, (_, frame) in enumerate(frames):
            if not number:
                yield {"type": "response.created", "response": self._response()}
                yield {"type": "response.in_progress", "response": self._response()}
            if news := self.answers[0].add(frame):
                yield from self._added(news)

    def _added(self, news: News) -> Events:
        if news.reasoning:
            content = [{"type": "reasoning_text", "text": news.reasoning}]
            yield from self._open("rs", type="reasoning", summary=[], content=content)
        kinds = {item["type"] for item in self._output}
        is_empty = news.finish_reason and not news.calls and "function_call" not in kinds
        if "message" not in kinds and (news.text or is_empty):
            yield from self._open("msg", type="message", role="assistant", content=[])
            part = {"type": "output_text", "text": "", "annotations": [], "logprobs": []}
            self._output[-1]["content"].append(part)
            yield self._about_item("content_part.added", content_index=0, part=part)
        if news.text:
            self._output[-1]["content"][0]["text"] += news.text
            yield self._about_text("output_text.delta", delta=news.text)
        for piece in news.calls:
            if piece.id:
                call = {"call_id": piece.id, "name": piece.name, "arguments": ""}
                yield from self._open("fc", type="function_call", **call)
            self._output[-1]["arguments"] += piece.arguments
            yield self._about_item("function_call_arguments.delta", delta=piece.arguments)
        if news.finish_reason:
            self._status = "incomplete" if news.finish_reason == "length" else "completed"
            yield from self._close(self._status)
            yield {"type": f"response.{self._status}", "response": self._response()}

    def _open(self, prefix: str, **item: Any) -> Events:
        if self._output:
            yield from self._close("completed")
        self._output.append(item | {"id": _new_id(prefix), "status": "in_progress"})
        yield self._about_item("output_item.added", item=self._output[-1])

    def _close(self, status: str) -> Events:
        item = self._output[-1]
        item["status"] = status
        if item["type"] == "message":
            (part,) = item["content"]
            yield self._about_text("output_text.done", text=part["text"])
            yield self._about_item("content_part.done", content_index=0, part=part)
        if item["type"] == "function_call":
            call = {"name": item["name"], "arguments": item["arguments"]}
            yield self._about_item("function_call_arguments.done", **call)
        yield self._about_item("output_item.done", item=item)

    def _about_item(self, kind: str, **fields: Any) -> Json:
        place = {"item_id": self._output[-1]["id"], "output_index": len(self._output) - 1}
        return {"type": f"response.{kind}", **place, **fields}

    def _about_text(self, kind: str, **fields: Any) -> Json:
        return self._about_item(kind, content_index=0, logprobs=[], **fields)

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
            "metadata": body.metadata or {},
            "parallel_tool_calls": settings.parallel_tool_calls,
            "store": False,
            "temperature": settings.temperature,
            "tool_choice": choice,
            "tools": body.tools,
            "top_p": settings.top_p,
        } | self.our_fields()

    def _usage(self) -> Json:
        read, written = self.tokens_used()
        return {
            "input_tokens": read,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": written,
            "output_tokens_details": {"reasoning_tokens": self.answers[0].reasoning_tokens},
            "total_tokens": read + written,
        }


def _new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"
