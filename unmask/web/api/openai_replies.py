"""Frames as OpenAI's replies, whole or in chunks."""

import math
import secrets
import time
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any

from unmask.engine.plain import Plain
from unmask.engine.requests import Request
from unmask.models.checkpoint import Checkpoint
from unmask.text.answers import reasoning_marks
from unmask.text.stops import first_stop, undecided_from
from unmask.web.api.openai_requests import Call

Json = dict[str, Any]


class _Choice:
    def __init__(self, call: Call, index: int, checkpoint: Checkpoint) -> None:
        self._call, self._index, self._checkpoint = call, index, checkpoint
        self._request: Request = call.requests[index]
        self._commits: dict[int, Plain] = {}  # each position's prediction when it was committed
        self._sent, self._tokens_sent, self._offset = "", 0, 0
        self.result: Plain = {}

    def add(self, frame: Plain) -> Json | None:
        """What is new and can no longer change, as a choice of the reply."""
        written = {*frame["committed"], *frame["edited"]}
        self._commits |= {
            p["position"]: p for p in frame["predictions"] if p["position"] in written
        }
        self.result = frame["result"]
        if not self.result and not self._call.stream:
            return None
        text, stopped = self._final_text() if self.result else (self._settled_text(frame), False)
        text = text.removeprefix(" " * self._request.framing.spaced)
        new, self._sent = text[len(self._sent) :], max(text, self._sent, key=len)
        if not new and not self.result:
            return None
        reason = self.result["finish_reason"] if self.result else None
        is_whole = reason == "length" and self._request.pattern is not None  # valid, so not cut off
        stopped = stopped or is_whole or reason in ("ending", "stop")
        choice: Json = {"index": self._index, "logprobs": self._logprobs(frame)}
        choice["finish_reason"] = None if not self.result else "stop" if stopped else "length"
        return choice | self._content(new)

    def _content(self, text: str) -> Json:
        if not self._call.chat:
            return {"text": text}
        message = {"content": text} | ({} if self._call.stream else {"role": "assistant"})
        if self.result and self.result["reasoning"]:
            message["reasoning_content"] = self.result["reasoning"]
        return {"delta" if self._call.stream else "message": message}

    def _final_text(self) -> tuple[str, bool]:
        text, given = self.result["text"], self._request.framing.given
        if not given:
            return text, False
        fill = text[len(given[0]) : len(text) - len(given[1])]
        at = first_stop(fill, self._call.suffix_stops)
        return fill[:at], at is not None

    def _settled_text(self, frame: Plain) -> str:
        ids, checkpoint = frame["token_ids"][: frame["settled"]], self._checkpoint
        framing = self._request.framing
        marks = reasoning_marks(ids, framing, checkpoint)
        # Until reasoning is closed, any text may turn out to be a part of it.
        if framing.given or (marks and marks[1] not in ids):
            return ""
        text, stops = (
            self._request.text(ids, checkpoint).rstrip("\ufffd"),
            self._request.settings.stop,
        )
        return text[: first_stop(text, stops)][: undecided_from(text, stops)]

    def _logprobs(self, frame: Plain) -> Json | None:
        """Of the tokens that have settled since the last chunk."""
        if self._call.logprobs is None:
            return None
        end = min(frame["end"], len(self.result["token_ids"]) if self.result else frame["settled"])
        positions = [i for i in range(self._tokens_sent, end) if i in self._commits]
        self._tokens_sent = max(end, self._tokens_sent)
        entries = [self._entry(self._commits[i], self._call.logprobs) for i in positions]
        if self._call.chat:
            return {"content": entries}
        *offsets, self._offset = accumulate(
            (len(one["token"]) for one in entries), initial=self._offset
        )
        return {
            "tokens": [one["token"] for one in entries],
            "token_logprobs": [one["logprob"] for one in entries],
            "top_logprobs": [
                {t["token"]: t["logprob"] for t in one["top_logprobs"]} for one in entries
            ],
            "text_offset": offsets,
        }

    def _entry(self, prediction: Plain, count: int) -> Json:
        def described(candidate: Plain) -> Json:
            spelling = self._checkpoint.tokenizer.spelling(candidate["token_id"])
            logprob = math.log(min(1, max(candidate["probability"], 1e-300)))
            return {"token": candidate["text"], "logprob": logprob, "bytes": [*spelling]}

        candidates = sorted(prediction["candidates"], key=lambda one: -one["probability"])
        chosen = next(one for one in candidates if one["token_id"] == prediction["token_id"])
        return described(chosen) | {"top_logprobs": [*map(described, candidates[:count])]}


class Reply:
    def __init__(self, call: Call, checkpoint: Checkpoint) -> None:
        self._call = call
        self._choices = [_Choice(call, index, checkpoint) for index in range(len(call.requests))]
        kind = "chat.completion" + ".chunk" * call.stream if call.chat else "text_completion"
        self._head = {
            "id": f"{'chat' * call.chat}cmpl-{secrets.token_hex(12)}",
            "object": kind,
            "created": int(time.time()),
            "model": checkpoint.name,
        }

    def whole(self, frames: Iterable[tuple[int, Plain]]) -> Json:
        choices = [
            choice for number, frame in frames if (choice := self._choices[number].add(frame))
        ]
        return (
            self._head | {"choices": sorted(choices, key=lambda one: one["index"])} | self._totals()
        )

    def chunks(self, frames: Iterable[tuple[int, Plain]]) -> Iterator[Json]:
        head, begun = self._head | ({"usage": None} if self._call.with_usage else {}), set()
        for number, frame in frames:
            if self._call.chat and number not in begun:
                begun.add(number)
                opening = {"delta": {"role": "assistant", "content": ""}, "finish_reason": None}
                yield head | {"choices": [{"index": number, "logprobs": None} | opening]}
            if choice := self._choices[number].add(frame):
                notices = frame["result"] and frame["result"]["notices"]
                yield head | {"choices": [choice]} | ({"notices": notices} if notices else {})
        if self._call.with_usage:
            yield head | {"choices": []} | self._totals()

    def _totals(self) -> Json:
        results = [choice.result for choice in self._choices if choice.result]
        framings = [request.framing for request in self._call.requests[:: self._call.samples]]
        read = sum(
            len(f.before) + len(f.after) + len(f.template or ()) - sum(b - a for a, b in f.holes)
            for f in framings
        )
        written = sum(result["tokens"] for result in results)
        return {
            "usage": {
                "prompt_tokens": read,
                "completion_tokens": written,
                "total_tokens": read + written,
            },
            "notices": [*dict.fromkeys(notice for one in results for notice in one["notices"])],
            "unmask": [
                {key: one[key] for key in ("forwards", "finish_reason", "settings")}
                for one in results
            ],
        }
