"""llama.cpp's POST /infill, which llama.vim and llama.vscode call."""

from collections.abc import Iterator
from typing import Any, ClassVar, Literal

from pydantic import Field

from unmask.text.messages import Raw
from unmask.web.openai.bodies import Body, Json, Stated
from unmask.web.openai.deltas import Delta
from unmask.web.openai.replies import Reply, Steps, event

_STOP_TYPES = {"ending": "eos", "stop": "word"}


class InfillBody(Body):
    no_effect: ClassVar = {*Body.no_effect, "input_extra", "n_indent", "samplers", "id_slot"}
    no_effect |= {"cache_prompt", "t_max_prompt_ms", "t_max_predict_ms"}
    most_read: ClassVar = 768  # editors send hundreds of lines, and want an answer at once

    n: Literal[1] = 1
    input_prefix: str = ""
    prompt: str = ""  # the cursor's line, up to the cursor
    suffix: str = Field("", alias="input_suffix")
    n_predict: int = Field(-1, ge=-1)
    response_fields: list[str] = Field(default_factory=list)

    def prompts(self) -> list[Any]:
        """Returns none for n_predict=0, with which editors only warm llama.cpp's cache."""
        return [Raw(self.input_prefix + self.prompt)] * bool(self.n_predict)

    def stated(self) -> Stated:
        yield from (one for one in super().stated() if one[1:] != ("seed", -1))
        if self.n_predict > 0:
            yield "n_predict", "max_length", self.n_predict


class InfillReply(Reply):
    def whole(self, steps: Steps) -> Json:
        return self._last("".join(delta.text for delta in self._deltas(steps)))

    def events(self, steps: Steps) -> Iterator[bytes]:
        yield from (event({"content": one.text, "stop": False}) for one in self._deltas(steps))
        yield event(self._last(""))

    def _deltas(self, steps: Steps) -> Iterator[Delta]:
        return filter(None, (self.answers[0].add(step, result) for _, step, result in steps))

    def _last(self, content: str) -> Json:
        assert isinstance(self.call.body, InfillBody)
        read, written, cached = self.tokens_used()
        reason, seconds = next(((r.finish_reason, r.seconds) for r in self.results()), ("", 0))
        timings = {"prompt_n": read, "predicted_n": written, "predicted_ms": 1000 * seconds}
        reply = {
            "content": content,
            "stop": True,
            "stop_type": _STOP_TYPES.get(reason, "limit"),
            "model": self.model,
            "tokens_evaluated": read,
            "tokens_predicted": written,
            "tokens_cached": cached,
            "truncated": any(any(one.encoded.unread) for one in self.call.requests),
            "timings": timings,
        } | self.our_fields()
        paths = reply | {f"timings/{name}": value for name, value in timings.items()}
        return {k: paths[k] for k in self.call.body.response_fields or reply if k in paths}
