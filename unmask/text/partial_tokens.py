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
MOST_TOKENS = 3  # that are taken back


@lru_cache(64)
def spellers(left: str, right: str, tokenizer: Tokenizer) -> Ints:
    """Finds the ids whose text begins with `left` and, after that, ends with `right`."""
    texts = _token_texts(tokenizer).items()
    found = (i for i, text in texts if text.startswith(left) and text.endswith(right, len(left)))
    return np.fromiter(found, np.int64)


def open_tails(text: str, tokenizer: Tokenizer) -> list[str]:
    """Lists the runs of a text's last tokens that a longer token begins with, the longest first."""
    ids = tokenizer.encode(text[-_NEAR:])[-MOST_TOKENS:] if text[-1:].strip() else []
    tails = (tokenizer.decode_continuation(ids[first:]) for first in range(len(ids)))
    return [one for one in tails if text.endswith(one) and _can_grow(one, "", tokenizer)]


def open_heads(text: str, tokenizer: Tokenizer) -> list[str]:
    """Lists the runs of a word's first tokens that a longer token ends with, the longest first."""
    ids = tokenizer.encode(text[:_NEAR])[:MOST_TOKENS] if text[:1].isalnum() else []
    heads = (tokenizer.decode(ids[:stop]) for stop in range(len(ids), 0, -1))
    return [one for one in heads if text.startswith(one) and _can_grow("", one, tokenizer)]


def _can_grow(left: str, right: str, tokenizer: Tokenizer) -> bool:
    typed = left + right
    return bool(typed) and any(
        tokenizer.token_text(i) != typed for i in spellers(left, right, tokenizer)
    )


def half_typed_tail(text: str, tokenizer: Tokenizer) -> str:
    """Gives the longest open tail if the last letters are no English word and begin one, or ""."""
    word = re.search(r"(?<![\w'’])[A-Za-z]{2,}\Z", text[-_NEAR:])
    is_open = word and _is_a_part(f" {word[0].lower()}")
    return max(open_tails(text, tokenizer), key=len, default="") if is_open else ""


def half_typed_head(text: str, tokenizer: Tokenizer) -> str:
    """Gives the longest open head if the first letters are no English word and end one, or ""."""
    word = re.match(r"[a-z]{2,}(?![\w'’])", text)
    is_open = word and _is_a_part(f"{word[0]} ")
    return max(open_heads(text, tokenizer), key=len, default="") if is_open else ""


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
