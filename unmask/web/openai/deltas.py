"""Follows an answer through its frames, and says what is new and can no longer change."""

import math
import secrets
from bisect import bisect_left
from dataclasses import dataclass, field
from typing import NamedTuple

from unmask.engine.requests import Request
from unmask.engine.serializing import Plain
from unmask.models.checkpoint import Checkpoint
from unmask.text.answers import answer_and_reasoning, thought_length
from unmask.text.stops import first_stop, undecided_from
from unmask.tools.calls import WrittenCall, read_answer
from unmask.tools.declarations import toolset_of
from unmask.web.openai.admission import Call
from unmask.web.openai.bodies import Json


class CallPiece(NamedTuple):
    number: int  # of the call in its answer
    id: str | None  # only the first piece of a call has one
    name: str
    arguments: str  # the next part of their JSON


class Token(NamedTuple):
    offset: int  # in the text
    chosen: Json  # its token, logprob and bytes
    alternatives: list[Json]  # the same for the most probable tokens


@dataclass
class News:
    text: str
    reasoning: str
    calls: list[CallPiece]
    tokens: list[Token] = field(default_factory=list)  # if log-probabilities were asked for
    finish_reason: str | None = None  # in OpenAI's terms


class Progress:
    def __init__(self, call: Call, request: Request, checkpoint: Checkpoint) -> None:
        self._request, self._checkpoint = request, checkpoint
        self._streams, self._alternatives = call.body.stream, call.body.alternatives
        self._stops = call.late_stops or request.settings.stop
        self._has_tools = toolset_of(vars(request.settings)) is not None
        self._commits: dict[int, Plain] = {}  # each position's prediction when it was committed
        # What has been reported so far.
        self._text, self._reasoning, self._positions = "", "", 0
        self._calls: list[WrittenCall] = []
        self.result: Plain = {}

    def add(self, frame: Plain) -> News | None:
        """Unless the answer is streamed, all of it is new at its last frame."""
        if self._alternatives is not None:
            written = {*frame["committed"], *frame["edited"]}
            predictions = (p for p in frame["predictions"] if p["position"] in written)
            self._commits |= {p["position"]: p for p in predictions}
        self.result = frame["result"] or {}
        if not self.result and not self._streams:
            return None
        reason = self.result.get("finish_reason")
        # Beyond the settled tokens, a run that time ended has gaps.
        is_whole = reason not in (None, "time")
        text, reasoning = self._whole(frame) if is_whole else self._settled(frame)
        text, calls = read_answer(text, is_whole) if self._has_tools else (text, [])
        stop = first_stop(text, self._stops)
        if stop is not None:
            text, calls = text[:stop], []
        if not is_whole and not calls:
            text = text[: undecided_from(text, self._stops)]
        if not self._streams:
            calls = [call for call in calls if call.is_whole]

        news = News(text[len(self._text) :], reasoning[len(self._reasoning) :], self._pieces(calls))
        self._text, self._reasoning = self._text + news.text, self._reasoning + news.reasoning
        if not (self.result or news.text or news.reasoning or news.calls):
            return None
        is_stopped = stop is not None or reason == "stop"
        if self._alternatives is not None:
            news.tokens = self._tokens(frame, is_cut=is_stopped or bool(calls) or not is_whole)
        if self.result:
            has_ended = is_stopped or reason == "ending"
            news.finish_reason = "length" if not has_ended else "tool_calls" if calls else "stop"
        return news

    @property
    def reasoning_tokens(self) -> int:
        """Counts the tokens of a finished answer's thought."""
        ids = self.result.get("token_ids", [])[: self.result.get("tokens")]
        return thought_length(ids, self._request.encoded, self._checkpoint)

    def _whole(self, frame: Plain) -> tuple[str, str]:
        text = self.result["text"]
        if self._has_tools:  # with the calls as they were written, so that a stream adds up to them
            text = self._request.text(frame["token_ids"], self._checkpoint)
        return self._own_part(text), self.result["reasoning"]

    def _settled(self, frame: Plain) -> tuple[str, str]:
        ids, encoded = frame["token_ids"][: frame["settled"]], self._request.encoded
        if encoded.given:
            return "", ""
        text, reasoning = answer_and_reasoning(ids, encoded, self._checkpoint)
        # Only whole characters are final, and white space may yet turn out to precede a thought.
        text, reasoning = text.rstrip("\ufffd"), reasoning.rstrip("\ufffd")
        return self._own_part(text) if self.result or text.strip() else "", reasoning

    def _own_part(self, text: str) -> str:
        """Without what the prompt and the suffix hold already."""
        encoded = self._request.encoded
        before, after = encoded.given or (" " * encoded.spaced, "")
        return text.removeprefix(before).removesuffix(after)

    def _pieces(self, calls: list[WrittenCall]) -> list[CallPiece]:
        pieces, known = [], self._calls
        for number, call in enumerate(calls):
            if number >= len(known):
                identity = f"call_{secrets.token_hex(12)}"
                pieces.append(CallPiece(number, identity, call.name, call.arguments))
            elif more := call.arguments[len(known[number].arguments) :]:
                pieces.append(CallPiece(number, None, call.name, more))
        self._calls = calls
        return pieces

    def _tokens(self, frame: Plain, is_cut: bool) -> list[Token]:
        """Those that have begun in the text since the last news."""
        ids, end = frame["token_ids"], min(frame["end"], frame["settled"])

        def offset(position: int) -> int:
            text = self._request.text(ids[:position], self._checkpoint)
            return len(self._own_part(text).rstrip("\ufffd"))

        if is_cut:
            end = bisect_left(range(end), len(self._text), key=offset)
        thought = thought_length(ids[: frame["settled"]], self._request.encoded, self._checkpoint)
        positions = [i for i in range(max(self._positions, thought), end) if i in self._commits]
        self._positions = max(end, self._positions)
        return [Token(offset(i), *self._described(self._commits[i])) for i in positions]

    def _described(self, prediction: Plain) -> tuple[Json, list[Json]]:
        def described(candidate: Plain) -> Json:
            spelling = self._checkpoint.tokenizer.spelling(candidate["token_id"])
            logprob = math.log(min(1, max(candidate["probability"], 1e-300)))
            return {"token": candidate["text"], "logprob": logprob, "bytes": [*spelling]}

        candidates = sorted(prediction["candidates"], key=lambda one: -one["probability"])
        chosen = next(one for one in candidates if one["token_id"] == prediction["token_id"])
        return described(chosen), [*map(described, candidates[: self._alternatives])]
