"""A causal language model that scores answers."""

from typing import Any

import torch
import transformers

from unmask.errors import UnmaskError
from unmask.models.backends.pretrained import is_masked_lm, placed, pretrained, reading
from unmask.models.loading.files import ModelFiles
from unmask.models.loading.placement import Placement
from unmask.models.tokenizers.codecs import fetch_tokenizer_files


class Judge:
    def __init__(self, name: str, placement: Placement) -> None:
        files = ModelFiles(name)
        if is_masked_lm(str(files.json("config.json").get("model_type"))):
            raise UnmaskError(f"The judge {name} is a masked model; it must be a causal one.")
        fetch_tokenizer_files(files)
        with reading(f"the tokenizer of {name}"):
            self._tokenizer: Any = transformers.AutoTokenizer.from_pretrained(
                files.folder, trust_remote_code=False
            )
        self._model = placed(
            pretrained(transformers.AutoModelForCausalLM, files, placement.dtype), placement
        )
        self._context: int = getattr(self._model.config, "max_position_embeddings", 1024)

    @torch.no_grad()
    def loss(self, before: str, text: str) -> float | None:
        """Returns the nats per token of `text` after `before`, or None if it has no token."""
        start = self._tokenizer.bos_token_id
        scored = self._encode(text)[: self._context - 1]
        lead = [*[start] * (start is not None), *self._encode(before)]
        ids = torch.tensor([*lead, *scored][-self._context :], device=self._model.device)
        count = min(len(scored), len(ids) - 1)
        if count < 1:
            return None
        logits = self._model(ids[None, :-1], logits_to_keep=count).logits[0, -count:]
        return torch.nn.functional.cross_entropy(logits.float(), ids[-count:]).item()

    def _encode(self, text: str) -> list[int]:
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        return self._tokenizer.encode(text, **options)
