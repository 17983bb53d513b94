"""The two kinds of tokenizer file, behind one small interface."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import tokenizers

from unmask.errors import UnmaskError
from unmask.models.backends.pretrained import reading
from unmask.models.families.catalogue import Family
from unmask.models.loading.files import ModelFiles

_CONFIG_FILES = "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja"
_OLDER_FILES = (
    "vocab.json",
    "merges.txt",
    "vocab.txt",
    "added_tokens.json",
    "tokenizer.model",
    "spiece.model",
    "sentencepiece.bpe.model",
)


class Codec(Protocol):
    vocab: dict[str, int]
    controls: set[str]  # the special tokens
    added: set[str]  # all tokens that were added to the tokenizer's model, special or not
    named: dict[str, str]  # "bos_token" and its kin
    template: str | None
    chat_prefix: list[int]  # ids before a rendered chat
    prefix: list[int]  # ids before plain text
    suffix: list[int]  # and after it

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Adds nothing around a text, and does not look for special tokens in it."""

    def decode(self, ids: Sequence[int]) -> str: ...

    def keep_as_text(self, tokens: Iterable[str]) -> None:
        """Asks `encode` not to look for these added tokens either. It may be unable to."""


def fetch_tokenizer_files(files: ModelFiles) -> None:
    for name in _CONFIG_FILES:
        files.find(name)
    if not files.find("tokenizer.json") and not [*filter(files.find, _OLDER_FILES)]:
        raise UnmaskError(f"The model {files.name} has no tokenizer.json.")


class TokenizersCodec:
    def __init__(self, loaded: Any, backend: tokenizers.Tokenizer) -> None:
        """Wraps one of transformers' tokenizers and its backend. The backend is changed."""
        self.backend = backend
        backend.no_truncation()
        backend.no_padding()
        backend.encode_special_tokens = True
        self.vocab = backend.get_vocab()
        added = backend.get_added_tokens_decoder().values()
        self.controls = {token.content for token in added if token.special}
        self.added = {token.content for token in added}
        self.named = {k: v for k, v in loaded.special_tokens_map.items() if isinstance(v, str)}
        template = loaded.chat_template
        self.template = template.get("default") if isinstance(template, dict) else template
        probe = backend.encode("a")
        own = [i for i, added_around in enumerate(probe.special_tokens_mask) if not added_around]
        self.prefix: list[int] = probe.ids[: own[0]] if own else []
        self.suffix: list[int] = probe.ids[own[-1] + 1 :] if own else []
        self.chat_prefix: list[int] = []

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        if len(texts) == 1:  # starts no thread pool, which a fork would not survive
            return [self.backend.encode(texts[0], add_special_tokens=False).ids]
        return [one.ids for one in self.backend.encode_batch_fast(texts, add_special_tokens=False)]

    def decode(self, ids: Sequence[int]) -> str:
        return self.backend.decode(ids, skip_special_tokens=False)

    def keep_as_text(self, tokens: Iterable[str]) -> None:
        self.backend.add_special_tokens(sorted({*tokens} - self.controls))


class SentencePieceCodec:
    def __init__(self, files: ModelFiles) -> None:
        from sentencepiece import SentencePieceProcessor

        config = files.json("tokenizer_config.json")
        self.model = SentencePieceProcessor(model_proto=files.path("tokenizer.model").read_bytes())
        added = {token["content"]: int(i) for i, token in config["added_tokens_decoder"].items()}
        if not all(isinstance(token, str) and token.encode() for token in added):
            raise ValueError("an added token in tokenizer_config.json is not text")
        self._added = {i: token for token, i in added.items()}
        self.vocab = {self.model.id_to_piece(i): i for i in range(len(self.model))} | added
        self.controls = self.added = set(added)
        self.named = {
            key: str(token["content"] if isinstance(token, dict) else token)
            for key, token in config.items()
            if key.endswith("_token") and isinstance(token, str | dict)
        }
        self.template = config.get("chat_template")
        bos = [self.vocab[self.named["bos_token"]]] if config.get("add_bos_token", True) else []
        self.chat_prefix = self.prefix = bos
        self.suffix: list[int] = []

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return self.model.encode(list(texts))

    def decode(self, ids: Sequence[int]) -> str:
        text, start = "", 0
        for index, token in enumerate(ids):
            if token in self._added or token >= len(self.model):
                text += self.model.decode(list(ids[start:index])) + self._added.get(token, "")
                start = index + 1
        return text + self.model.decode(list(ids[start:]))

    def keep_as_text(self, tokens: Iterable[str]) -> None:
        """Does nothing, as all of its added tokens are special already."""


def read_codec(files: ModelFiles, family: Family) -> Codec:
    with reading(f"the tokenizer of {files.name}"):
        if family.tokenizer_class == "sentencepiece":
            return SentencePieceCodec(files)
        fetch_tokenizer_files(files)
        import transformers

        loader: Any = getattr(transformers, family.tokenizer_class)
        loaded = loader.from_pretrained(files.folder, trust_remote_code=False)
        return TokenizersCodec(loaded, loaded.backend_tokenizer)


def given_codec(tokenizer: Any, family: Family) -> Codec:
    """Makes a codec from a model's name, or from a tokenizer of transformers or of tokenizers."""
    if isinstance(tokenizer, str):
        return read_codec(ModelFiles(tokenizer), family)
    if isinstance(tokenizer, tokenizers.Tokenizer):
        from transformers import PreTrainedTokenizerFast

        tokenizer = PreTrainedTokenizerFast(tokenizer_object=tokenizer)
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise UnmaskError(
            "tokenizer must be a Hub id, a folder, or a fast tokenizer of transformers or "
            f"tokenizers, not {type(tokenizer).__name__}."
        )
    return TokenizersCodec(tokenizer, copy.deepcopy(tokenizer.backend_tokenizer))
