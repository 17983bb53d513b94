"""The replies of chat, text and fill-in-the-middle completions, whole or in chunks."""

import secrets
from collections.abc import Iterator
from functools import cached_property

from fastapi.sse import format_sse_event

from unmask.web.openai.bodies import Json
from unmask.web.openai.deltas import CallDelta, Delta, Token
from unmask.web.openai.replies import Reply, Steps, event

_DONE = format_sse_event(data_str="[DONE]")
_ASSISTANT = {"role": "assistant", "refusal": None}


class TextReply(Reply):
    _id_prefix, _whole_object, _chunk_object = "cmpl", "text_completion", "text_completion"

    def whole(self, steps: Steps) -> Json:
        found = {number: self.answers[number].add(step, result) for number, step, result in steps}
        choices = [self._choice(number, delta) for number, delta in sorted(found.items()) if delta]
        return self._head | {"choices": choices} | self._totals()

    def events(self, steps: Steps) -> Iterator[bytes]:
        options, begun = self.call.body.stream_options, set()
        with_usage = bool(options and options.include_usage)
        head = self._head | ({"usage": None} if with_usage else {})
        for number, step, result in steps:
            if number not in begun:
                begun.add(number)
                yield from (event(head | {"choices": [one]}) for one in self._opening(number))
            if delta := self.answers[number].add(step, result):
                notices = result and result.notices
                chunk = head | {"choices": [self._choice(number, delta)]}
                yield event(chunk | ({"notices": notices} if notices else {}))
        if with_usage:
            yield event(head | {"choices": []} | self._totals())
        yield _DONE

    def failure(self, error: Json) -> bytes:
        return super().failure(error) + _DONE

    @cached_property
    def _head(self) -> Json:
        return {
            "id": f"{self._id_prefix}-{secrets.token_hex(12)}",
            "object": self._chunk_object if self.call.body.stream else self._whole_object,
            "created": self.created,
            "model": self.model,
        }

    def _totals(self) -> Json:
        read, written, cached = self.tokens_used()
        thought = sum(answer.reasoning_tokens for answer in self.answers)
        usage = {
            "prompt_tokens": read,
            "prompt_tokens_details": {"cached_tokens": cached},
            "completion_tokens": written,
            "completion_tokens_details": {"reasoning_tokens": thought},
            "total_tokens": read + written,
        }
        return {"usage": usage} | self.our_fields()

    def _choice(self, number: int, delta: Delta) -> Json:
        logprobs = None if self.call.body.alternatives is None else self._logprobs(delta.tokens)
        choice = {"index": number, "logprobs": logprobs, "finish_reason": delta.finish_reason}
        return choice | self._content(delta)

    def _opening(self, number: int) -> list[Json]:
        return []

    def _content(self, delta: Delta) -> Json:
        return {"text": delta.text} | _thought(delta)

    def _logprobs(self, tokens: list[Token]) -> Json:
        return {
            "tokens": [one.entry["token"] for one in tokens],
            "token_logprobs": [one.entry["logprob"] for one in tokens],
            "top_logprobs": [
                {t["token"]: t["logprob"] for t in (*one.entry["top_logprobs"], one.entry)}
                for one in tokens
            ],
            "text_offset": [one.offset for one in tokens],
        }


class ChatReply(TextReply):
    _id_prefix, _whole_object = "chatcmpl", "chat.completion"
    _chunk_object = "chat.completion.chunk"

    def _opening(self, number: int) -> list[Json]:
        return [self._choice(number, Delta()) | {"delta": _ASSISTANT | {"content": ""}}]

    def _content(self, delta: Delta) -> Json:
        streams = self.call.body.stream
        message = {"content": delta.text or (None if delta.calls else "")} | _thought(delta)
        if delta.calls:
            message["tool_calls"] = [_tool_call(piece, streams) for piece in delta.calls]
        return {"delta": message} if streams else {"message": _ASSISTANT | message}

    def _logprobs(self, tokens: list[Token]) -> Json:
        return {"content": [token.entry for token in tokens], "refusal": None}


class FimReply(ChatReply):
    """A reply with both a chat's message and a completion's text, since clients differ."""

    def _opening(self, number: int) -> list[Json]:
        return [one | {"text": ""} for one in super()._opening(number)]

    def _content(self, delta: Delta) -> Json:
        return super()._content(delta) | {"text": delta.text}


def _thought(delta: Delta) -> Json:
    return {"reasoning_content": delta.reasoning} if delta.reasoning else {}


def _tool_call(piece: CallDelta, streams: bool) -> Json:
    call: Json = {"function": {"arguments": piece.arguments}}
    if piece.id:
        call["function"]["name"] = piece.name
        call |= {"id": piece.id, "type": "function"}
    return call | ({"index": piece.number} if streams else {})
