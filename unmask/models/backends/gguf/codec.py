"""The tokenizer inside a GGUF file."""

import re
from collections.abc import Iterable, Sequence
from functools import cache

from gguf import TokenType
from tokenizers import Tokenizer

from unmask.errors import UnmaskError
from unmask.models.backends.gguf.header import Header
from unmask.models.backends.gguf.library import Weights

_ADDED = TokenType.CONTROL, TokenType.USER_DEFINED
_SPELLED = {"unk": "unknown", "pad": "padding", "sep": "seperator"}  # as the format has them
ROLE_KEYS = {
    role: f"tokenizer.ggml.{_SPELLED.get(role, role)}_token_id"
    for role in ("bos", "eos", "eot", "eom", "unk", "pad", "cls", "sep", "mask")
}
OWN_TOKENIZER = "tokenizer.huggingface.json"  # where llama.cpp would split text differently
# llama.cpp's patterns recurse on each character of a word, so a very long one is cut here.
_LONG_RUN = re.compile(r"(\S{500}|\s{500})")


class GgufCodec:
    def __init__(self, header: Header) -> None:
        kind = header.get("tokenizer.ggml.model", str)
        tokens = header.get("tokenizer.ggml.tokens", list, [])
        if kind not in ("gpt2", "llama") or not tokens:
            raise UnmaskError(
                f"{header.path} holds no usable tokenizer; give one with --tokenizer."
            )
        types = dict(enumerate(header.get("tokenizer.ggml.token_type", list, [])))
        self.vocab = {
            token.encode(errors="replace").decode(): i
            for i, token in enumerate(tokens)
            if (token, types.get(i)) != (f"[PAD{i}]", TokenType.UNUSED)
        }
        names = {i: token for token, i in self.vocab.items()}
        self.controls = {token for i, token in names.items() if types.get(i) == TokenType.CONTROL}
        self.added = {token for i, token in names.items() if types.get(i) in _ADDED}
        ids = {f"{role}_token": header.get(key, int) for role, key in ROLE_KEYS.items()}
        self.named = {role: names[i] for role, i in ids.items() if i in names}
        self.template: str | None = header.get("tokenizer.chat_template", str)

        bos = self.named.get("bos_token")
        adds_bos = header.get("tokenizer.ggml.add_bos_token", bool, kind == "llama")
        self.prefix = [self.vocab[bos]] if bos and adds_bos else []
        writes_bos = any(mark in (self.template or "") for mark in ("bos_token", bos or "\0"))
        self.chat_prefix = [] if writes_bos else self.prefix
        self.suffix: list[int] = []

        if kind == "llama" and not {f"<0x{byte:02X}>" for byte in range(256)} <= self.vocab.keys():
            raise UnmaskError(  # llama.cpp would abort on the first unknown character
                f"The tokenizer in {header.path} lacks byte tokens; give one with --tokenizer."
            )
        spaced = kind == "llama" and header.get("tokenizer.ggml.add_space_prefix", bool, True)
        self._added_space = " " * spaced
        self._library = Weights(header.path, vocabulary_only=True)
        self._piece = cache(self._library.piece)
        own = header.get(OWN_TOKENIZER, str)
        try:
            self._own = own and Tokenizer.from_str(own)
        except Exception:  # tokenizers raises nothing narrower
            raise UnmaskError(f"{header.path} has no usable {OWN_TOKENIZER}.") from None
        if self._own:
            self._own.encode_special_tokens = True

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        if self._own:
            return [self._own.encode(text, add_special_tokens=False).ids for text in texts]
        return [
            [i for part in _LONG_RUN.split(text) if part for i in self._library.tokenize(part)]
            for text in texts
        ]

    def decode(self, ids: Sequence[int]) -> str:
        text = b"".join(map(self._piece, ids)).decode(errors="replace")
        return text.removeprefix(self._added_space)

    def keep_as_text(self, tokens: Iterable[str]) -> None:
        """Does nothing, as llama.cpp always looks for user-defined tokens."""
