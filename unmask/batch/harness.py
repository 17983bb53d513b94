"""The pipeline as the lm-evaluation-harness model `unmask`, for generation tasks."""

import json
from typing import Any, NoReturn

from lm_eval.api.model import LM
from lm_eval.api.registry import register_model
from tqdm import tqdm

from unmask.engine.loading import load_engine
from unmask.errors import UnmaskError
from unmask.settings.presets import split_preset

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
        **settings: Any,
    ) -> None:
        super().__init__()
        split_preset(settings)
        self._settings = {"seed": 0, **settings}
        self._batch_size = int(batch_size) if str(batch_size).isdecimal() else 8
        scorer = None if str(scorer).lower() == "none" else scorer
        self._engine = load_engine(model, scorer, device or "auto", dtype)

    def generate_until(self, requests: list[Any], disable_tqdm: bool = False) -> list[str]:
        """The length comes from our settings, else from the task, else from the preset."""
        texts: list[str] = []
        for start in tqdm(range(0, len(requests), self._batch_size), disable=disable_tqdm):
            batch = [request.args for request in requests[start : start + self._batch_size]]
            prepared = [
                self._engine.prepare(
                    _prompt(context), {"length": options.get("max_gen_toks"), **self._settings}
                )
                for context, options in batch
            ]
            for asked, result in zip(batch, self._engine.finish(prepared), strict=True):
                text, stops = result.text, asked[1].get("until") or []
                for stop in filter(None, [stops] if isinstance(stops, str) else stops):
                    text = text.partition(stop)[0]
                self.cache_hook.add_partial("generate_until", asked, text)
                texts.append(text)
        return texts

    def loglikelihood(self, requests: list[Any], disable_tqdm: bool = False) -> NoReturn:
        raise UnmaskError("unmask runs generation tasks only, and this task asks for likelihoods.")

    loglikelihood_rolling = loglikelihood

    @property
    def tokenizer_name(self) -> str:
        return self._engine.checkpoint.tokenizer.fingerprint

    def apply_chat_template(self, chat_history: Any, add_generation_prompt: bool = True) -> str:
        """The harness wants a string. The model's own template is applied later, by the engine."""
        return _CHAT_MARK + json.dumps(chat_history)


def _prompt(context: str) -> Any:
    marked = context.startswith(_CHAT_MARK)
    return json.loads(context.removeprefix(_CHAT_MARK)) if marked else context
