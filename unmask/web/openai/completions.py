"""Frames as OpenAI's replies, whole or in chunks."""

import math
import secrets
import time
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import Any

from unmask.engine.requests import Request
from unmask.engine.serializing import Plain
from unmask.models.checkpoint import Checkpoint
from unmask.text.answers import reasoning_marks
from unmask.text.stops import first_stop, undecided_from
from unmask.web.openai.admitting import Call

Json = dict[str, Any]


class _Choice:
    def __init__(self, call: Call, index: int, checkpoint: Checkpoint) -> None:
        self._call, self._index, self._checkpoint = call, index, checkpoint
        self._request: Request = call.requests[index]
        self._commits: dict[int, Plain] = {}  # each position's prediction when it was committed
        self._sent, self._tokens_sent = "", 0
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
        reason = self.result["finish_reason"] if self.result else None
        # Beyond the settled tokens, a run that time ended has gaps.
        is_over = reason not in (None, "time")
        text, cut = self._final_text() if is_over else (self._settled_text(frame), True)
        new, self._sent = text[len(self._sent) :], max(text, self._sent, key=len)
        if not new and not self.result:
            return None
        is_whole = self._request.pattern is not None  # valid, so not cut off
        stopped = is_over and (cut or is_whole or reason == "ending")
        choice: Json = {"index": self._index, "logprobs": self._logprobs(frame, cut)}
        choice["finish_reason"] = None if not self.result else "stop" if stopped else "length"
        return choice | self._content(new)

    def _content(self, text: str) -> Json:
        if not self._call.chat:
            return {"text": text}
        message = {"content": text} | ({} if self._call.stream else {"role": "assistant"})
        if self.result and self.result["reasoning"]:
            message["reasoning_content"] = self.result["reasoning"]
        return {"delta" if self._call.stream else "message": message}

    def _own_part(self, text: str) -> str:
        """Without what the prompt and the suffix hold already."""
        framing = self._request.framing
        before, after = framing.given or (" " * framing.spaced, "")
        return text.removeprefix(before).removesuffix(after)

    def _text_of(self, ids: list[int]) -> str:
        """In whole characters."""
        return self._own_part(self._request.text(ids, self._checkpoint)).rstrip("\ufffd")

    def _final_text(self) -> tuple[str, bool]:
        """And whether a stop string cut it."""
        text = self._own_part(self.result["text"])
        at = first_stop(text, self._call.suffix_stops)
        return text[:at], at is not None or self.result["finish_reason"] == "stop"

    def _settled_text(self, frame: Plain) -> str:
        ids, request = frame["token_ids"][: frame["settled"]], self._request
        marks = reasoning_marks(ids, request.framing, self._checkpoint)
        # Until reasoning is closed, any text may turn out to be a part of it.
        if request.framing.given or (marks and marks[1] not in ids):
            return ""
        text, stops = request.text(ids, self._checkpoint).rstrip("\ufffd"), request.settings.stop
        return self._own_part(text[: first_stop(text, stops)][: undecided_from(text, stops)])

    def _logprobs(self, frame: Plain, cut: bool) -> Json | None:
        """Of the tokens that have begun in the text since the last chunk."""
        if self._call.logprobs is None:
            return None
        ids, end = frame["token_ids"], min(frame["end"], frame["settled"])
        if cut:
            end = bisect_left(
                range(end), len(self._sent), key=lambda n: len(self._text_of(ids[:n]))
            )
        positions = [i for i in range(self._tokens_sent, end) if i in self._commits]
        self._tokens_sent = max(end, self._tokens_sent)
        entries = [self._entry(self._commits[i], self._call.logprobs) for i in positions]
        if self._call.chat:
            return {"content": entries}
        return {
            "tokens": [one["token"] for one in entries],
            "token_logprobs": [one["logprob"] for one in entries],
            "top_logprobs": [
                {t["token"]: t["logprob"] for t in one["top_logprobs"]} for one in entries
            ],
            "text_offset": [len(self._text_of(ids[:i])) for i in positions],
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
