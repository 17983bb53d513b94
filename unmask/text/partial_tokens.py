"""Token healing: text that stops inside a token is cut back, and the model spells it again.

A model has hardly seen " mu" followed by "ch". So it is shown the text without " mu", and its first
token must begin with those characters. The text after a hole is treated likewise.
"""

import gzip
import re
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from decoding.types import Ints
from unmask.models.tokenizers.tokenizer import Tokenizer

_CORPUS = Path(__file__).parent.parent / "data" / "starter.jsonl.gz"
_NEAR = 64  # characters beside the cursor that are tokenized
_MOST_TOKENS = 3  # that are taken back


@lru_cache(64)
def spellers(left: str, right: str, tokenizer: Tokenizer) -> Ints:
    """Finds the ids whose text begins with `left` and, after that, ends with `right`."""
    texts = _token_texts(tokenizer).items()
    found = (i for i, text in texts if text.startswith(left) and text.endswith(right, len(left)))
    return np.fromiter(found, np.int64)


def agreeing(typed: str, at_the_end: bool, tokenizer: Tokenizer) -> Ints:
    """Finds the ids whose text begins, or ends, as `typed` does, whichever of them is longer."""
    agrees, texts = str.endswith if at_the_end else str.startswith, _token_texts(tokenizer).items()
    return np.array([i for i, text in texts if agrees(text, typed) or agrees(typed, text)])


def open_tail(text: str, tokenizer: Tokenizer) -> str:
    """Gives the longest run of the text's last tokens that a longer token begins with, or ""."""
    ids = tokenizer.encode(text[-_NEAR:]) if text[-1:].strip() else []
    tails = (tokenizer.decode_continuation(ids[-n:]) for n in range(_MOST_TOKENS, 0, -1))
    return next((one for one in tails if text.endswith(one) and _can_grow(one, "", tokenizer)), "")


def open_head(text: str, tokenizer: Tokenizer) -> str:
    """Gives the longest run of a word's first tokens that a longer token ends with, or ""."""
    ids = tokenizer.encode(text[:_NEAR]) if text[:1].isalnum() else []
    heads = (tokenizer.decode(ids[:n]) for n in range(_MOST_TOKENS, 0, -1))
    return next(
        (one for one in heads if text.startswith(one) and _can_grow("", one, tokenizer)), ""
    )


def _can_grow(left: str, right: str, tokenizer: Tokenizer) -> bool:
    typed = left + right
    return bool(typed) and any(
        tokenizer.token_text(i) != typed for i in spellers(left, right, tokenizer)
    )


def half_typed_tail(text: str, tokenizer: Tokenizer) -> str:
    """Gives `open_tail`, if the last letters are no English word and begin one."""
    word = re.search(r"(?<![\w'’])[A-Za-z]{2,}\Z", text[-_NEAR:])
    return open_tail(text, tokenizer) if word and _is_a_part(f" {word[0].lower()}") else ""


def half_typed_head(text: str, tokenizer: Tokenizer) -> str:
    """Gives `open_head`, if the first letters are no English word and end one."""
    word = re.match(r"[a-z]{2,}(?![\w'’])", text)
    return open_head(text, tokenizer) if word and _is_a_part(f"{word[0]} ") else ""


def _is_a_part(spaced: str) -> bool:
    return spaced in _english() and f" {spaced.strip()} " not in _english()


@cache
def _english() -> str:
    """Lists the words of the package's corpus, with a space on both sides of each."""
    text = gzip.decompress(_CORPUS.read_bytes()).decode().lower()
    return " ".join(["", *{*re.findall(r"(?<= )[a-z]+(?=[ ,.!?])", text)}, ""])


@lru_cache(4)
def _token_texts(tokenizer: Tokenizer) -> dict[int, str]:
    ids = sorted(tokenizer.tokens.keys() - tokenizer.control_ids)
    return {i: text for i in ids if i < tokenizer.vocab_size and (text := tokenizer.token_text(i))}
