"""A model's config and tokenizer: all that can be known without its weights."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from decoding.denoiser import Denoiser
from decoding.types import Vocabulary
from unmask.errors import UnmaskError, require_extra
from unmask.models.families.catalogue import Family
from unmask.models.loading.folder import FolderLoader
from unmask.models.loading.hardware import LoadOptions
from unmask.models.loading.placement import Placement
from unmask.models.tokenizers.codecs import Codec, given_codec
from unmask.models.tokenizers.tokenizer import Tokenizer, is_control


class Sizes(Protocol):
    @property
    def vocab_size(self) -> int: ...

    @property
    def max_position_embeddings(self) -> int: ...

    @property
    def parameters(self) -> int: ...

    @property
    def cache_sizes(self) -> tuple[int, int, int]:
        """What a cache keeps of a token: layers, keys' and values' heads, and head size."""


class Loader(Protocol):
    """Where a model comes from, and the back end that runs it."""

    name: str
    family: Family
    shadows: bool  # whether its back end runs `Attention.SHADOW`
    compiles: bool  # whether it runs on our own transformer, which `compile` needs

    @property
    def revision(self) -> str | None:
        """On the Hub."""

    @property
    def notices(self) -> Sequence[str]: ...

    @property
    def caches(self) -> tuple[str, ...]:
        """Those that the back end offers a bidirectional model."""

    @property
    def dimensions(self) -> Sizes: ...

    @property
    def config(self) -> Mapping[str, Any]:
        """For "mask_token_id" and its kin."""

    def more_endings(self) -> Any: ...

    def codec(self) -> Codec: ...

    def stamp(self, whole: bool = False) -> str:
        """Hashes the weights: all of them, or else a sample."""

    def place(self, options: LoadOptions) -> Placement:
        """Refuses what will not fit."""

    def read_weights(self, placement: Placement) -> Denoiser: ...


def _loader_of(name: str, adapter: str | None) -> Loader:
    if not name.lower().endswith(".gguf"):
        return FolderLoader(name, adapter)
    if adapter:
        raise UnmaskError("A GGUF file takes no adapter; merge that with `unmask convert`.")
    require_extra("gguf", "A GGUF file")
    from unmask.models.backends.gguf.loader import GgufLoader

    return GgufLoader(name)


class Checkpoint:
    def __init__(
        self, model: str | Loader, tokenizer: Any = None, adapter: str | None = None
    ) -> None:
        """Reads all but the weights. `tokenizer`, an object or a name, replaces the model's."""
        self.loader = loader = _loader_of(model, adapter) if isinstance(model, str) else model
        self.name, self.revision, self.dimensions = loader.name, loader.revision, loader.dimensions
        self.adapter_name = adapter
        self.tokenizer_name = tokenizer if isinstance(tokenizer, str) else None
        self.family = family = loader.family
        codec = loader.codec() if tokenizer is None else given_codec(tokenizer, family)
        needed = family.chat_needs_token
        self.chats = bool(codec.template) and (needed is None or needed in codec.vocab)
        self.vocabulary = self._vocabulary(codec)
        stated = codec.vocab.get(codec.named.get("eos_token", ""))
        endings = self.vocabulary.ending_ids
        self.eos_id = stated if stated in endings else next(iter(endings), None)
        self.tokenizer = Tokenizer(
            codec, self.dimensions.vocab_size, self.vocabulary, family.reasoning_tokens or ()
        )

    @property
    def context(self) -> int:
        return self.dimensions.max_position_embeddings

    @property
    def default_preset(self) -> str:
        if self.family.presets:
            return self.family.presets[0]
        traits = self.family.traits
        if traits.sees_ahead:
            return "balanced"
        return "pangu" if traits.knows_masks else "autoregressive"

    @property
    def former_preset(self) -> str:
        """The default that settings files and links before version 4 relied on."""
        if self.default_preset != "balanced":
            return self.default_preset
        return "fluent" if self.loader.config.get("model_type") == "modernbert" else "guided"

    def _vocabulary(self, codec: Codec) -> Vocabulary:
        family, size = self.family, self.dimensions.vocab_size
        known = set(codec.vocab.values())
        if max(known, default=size) >= size:
            raise UnmaskError(f"The tokenizer of {self.name} does not fit its {size:,} embeddings.")

        def ids(role: str, *more_tokens: str | None, stated: Any = None) -> list[int]:
            stated = stated or self.loader.config.get(f"{role}_token_id")
            found = [*stated] if isinstance(stated, list) else [stated]
            found += [
                codec.vocab.get(t) for t in (*more_tokens, codec.named.get(f"{role}_token")) if t
            ]
            return [i for i in found if type(i) is int and 0 <= i < size]

        # Where no token is a mask and nothing else, a canvas marks masks with an id past them all.
        mask_id = self.loader.config.get("mask_token_id") or family.mask_id
        masks = ids("mask", family.mask_token, stated=mask_id) if family.has_mask_token else [size]
        if not masks:
            raise UnmaskError(f"The model {self.name} has no mask token.")
        endings = set()
        if self.chats or not family.encoder:
            more = self.loader.more_endings()
            endings = {*ids("eos", *family.ending_tokens), *ids("eos", stated=more)}
            # A model fills the canvas after its answer with its padding, so that ends one too.
            padding = {*ids("pad")} - {*ids("unk"), masks[0]}
            endings |= {i for t, i in codec.vocab.items() if i in padding and is_control(t, codec)}
        banned = {i for role in ("pad", "bos", "cls", "sep") for i in ids(role)} - endings
        banned |= set(range(size)) - known
        return Vocabulary(masks[0], tuple(sorted(endings)), tuple(sorted(banned)))
