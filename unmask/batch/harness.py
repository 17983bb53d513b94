"""The pipeline as the lm-evaluation-harness model `unmask`."""

import json
import logging
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

from lm_eval.api.model import LM
from lm_eval.api.registry import register_model
from tqdm import tqdm

from unmask.batch.harness_costs import Costs
from unmask.engine.likelihood import likelihood, of_ids, opening
from unmask.engine.requests import Request
from unmask.errors import UnmaskError
from unmask.files.stamps import digest
from unmask.loader import load_engine
from unmask.settings.presets import split_preset
from unmask.settings.schema import CONSTRAINTS, Settings
from unmask.text.messages import Raw
from unmask.text.stops import first_stop

# A task's arguments at the values that ask for nothing, so they need no warning.
_NEUTRAL = {
    **dict.fromkeys(
        ("num_beams", "num_return_sequences", "repetition_penalty", "length_penalty"), 1
    ),
    **dict.fromkeys(("min_p", "presence_penalty", "frequency_penalty", "no_repeat_ngram_size"), 0),
}
_CHAT_MARK = "\ue000unmask-chat\ue000"


@register_model("unmask")
class HarnessModel(LM):  # type: ignore[misc]
    def __init__(
        self,
        model: str = "auto",
        scorer: str | None = "auto",
        device: str | None = "auto",
        dtype: str = "auto",
        batch_size: int | str = 8,
        max_batch_size: int | None = None,
        mc_num: int = 128,
        adapter: str | None = None,
        quantize: str | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        split_preset(settings)
        if type(mc_num) is not int or mc_num < 1:
            raise UnmaskError(f"mc_num must be 1 or more, not {mc_num!r:.60}.")
        self._seed, self._settings, self._samples = settings.pop("seed", 0), settings, mc_num
        self._asked, self._said = Counter[str](), set[str]()
        self.costs = Costs()
        self._batch_size = max(int(batch_size), 1) if str(batch_size).isdecimal() else 8
        scorer = None if str(scorer).lower() == "none" else scorer
        self._engine = load_engine(
            model, scorer, device or "auto", dtype, adapter=adapter, quantize=quantize
        )

    def generate_until(self, requests: list[Any], disable_tqdm: bool = False) -> list[str]:
        prepared, texts = [self._request(*request.args) for request in requests], []
        with tqdm(total=len(requests), disable=disable_tqdm) as bar:
            for start in range(0, len(requests), self._batch_size):
                batch = slice(start, start + self._batch_size)
                texts += self._generate(requests[batch], prepared[batch])
                bar.update(len(texts) - bar.n)
        return texts

    def _generate(self, requests: list[Any], prepared: list[Request]) -> list[str]:
        """Runs one batch, whose time is shared among its requests by their forwards."""
        started, texts = time.perf_counter(), []
        results = self._engine.finish(prepared)
        pace = (time.perf_counter() - started) / max(sum(one.forwards for one in results), 1)
        for request, one in zip(requests, results, strict=True):
            texts.append(one.text[: first_stop(one.text, _stops(request.args[1]))])
            self.cache_hook.add_partial("generate_until", request.args, texts[-1])
            seconds = pace * one.forwards
            self.costs.add(request, forwards=one.forwards, tokens=one.tokens, seconds=seconds)
        return texts

    def _request(self, context: str, options: dict[str, Any]) -> Request:
        """Prepares a request. `--model_args` wins over the task, and that over the preset."""
        task = {k: v for k, v in options.items() if k != "until" and _NEUTRAL.get(k, ...) != v}
        sampled = task.pop("do_sample", None)
        lengths = [
            task.pop(name, None) for name in ("max_gen_toks", "max_new_tokens", "max_tokens")
        ]
        if sampled is False:
            task = {name: task[name] for name in task.keys() - {"temperature", "top_p", "top_k"}}
        elif sampled:
            task.setdefault("temperature", 1)
        task["length"] = next(filter(None, lengths), None)
        if task["length"] and (cap := self._settings.get("max_length")):
            task["length"] = min(task["length"], cap)
        # A task's max_length counts the prompt too, whereas ours would let the answer grow.
        ours = Settings.model_fields.keys() - {"max_length"}
        foreign = {name: task.pop(name) for name in task.keys() - ours}
        if not self._settings.keys() & {*CONSTRAINTS}:  # structured output is cut afterwards
            task["stop"] = _stops(options)
        # A task's repeats are equal requests, so each is told apart by how many came before.
        key = digest([context, options])
        self._asked[key] += 1
        seed = int(digest([self._seed, key, self._asked[key]]), 16) % 2**31
        request = self._engine.prepare(_prompt(context), {**task, **self._settings, "seed": seed})
        unused = (f"No effect: the task's {k}={v!r:.40}." for k, v in foreign.items())
        for notice in {*request.notices, *unused} - self._said:
            self._said.add(notice)
            logging.getLogger("unmask").warning("%s", notice)
        return request

    def loglikelihood(self, requests: list[Any], disable_tqdm: bool = False) -> list[Any]:
        found = []
        for request in self._timed(requests, disable_tqdm):
            context, answer = request.args
            one = likelihood(
                self._engine, _prompt(context), answer, self._samples, self._seed, True
            )
            self.cache_hook.add_partial("loglikelihood", request.args, tuple(one))
            found.append(tuple(one))
        return found

    def loglikelihood_rolling(self, requests: list[Any], disable_tqdm: bool = False) -> list[float]:
        """Scores whole texts, cutting a long one into parts that do not see each other."""
        encoded, totals = opening(self._engine), []
        room = self._engine.checkpoint.context - len(encoded.before) - len(encoded.after)
        for request in self._timed(requests, disable_tqdm):
            ids = self._engine.checkpoint.tokenizer.encode(request.args[0])
            parts = (ids[start : start + room] for start in range(0, len(ids), room))
            each = (
                of_ids(self._engine, encoded, p, self._samples, self._seed, False) for p in parts
            )
            totals.append(sum((one.log_likelihood for one in each), 0.0))
        return totals

    def _timed(self, requests: list[Any], disable_tqdm: bool) -> Iterator[Any]:
        for request in tqdm(requests, disable=disable_tqdm):
            started = time.perf_counter()
            yield request
            self.costs.add(request, seconds=time.perf_counter() - started)

    @property
    def tokenizer_name(self) -> str:
        return self._engine.checkpoint.tokenizer.fingerprint

    def apply_chat_template(self, chat_history: Any, add_generation_prompt: bool = True) -> str:
        """Packs a chat into a string, as the harness wants. The engine applies the template."""
        return _CHAT_MARK + json.dumps(chat_history)


def _stops(options: dict[str, Any]) -> list[str]:
    until = options.get("until") or []
    return [*filter(None, [until] if isinstance(until, str) else until)]


def _prompt(context: str) -> Any:
    if not context.startswith(_CHAT_MARK):
        return Raw(context)
    # A task may put more text after the chat, which then begins the assistant's answer.
    messages, end = json.JSONDecoder().raw_decode(context, len(_CHAT_MARK))
    if context[end:] and messages[-1]["role"] != "assistant":
        messages.append({"role": "assistant", "content": ""})
    messages[-1]["content"] += context[end:]
    return messages
