"""Follows an answer through its steps, and says what is new and can no longer change."""

import math
import secrets
from bisect import bisect_left
from dataclasses import dataclass, field
from typing import NamedTuple

from decoding.choosing.choice import LEADING
from decoding.steps import Candidate, Prediction, Step
from unmask.engine.requests import Request
from unmask.models.checkpoint import Checkpoint
from unmask.runs.results import Result
from unmask.text.answers import answer_and_reasoning, thought_length
from unmask.text.stops import first_stop, undecided_from
from unmask.tools.calls import WrittenCall, read_answer
from unmask.tools.declarations import toolset_of
from unmask.web.openai.admission import ApiCall
from unmask.web.openai.bodies import Json


class CallDelta(NamedTuple):
    number: int  # of the call in its answer
    id: str | None  # only the first delta of a call has one
    name: str
    arguments: str  # the next part of their JSON


class Token(NamedTuple):
    offset: int  # in the text
    entry: Json  # its token, logprob, bytes and top_logprobs, as a chat gives them


@dataclass
class Delta:
    text: str = ""
    reasoning: str = ""
    calls: list[CallDelta] = field(default_factory=list)
    tokens: list[Token] = field(default_factory=list)  # if log-probabilities were asked for
    finish_reason: str | None = None  # in OpenAI's terms


class AnswerStream:
    def __init__(self, call: ApiCall, request: Request, checkpoint: Checkpoint) -> None:
        self._request, self._checkpoint = request, checkpoint
        self._streams, self._alternatives = call.body.stream, call.body.alternatives
        self._stops = call.late_stops or request.settings.stop
        self._has_tools = toolset_of(vars(request.settings)) is not None
        self._commits: dict[int, Prediction] = {}  # each position's, when it was committed
        # What has been reported so far.
        self._text, self._reasoning, self._positions, self._settled = "", "", 0, 0
        self._calls: list[WrittenCall] = []
        self.result: Result | None = None

    def add(self, step: Step, result: Result | None) -> Delta | None:
        """Returns what a step adds. Unless the answer is streamed, the last step adds all of it."""
        written = {*step.committed, *step.edited}
        self._commits |= {one.position: one for one in step.predictions if one.position in written}
        if not (result or (self._streams and step.settled > self._settled)):
            return None
        self.result, self._settled = result, step.settled
        reason = result.finish_reason if result else None
        # Beyond the settled tokens, a run that time ended has gaps.
        is_whole = reason not in (None, "time")
        text, reasoning = self._whole(step, result) if result and is_whole else self._final(step)
        text, calls = read_answer(text, is_whole) if self._has_tools else (text, [])
        stop = first_stop(text, self._stops)
        if stop is not None:
            text, calls = text[:stop], []
        if not is_whole and not calls:
            text = text[: undecided_from(text, self._stops)]
        if not self._streams:
            calls = [call for call in calls if call.is_whole]

        text, reasoning = text[len(self._text) :], reasoning[len(self._reasoning) :]
        self._text, self._reasoning = self._text + text, self._reasoning + reasoning
        delta = Delta(text, reasoning, self._call_deltas(calls))
        if not (result or text or reasoning or delta.calls):
            return None
        is_stopped = stop is not None or reason == "stop"
        if self._alternatives is not None:
            delta.tokens = self._tokens(step, is_cut=is_stopped or bool(calls) or not is_whole)
        if result:
            has_ended = is_stopped or reason == "ending"
            delta.finish_reason = "length" if not has_ended else "tool_calls" if calls else "stop"
        return delta

    @property
    def reasoning_tokens(self) -> int:
        """Counts the tokens of a finished answer's thought."""
        ids = self.result.token_ids[: self.result.tokens] if self.result else []
        return thought_length(ids, self._request.encoded, self._checkpoint)

    def _whole(self, step: Step, result: Result) -> tuple[str, str]:
        text = result.text
        if self._has_tools:  # with the calls as they were written, so that a stream adds up to them
            text = self._request.text(step.token_ids, self._checkpoint)
        return self._own_part(text), result.reasoning

    def _final(self, step: Step) -> tuple[str, str]:
        """Decodes the content and the thought, as far as they can no longer change."""
        ids, encoded = step.token_ids[: step.settled], self._request.encoded
        if encoded.given:
            return "", ""
        text, reasoning = answer_and_reasoning(ids, encoded, self._checkpoint)
        # Only whole characters are final, and white space may yet turn out to precede a thought.
        text, reasoning = text.rstrip("\ufffd"), reasoning.rstrip("\ufffd")
        return self._own_part(text) if self.result or text.strip() else "", reasoning

    def _own_part(self, text: str) -> str:
        """Removes what the prompt and the suffix hold already."""
        encoded = self._request.encoded
        before, after = encoded.given or (" " * encoded.spaced, "")
        return text.removeprefix(before).removesuffix(after)

    def _call_deltas(self, calls: list[WrittenCall]) -> list[CallDelta]:
        deltas, known = [], self._calls
        for number, call in enumerate(calls):
            if number >= len(known):
                identity = f"call_{secrets.token_hex(12)}"
                deltas.append(CallDelta(number, identity, call.name, call.arguments))
            elif more := call.arguments[len(known[number].arguments) :]:
                deltas.append(CallDelta(number, None, call.name, more))
        self._calls = calls
        return deltas

    def _tokens(self, step: Step, is_cut: bool) -> list[Token]:
        """Returns the tokens that have begun in the text since the last delta."""
        ids = step.token_ids[: step.settled]
        end = self._request.vocabulary(self._checkpoint).first_ending(ids)

        def offset(position: int) -> int:
            text = self._request.text(ids[:position], self._checkpoint)
            return len(self._own_part(text).rstrip("\ufffd"))

        if is_cut:
            end = bisect_left(range(end), len(self._text), key=offset)
        thought = thought_length(ids, self._request.encoded, self._checkpoint)
        positions = [i for i in range(max(self._positions, thought), end) if i in self._commits]
        self._positions = max(end, self._positions)
        return [Token(offset(i), self._entry(self._commits[i])) for i in positions]

    def _entry(self, prediction: Prediction) -> Json:
        def described(candidate: Candidate) -> Json:
            tokenizer, token = self._checkpoint.tokenizer, candidate.token_id
            return {
                "token": tokenizer.label(token),
                "logprob": math.log(min(1, max(candidate.probability, 1e-300))),
                "bytes": [*tokenizer.spelling(token)],
            }

        candidates = sorted(prediction.candidates, key=lambda one: -one.probability)
        chosen = next(one for one in candidates if one.token_id == prediction.token_id)
        best = candidates[:LEADING][: self._alternatives]
        return described(chosen) | {"top_logprobs": [*map(described, best)]}
