"""Writes a checkpoint's tokenizer into a GGUF header."""

import json
import logging
from pathlib import Path
from typing import Any

import gguf
from gguf import TokenType

from unmask.errors import UnmaskError
from unmask.models.backends.gguf.codec import OWN_TOKENIZER, ROLE_KEYS
from unmask.models.backends.gguf.library import Weights
from unmask.models.checkpoint import Checkpoint
from unmask.models.tokenizers.codecs import SentencePieceCodec, TokenizersCodec

# llama.cpp knows a way of splitting text by a name, so each likely one is tried.
_SPLITTERS = "gpt-2", "smollm", "qwen2", "bailingmoe", "llama-bpe"
_PROBE = (
    "The old fox's den: I'LL go, (see) 12345 67.8!\n\n\tdef f(x):\r\n        return x  # é\n"
    "  \n  ...\n$price -flag 蜜蜂 🐝   1 \n "
)


def add_tokenizer(writer: Any, checkpoint: Checkpoint, scratch: Path) -> None:
    codec, vocabulary = checkpoint.tokenizer.codec, checkpoint.vocabulary
    splitter = None
    if isinstance(codec, TokenizersCodec):
        splitter = next((s for s in _SPLITTERS if _splits_alike(checkpoint, s, scratch)), None)
        if splitter is None:
            writer.add_string(OWN_TOKENIZER, codec.backend.to_str())
            logging.getLogger("unmask").warning(
                "llama.cpp splits some texts differently from this tokenizer. unmask will use the "
                "original, which the file holds, but other programs may not."
            )
    _add_tokens(writer, checkpoint, splitter or _SPLITTERS[0])

    ids = {role: checkpoint.tokenizer.id_of(f"{role}_token") for role in ROLE_KEYS}
    others = [i for i in vocabulary.ending_ids if i != checkpoint.eos_id]
    ids |= {"eos": checkpoint.eos_id, **dict(zip(("eot", "eom"), others, strict=False))}
    ids["mask"] = None if checkpoint.family.kind == "autoregressive" else vocabulary.mask_id
    for role, token_id in ids.items():
        if token_id is not None:
            writer.add_uint32(ROLE_KEYS[role], token_id)
    writer.add_add_bos_token(bool(codec.prefix))
    if checkpoint.chats:
        writer.add_chat_template(codec.template)


def _add_tokens(writer: Any, checkpoint: Checkpoint, splitter: str) -> None:
    tokenizer, codec = checkpoint.tokenizer, checkpoint.tokenizer.codec
    ids = range(checkpoint.dimensions.vocab_size)
    types = dict.fromkeys(tokenizer.tokens, TokenType.NORMAL)
    if isinstance(codec, SentencePieceCodec):
        model = codec.model
        types |= {i: TokenType.BYTE for i in range(len(model)) if model.is_byte(i)}
        writer.add_tokenizer_model("llama")
        writer.add_token_scores([model.get_score(i) if i < len(model) else -1e4 for i in ids])
        writer.add_add_space_prefix(model.encode("a", out_type=str)[0].startswith("▁"))
    else:
        assert isinstance(codec, TokenizersCodec)
        described = json.loads(codec.backend.to_str())
        if described["model"]["type"] != "BPE" or "Ġ" not in codec.vocab:
            raise UnmaskError(f"The tokenizer of {checkpoint.name} is not byte-level BPE.")
        types |= {token["id"]: TokenType.USER_DEFINED for token in described["added_tokens"]}
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(splitter)
        writer.add_token_merges([" ".join(pair) for pair in described["model"]["merges"]])
    types |= dict.fromkeys(tokenizer.control_ids, TokenType.CONTROL)
    writer.add_token_list([tokenizer.tokens.get(i, f"[PAD{i}]") for i in ids])
    writer.add_token_types([types.get(i, TokenType.UNUSED) for i in ids])


def _splits_alike(checkpoint: Checkpoint, splitter: str, scratch: Path) -> bool:
    writer = gguf.GGUFWriter(scratch, "llama")
    _add_tokens(writer, checkpoint, splitter)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
    finally:
        writer.close()
    theirs = Weights(scratch, vocabulary_only=True).tokenize(_PROBE)
    return theirs == checkpoint.tokenizer.encode(_PROBE)
