"""Matches the tokens of two vocabularies by their bytes."""

import gzip
import json
import re
from itertools import chain, islice
from pathlib import Path

import numpy as np

from scorers.builder import Encoding
from scorers.carry_over import NO_MATCH
from scorers.counts import Counts, Ints, TokenBytes
from unmask.errors import UnmaskError
from unmask.models.checkpoint import Checkpoint
from unmask.models.loading.files import LLADA
from unmask.table_sources import pinned

CORPUS = Path(__file__).parent.parent / "data" / "starter.jsonl.gz"
_SAMPLE_TEXTS = 50


def hub_id(checkpoint: Checkpoint) -> str | None:
    """Gives the model's name as a table file records it, which is never a local path."""
    return checkpoint.name if checkpoint.revision else None


def token_bytes_of(checkpoint: Checkpoint) -> TokenBytes:
    tokenizer = checkpoint.tokenizer
    text = tokenizer.tokens.keys() - tokenizer.control_ids - {tokenizer.id_of("unk_token")}
    spellings = [
        tokenizer.spelling(i) if i in text else b"" for i in range(checkpoint.dimensions.vocab_size)
    ]
    return TokenBytes.of(spellings, checkpoint.vocabulary.ending_ids)


def encoding_of(checkpoint: Checkpoint, with_vocabulary: bool = True) -> Encoding:
    tokenizer = checkpoint.tokenizer
    return Encoding(
        tokenizer.encode_many,
        checkpoint.dimensions.vocab_size,
        tokenizer.fingerprint,
        checkpoint.eos_id,
        hub_id(checkpoint),
        token_bytes_of(checkpoint) if with_vocabulary else None,
    )


def token_bytes_behind(counts: Counts, source_model: str | None) -> TokenBytes:
    """Gives what the tables' ids stand for. For an older file, that fetches its tokenizer."""
    if counts.token_bytes and not source_model:
        return counts.token_bytes
    is_llada = counts.fingerprint == pinned.LLADA_FINGERPRINT
    model = source_model or (LLADA if is_llada else counts.manifest.get("tokenizer"))
    advice = "give the model that they were counted for to `unmask scorer convert --source-model`"
    # A GGUF file's tokenizer cannot be fetched without its weights.
    if not isinstance(model, str) or (not source_model and model.lower().endswith(".gguf")):
        raise UnmaskError(f"they do not record their vocabulary; {advice}.")
    source = Checkpoint(model)
    if source.tokenizer.fingerprint != counts.fingerprint:
        raise UnmaskError(f"they were not counted with the tokenizer of {model:.100}; {advice}.")
    return token_bytes_of(source)


def matching_ids(old: TokenBytes, size: int, new: TokenBytes, checkpoint: Checkpoint) -> Ints:
    """Matches each of `size` old ids to the model's token with its bytes, or to an ending."""
    spellings, names = new.spellings(), checkpoint.tokenizer.tokens
    # SentencePiece has both "A" and "<0x41>", and text is only ever encoded with the first.
    ids = sorted(names, key=lambda i: (not re.fullmatch(r"<0x\w\w>", names[i]), -i))
    by_spelling = {spellings[i]: i for i in ids if spellings[i]}
    found = [by_spelling.get(spelling, NO_MATCH) for spelling in old.spellings()[:size]]
    new_ids = np.array(found + [NO_MATCH] * (size - len(found)), np.int64)
    if checkpoint.eos_id is not None:
        new_ids[[i for i in old.ending_ids if i < size]] = checkpoint.eos_id
    return new_ids


def covered_share(new_ids: Ints, checkpoint: Checkpoint) -> float:
    """Measures how many of the model's tokens in ordinary text have a match.

    Every token of a small vocabulary may exist in a large one, whose model hardly ever uses them.
    """
    with gzip.open(CORPUS) as lines:
        texts = [json.loads(line)["text"] for line in islice(lines, _SAMPLE_TEXTS)]
    used = [*chain.from_iterable(map(checkpoint.tokenizer.encode, texts))]
    return float(np.isin(used, new_ids).mean())
