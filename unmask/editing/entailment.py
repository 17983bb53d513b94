"""Checks that a rewrite keeps the meaning, with a small entailment model."""

import os
import re
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch

from unmask.errors import UnmaskError
from unmask.models.backends.pretrained import context_of, pretrained, reading
from unmask.models.loading.files import ModelFiles
from unmask.models.tokenizers.codecs import fetch_tokenizer_files

DEFAULT_MODEL = "cross-encoder/nli-deberta-v3-xsmall@a150876415327c80daeff35ca6f68f5ed8cf5c24"
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n\s*\n")
_WORDS_AROUND = 12  # on each side. Among more, a changed word is easily overlooked.
# An entailment model compares facts, and not how they are linked: it takes "despite" for "due to".
_CONTRAST = re.compile(
    r"(?i)\b(?:(?:al)?though|despite|in spite|but|however|yet|whereas|nevertheless|unless)\b"
)


class Entailment:
    """A classifier for natural language inference."""

    def __init__(self, name: str, device: torch.device) -> None:
        import transformers

        fetch_tokenizer_files(files := ModelFiles(name))
        with reading(f"the tokenizer of {name}"):
            self._tokenizer: Any = transformers.AutoTokenizer.from_pretrained(
                files.folder, trust_remote_code=False, split_special_tokens=True
            )
        model = pretrained(transformers.AutoModelForSequenceClassification, files, torch.float32)
        labels = {label.lower(): int(i) for i, label in model.config.id2label.items()}
        if "entailment" not in labels:
            raise UnmaskError(f"{name} has no label called entailment.")
        self._model, self._label = model.to(device), labels["entailment"]

    def can_read(self, old: str, new: str) -> bool:
        size = len(self._tokenizer(old, new, verbose=False).input_ids)
        return size <= context_of(self._model, 512)

    def agreement(self, old: str, versions: Sequence[str]) -> list[float]:
        """Gives, for each version, the lesser of the probabilities that it entails `old` and that
        `old` entails it.
        """
        contrasts, found = len(_CONTRAST.findall(old)), dict[str, float]()
        alike = [one for one in versions if len(_CONTRAST.findall(one)) == contrasts]
        if read := [one for one in alike if self.can_read(old, one)]:
            olds = [old] * len(read)
            inputs = self._tokenizer(olds + read, read + olds, padding=True, return_tensors="pt")
            probs = self._model(**inputs.to(self._model.device)).logits.softmax(-1)[:, self._label]
            found = dict(zip(read, probs.view(2, -1).amin(0).tolist(), strict=True))
        return [found.get(one, 0.0) for one in versions]


def rest_of_the_sentence(before: str, after: str) -> list[str]:
    """Gives the words on each side of a span that are compared along with it."""
    left = re.split(r"(\s+)", _SENTENCE_END.split(before)[-1])
    right = re.split(r"(\s+)", _SENTENCE_END.split(after)[0])
    return ["".join(left[-2 * _WORDS_AROUND - 1 :]), "".join(right[: 2 * _WORDS_AROUND + 1])]


_loaded = cache(Entailment)


def entailment_model(device: torch.device) -> Entailment:
    """Loads the model once. A Space calls this before launch, so that its workers inherit it."""
    try:
        return _loaded(os.environ.get("UNMASK_MEANING_MODEL") or DEFAULT_MODEL, device)
    except UnmaskError as error:
        raise UnmaskError(
            f"A rewrite needs an entailment model to check its meaning. {error} Go online once, or "
            "set UNMASK_MEANING_MODEL to a folder that holds one."
        ) from error
