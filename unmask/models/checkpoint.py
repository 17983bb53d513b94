"""A model's config and tokenizer: all that can be known without its weights."""

from typing import Any

from decoding.denoiser import Denoiser
from decoding.types import Vocabulary
from unmask.errors import UnmaskError
from unmask.models.codecs import Codec, read_codec
from unmask.models.encoder import Encoder, EncoderShape, is_masked_lm
from unmask.models.families import ENCODER, FAMILIES, Family
from unmask.models.files import ModelFiles
from unmask.models.hardware import Placement
from unmask.models.shape import Shape
from unmask.models.tokenizer import Tokenizer
from unmask.models.weights import read_transformer


class Checkpoint:
    def __init__(self, name: str) -> None:
        self.name = name
        self.files = files = ModelFiles(name)
        config = files.json("config.json")
        self.family = family = _family(name, config)
        self.shape: Shape | EncoderShape = (
            EncoderShape(files)
            if family is ENCODER
            else Shape.from_config(config, family, source=f"The config.json of {name}")
        )
        codec = read_codec(files, family)
        needed = family.chat_needs_token
        self.chats = bool(codec.template) and (needed is None or needed in codec.vocab)
        self.vocabulary = self._vocabulary(config, codec)
        stated = codec.vocab.get(codec.named.get("eos_token", ""))
        endings = self.vocabulary.ending_ids
        self.eos_id = stated if stated in endings else next(iter(endings), None)
        self.tokenizer = Tokenizer(codec, (self.vocabulary.mask_id, *self.vocabulary.ending_ids))

    @property
    def context(self) -> int:
        return self.shape.max_position_embeddings

    def read_weights(self, placement: Placement) -> Denoiser:
        if isinstance(self.shape, EncoderShape):
            return Encoder(self.files, placement)
        return read_transformer(self.files, self.family, self.shape, placement)

    def _vocabulary(self, config: dict[str, Any], codec: Codec) -> Vocabulary:
        family, size = self.family, self.shape.vocab_size
        known = set(codec.vocab.values())
        if max(known, default=size) >= size:
            raise UnmaskError(f"The tokenizer of {self.name} does not fit its {size:,} embeddings.")

        def ids(role: str, *more_tokens: str | None, source: dict[str, Any] = config) -> list[int]:
            stated = source.get(f"{role}_token_id")
            found = [*stated] if isinstance(stated, list) else [stated]
            found += [
                codec.vocab.get(t) for t in (*more_tokens, codec.named.get(f"{role}_token")) if t
            ]
            return [i for i in found if type(i) is int and 0 <= i < size]

        # An autoregressive model never sees a mask, so any id that it lacks will do.
        masks = [size] if family.kind == "autoregressive" else ids("mask", family.mask_token)
        if not masks:
            raise UnmaskError(f"The model {self.name} has no mask token.")
        endings = set()
        if self.chats or family is not ENCODER:
            generation = self.files.optional_json("generation_config.json")
            endings = {*ids("eos", *family.ending_tokens), *ids("eos", source=generation)}
        banned = {i for role in ("pad", "bos", "cls", "sep") for i in ids(role)} - endings
        banned |= set(range(size)) - known
        return Vocabulary(masks[0], tuple(sorted(endings)), tuple(sorted(banned)))


def _family(name: str, config: dict[str, Any]) -> Family:
    model_type = str(config.get("model_type"))
    if model_type == "a2d-qwen3" and "bd3lm" in name.lower():
        raise UnmaskError(f"{name} is a BD3LM checkpoint, whose sampler is not supported.")
    if model_type in FAMILIES:
        return FAMILIES[model_type]
    if is_masked_lm(model_type):
        return ENCODER
    raise UnmaskError(
        f"The config.json of {name} has model_type {model_type!r:.40}, which is neither a masked "
        f"language model nor one of {', '.join(FAMILIES)}."
    )
