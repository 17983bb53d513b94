"""A torch module that the user has in memory."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from decoding import DecodingError
from decoding.denoiser import Denoiser, FunctionDenoiser, Pass, Traits
from unmask.errors import UnmaskError, failure_in
from unmask.files.stamps import digest
from unmask.models.backends.pretrained import (
    PretrainedDenoiser,
    context_of,
    is_masked_lm,
    unwrapped,
)
from unmask.models.backends.weight_updates import Destination, destinations_of
from unmask.models.families.catalogue import ALL_ENDINGS, ENCODER, Family
from unmask.models.loading.hardware import LoadOptions
from unmask.models.loading.placement import Placement
from unmask.models.tokenizers.codecs import Codec

_CONTEXT = 32_768  # where the module states none


class _Sizes(NamedTuple):
    vocab_size: int
    max_position_embeddings: int
    parameters: int
    cache_sizes: tuple[int, int, int] = 0, 0, 0


class ModuleLoader:
    caches, revision, shadows, compiles = (), None, False, False

    def __init__(self, module: torch.nn.Module, codec: Codec, mask_id: Any, shift: Any) -> None:
        if shift not in (None, 0, 1) or type(shift) is bool:
            raise UnmaskError(f"shift must be 0 or 1, not {shift!r:.60}.")
        self._module, self._codec, inner = module, codec, unwrapped(module)
        self.name = f"<{type(module).__name__} in memory>"
        # Others may not honour a mask, and PEFT's learned prompts move the positions.
        prompted = getattr(getattr(module, "active_peft_config", None), "is_prompt_learning", False)
        native = type(inner).__module__.startswith("transformers.models.") and not prompted
        self._denoiser: Denoiser | None = PretrainedDenoiser(module) if native else None

        encoder = native and is_masked_lm(inner.config.model_type)
        family = ENCODER if encoder else Family(Traits(), ending_tokens=ALL_ENDINGS)
        self.family = replace(family, traits=Traits(shift=int(shift or 0)))
        self.config = self._config(inner, mask_id)
        self.notices = [
            f"{type(inner).__name__} is a causal class, and is run under a full mask. That is "
            "right only for weights that were trained to fill masks; an ordinary model is loaded "
            "from its folder."
        ] * (native and not encoder)
        parameters = sum(one.numel() for one in module.parameters())
        self.dimensions = _Sizes(self._try_out(), context_of(inner, _CONTEXT), parameters)

    def _config(self, inner: Any, mask_id: Any) -> dict[str, Any]:
        codec = self._codec
        if mask_id is None:
            mask_id = codec.vocab.get(codec.named.get("mask_token", ""))
        if mask_id is None:
            raise UnmaskError(
                "The tokenizer names no mask token, so give mask_id. An ordinary causal model has "
                "none, and is loaded from its folder."
            )
        if not isinstance(mask_id, int | np.integer) or type(mask_id) is bool or mask_id < 0:
            raise UnmaskError(f"mask_id must be a token's id, not {mask_id!r:.60}.")
        # A config that was built by hand keeps its class's ids, which are then ordinary words.
        controls = {codec.vocab[token] for token in codec.controls}
        configs = [getattr(inner, name, None) for name in ("config", "generation_config")]
        config = {"model_type": getattr(configs[0], "model_type", None)}
        for key in ("eos_token_id", "pad_token_id", "bos_token_id"):
            stated = np.hstack([getattr(one, key, None) or [] for one in configs]).astype(int)
            config[key] = [i for i in stated.tolist() if i in controls]
        return config | {"mask_token_id": int(mask_id)}

    def _probe(self) -> Tensor:
        """Returns the first position's logits [2, V] in two texts that differ only after it."""
        ids = np.array(sorted(self._codec.vocab.values()))
        texts = ids[np.array([[1, 2, 3, 4], [1, 5, 6, 7]]) * len(ids) // 8]
        return self([Pass(text, np.array([0])) for text in texts]).float()

    def _try_out(self) -> int:
        """Returns the size of its vocabulary."""
        first, second = self._probe()
        if torch.allclose(first, second, rtol=1e-6, atol=1e-6):
            raise UnmaskError(
                f"The module {type(self._module).__name__} cannot see to its right, as a diffusion "
                "model must: give it a full attention mask, or load a causal model from its folder."
            )
        if self.config["mask_token_id"] >= len(first):
            raise UnmaskError(f"mask_id must be below the module's {len(first):,} logits.")
        return len(first)

    def __call__(self, passes: Sequence[Pass]) -> Tensor:
        module, title = self._module, f"The module {type(self._module).__name__}"
        denoiser = self._denoiser or FunctionDenoiser(module, self._placement().device, title)
        try:
            with _evaluating(module):
                return denoiser(passes)
        except (DecodingError, MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            raise DecodingError(f"{title} {failure_in(error)}.") from error

    def destinations(self) -> dict[str, Destination]:
        return destinations_of(self._module)

    def more_endings(self) -> None:
        return None

    def codec(self) -> Codec:
        return self._codec

    def stamp(self, whole: bool = False) -> str:
        """Follows the weights as they are now, and what the module does with them."""
        sums = [one.detach().float().sum().item() for one in self._module.parameters()]
        for one in self._module.parameters() if whole else ():  # a sum hides a small change
            sums.append(zlib.crc32(one.detach().cpu().flatten().view(torch.uint8).numpy().data))
        return digest([sums, self._probe().tolist(), self.config, self.family.traits])

    def place(self, options: LoadOptions) -> Placement:
        """Moves the module only if a device or a type was named."""
        if options.quantize:
            raise UnmaskError("A module is run as it is; quantize it when you load it.")
        if options.device_named or options.dtype:
            self._module.to(options.device if options.device_named else None, options.dtype)
        return replace(
            self._placement(), weight_bytes=sum(p.nbytes for p in self._module.parameters())
        )

    def _placement(self) -> Placement:
        first = next(chain(self._module.parameters(), self._module.buffers()), torch.empty(0))
        return Placement(first.device, first.dtype)

    def read_weights(self, placement: Placement) -> Denoiser:
        return self


@contextmanager
def _evaluating(module: torch.nn.Module) -> Iterator[None]:
    """No dropout, and nothing left behind that would upset more training."""
    training = [one for one in module.modules() if one.training]
    for one in training:
        one.training = False
    try:
        with torch.inference_mode(False), torch.no_grad():
            yield
    finally:
        for one in training:
            one.training = True
