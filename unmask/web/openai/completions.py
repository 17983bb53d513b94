"""The replies of chat, text and fill-in-the-middle completions, whole or in chunks."""

import secrets
from collections.abc import Iterator
from functools import cached_property

from unmask.web.openai.bodies import Json
from unmask.web.openai.deltas import CallPiece, News, Token
from unmask.web.openai.replies import Frames, Reply, event

_DONE = "data: [DONE]\n\n"
_ASSISTANT = {"role": "assistant", "refusal": None}


class TextReply(Reply):
    _id_prefix, _whole_object, _chunk_object = "cmpl", "text_completion", "text_completion"

    def whole(self, frames: Frames) -> Json:
        found = {number: self.answers[number].add(frame) for number, frame in frames}
        choices = [self._choice(number, news) for number, news in sorted(found.items()) if news]
        return self._head | {"choices": choices} | self._totals()

    def events(self, frames: Frames) -> Iterator[str]:
        options, begun = self.call.body.stream_options, set()
        with_usage = bool(options and options.include_usage)
        head = self._head | ({"usage": None} if with_usage else {})
        for number, frame in frames:
            if number not in begun:
                begun.add(number)
                yield from (event(head | {"choices": [one]}) for one in self._opening(number))
            if news := self.answers[number].add(frame):
                notices = frame["result"] and frame["result"]["notices"]
                chunk = head | {"choices": [self._choice(number, news)]}
                yield event(chunk | ({"notices": notices} if notices else {}))
        if with_usage:
            yield event(head | {"choices": []} | self._totals())
        yield _DONE

    def failure(self, error: Json) -> str:
        return event({"error": error}) + _DONE

    @cached_property
    def _head(self) -> Json:
        return {
            "id": f"{self._id_prefix}-{secrets.token_hex(12)}",
            "object": self._chunk_object if self.call.body.stream else self._whole_object,
            "created": self.created,
            "model": self.model,
        }

    def _totals(self) -> Json:
        read, written = self.tokens_used()
        usage = {"prompt_tokens": read, "completion_tokens": written}
        return {"usage": usage | {"total_tokens": read + written}} | self.our_fields()

    def _choice(self, number: int, news: News) -> Json:
        logprobs = None if self.call.body.alternatives is None else self._logprobs(news.tokens)
        choice = {"index": number, "logprobs": logprobs, "finish_reason": news.finish_reason}
        return choice | self._content(news)

    def _opening(self, number: int) -> list[Json]:
        return []

    def _content(self, news: News) -> Json:
        return {"text": news.text}

    def _logprobs(self, tokens: list[Token]) -> Json:
        return {
            "tokens": [one.chosen["token"] for one in tokens],
            "token_logprobs": [one.chosen["logprob"] for one in tokens],
            "top_logprobs": [
                {t["token"]: t["logprob"] for t in (*one.alternatives, one.chosen)}
                for one in tokens
            ],
            "text_offset": [one.offset for one in tokens],
        }


class ChatReply(TextReply):
    _id_prefix, _whole_object = "chatcmpl", "chat.completion"
    _chunk_object = "chat.completion.chunk"

    def _opening(self, number: int) -> list[Json]:
        return [self._choice(number, News("", "", [])) | {"delta": _ASSISTANT | {"content": ""}}]

    def _content(self, news: News) -> Json:
        streams = self.call.body.stream
        message: Json = {"content": news.text or (None if news.calls else "")}
        if news.reasoning:
            message["reasoning_content"] = news.reasoning
        if news.calls:
            message["tool_calls"] = [_tool_call(piece, streams) for piece in news.calls]
        return {"delta": message} if streams else {"message": _ASSISTANT | message}

    def _logprobs(self, tokens: list[Token]) -> Json:
        content = [one.chosen | {"top_logprobs": one.alternatives} for one in tokens]
        return {"content": content, "refusal": None}


class FimReply(ChatReply):
    """Some clients of this route read a chat's message, and others a completion's text."""

    def _opening(self, number: int) -> list[Json]:
        return [one | {"text": ""} for one in super()._opening(number)]

    def _content(self, news: News) -> Json:
        return super()._content(news) | {"text": news.text}


def _tool_call(piece: CallPiece, streams: bool) -> Json:
    call: Json = {"function": {"arguments": piece.arguments}}
    if piece.id:
        call["function"]["name"] = piece.name
        call |= {"id": piece.id, "type": "function"}
    return call | ({"index": piece.number} if streams else {})
