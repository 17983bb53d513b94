"""Loading models of transformers' own, and its encoders as denoisers.

transformers takes seconds to import, so it is imported only where it is used.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from decoding.denoiser import Pass
from unmask.errors import UnmaskError, first_line
from unmask.models.backends.native.linear import with_fast_linears
from unmask.models.backends.weight_updates import Destination, destinations_of
from unmask.models.loading.adapter import Adapter
from unmask.models.loading.files import ModelFiles
from unmask.models.loading.placement import Placement
from unmask.models.loading.quantization import quantized
from unmask.models.loading.shards import IGNORED, Shards

# transformers chooses for this machine. Those that a config names may be absent, or on the Hub.
_OWN_KERNELS: dict[str, Any] = {"attn_implementation": None, "experts_implementation": None}


def is_masked_lm(model_type: str) -> bool:
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

    return model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Keeps transformers quiet, and turns its many kinds of failure into one sentence."""
    from transformers.utils import logging as log

    verbosity = log.get_verbosity()
    log.set_verbosity_error()
    hook = log.set_tqdm_hook(lambda bar, args, options: bar(*args, **options | {"disable": True}))
    try:
        yield
    except (UnmaskError, MemoryError):
        raise
    except Exception as error:
        raise UnmaskError(f"Cannot read {what}: {first_line(error)}.") from error
    finally:
        log.set_verbosity(verbosity)
        log.set_tqdm_hook(hook)


@dataclass(frozen=True)
class ModuleDimensions:
    config: Any
    vocab_size: int
    max_position_embeddings: int
    parameters: int
    quantizable: int
    has_experts: bool
    cache_sizes: tuple[int, int, int]

    @classmethod
    def of(cls, empty: Any, layer: Any = None) -> Self:
        """From a model on the meta device and, if it keeps a cache, the config of a layer."""
        cache_sizes = 0, 0, 0
        if layer is not None:
            size = (
                getattr(layer, "head_dim", None) or layer.hidden_size // layer.num_attention_heads
            )
            layers = empty.config.get_text_config().num_hidden_layers
            cache_sizes = layers, 2 * layer.num_key_value_heads, size
        return cls(
            empty.config,
            empty.config.get_text_config().vocab_size,
            context_of(empty, 512),
            empty.num_parameters(),
            sum(layer.weight.numel() for layer in _inner_linears(empty).values()),
            _has_experts(empty),
            cache_sizes,
        )


def _has_experts(model: Any) -> bool:
    return any(".experts." in name for name, _ in model.named_parameters())


def _inner_linears(model: Any) -> dict[str, torch.nn.Linear]:
    head = model.get_output_embeddings()
    return {
        name: one
        for name, one in model.named_modules()
        if type(one) is torch.nn.Linear and one is not head
    }


def encoder_dimensions(files: ModelFiles) -> ModuleDimensions:
    from transformers import MODEL_FOR_MASKED_LM_MAPPING, AutoConfig

    config = AutoConfig.from_pretrained(files.folder, trust_remote_code=False, **_OWN_KERNELS)
    return ModuleDimensions.of(on_meta(MODEL_FOR_MASKED_LM_MAPPING[type(config)], config))


def on_meta(kind: Any, config: Any) -> Any:
    """Builds an empty model. Its class is imported first, as torch 2.8 fails to do so on meta."""
    with torch.device("meta"):
        return kind(config)


def context_of(model: Any, otherwise: int) -> int:
    # RoBERTa and its kin count positions from just after their padding id.
    embeddings = getattr(getattr(model, "base_model", None), "embeddings", None)
    skipped = getattr(getattr(embeddings, "position_embeddings", None), "padding_idx", None)
    config = getattr(model, "config", None)
    stated = (
        getattr(getattr(config, "text_config", config), "max_position_embeddings", None)
        or otherwise
    )
    return stated - (0 if skipped is None else skipped + 1)


def pretrained(loader: Any, files: ModelFiles, dtype: torch.dtype, **options: Any) -> Any:
    """Loads the whole model on the host, without remote code."""
    if not files.find("model.safetensors") and not files.find("pytorch_model.bin"):
        files.shards()
    return checked_load(loader, files.name, files.folder, dtype=dtype, weights_only=True, **options)


def checked_load(loader: Any, name: str, folder: Any, exact: bool = False, **options: Any) -> Any:
    """Loads a model, and refuses missing tensors. If `exact`, it also refuses spare ones."""
    with reading(f"the weights of {name}"):
        model, report = loader.from_pretrained(
            folder, trust_remote_code=False, output_loading_info=True, **_OWN_KERNELS | options
        )
    if missing := sorted(key for key in report["missing_keys"] if "vision" not in key):
        raise UnmaskError(
            f"The weights of {name} lack {missing[0]}; was it saved without its head?"
        )
    unused = sorted(key for key in report["unexpected_keys"] if not key.endswith(IGNORED))
    if exact and unused:
        raise UnmaskError(f"The weights of {name} hold {unused[0]}, which nothing uses.")
    return model.eval().requires_grad_(False)


def merge_into(model: Any, adapter: Adapter) -> None:
    """Merges the adapter. Of two tied tensors, only the one that it names is changed."""
    named = dict(model.named_parameters(remove_duplicate=False))
    for name, tensor in adapter.merged(named).items():
        if tensor is not named[name]:
            owner, _, own = name.rpartition(".")
            setattr(
                model.get_submodule(owner), own, torch.nn.Parameter(tensor, requires_grad=False)
            )


def placed(model: Any, placement: Placement) -> Any:
    for name in [*_inner_linears(model)] if placement.quantize else []:
        layer = model.get_submodule(name)
        model.set_submodule(name, quantized(layer.weight.data, layer.bias, placement))
    if placement.device.type == "cuda" and _has_experts(model):
        # transformers picks their kernel by the memory clock, which torch 2.8 and 2.9 lack.
        card = torch.cuda.get_device_properties(placement.device)
        if not hasattr(card, "memory_clock_rate"):
            model.set_experts_implementation("grouped_mm")
    model = model.to(placement.device)
    return with_fast_linears(model) if placement.device.type == "cpu" else model


def read_encoder(
    files: ModelFiles, adapter: Adapter | None, dimensions: ModuleDimensions, placement: Placement
) -> "PretrainedDenoiser":
    from transformers import MODEL_FOR_MASKED_LM_MAPPING

    loader = MODEL_FOR_MASKED_LM_MAPPING[type(dimensions.config)]
    if adapter and adapter.files is files:  # given that folder, transformers might apply it too
        own = {"config": dimensions.config, "state_dict": Shards(files).everything()}
        model = checked_load(loader, files.name, None, dtype=placement.dtype, **own)
    else:
        model = pretrained(loader, files, placement.dtype)
    if adapter:
        merge_into(model, adapter)
    return PretrainedDenoiser(placed(model, placement))


class PretrainedDenoiser:
    """Runs a padded batch through a model of transformers' own, perhaps inside PEFT's wrapper."""

    def __init__(self, model: Any) -> None:
        self._model, self._inner = model, unwrapped(model)
        self._lock = threading.Lock()  # the hook below belongs to one forward

    def __call__(self, passes: Sequence[Pass]) -> Tensor:
        ids, real, index = _padded(passes, getattr(self._inner.config, "pad_token_id", 0) or 0)

        def keep_open(module: Any, inputs: Any, output: Any) -> None:
            """Drops the other positions, so that the head runs on the open ones alone."""
            output["last_hidden_state"] = output["last_hidden_state"][index][None]

        device = self._inner.device
        with self._lock, self._inner.base_model.register_forward_hook(keep_open):
            logits: Tensor = self._model(
                input_ids=ids.to(device), **self._full_attention(real.to(device))
            ).logits
        return logits[0] if logits.shape[:2] == (1, len(index[0])) else logits[index]

    def destinations(self) -> dict[str, Destination]:
        return destinations_of(self._model)

    def _full_attention(self, real: Tensor) -> dict[str, Any]:
        if is_masked_lm(self._inner.config.model_type):
            return {"attention_mask": real.long()}
        # A decoder adds its causal mask to any that has fewer than four dimensions.
        dtype, (rows, n) = self._inner.dtype, real.shape
        hidden = (~real).to(dtype) * torch.finfo(dtype).min
        return {"attention_mask": hidden[:, None, None].expand(rows, 1, n, n), "use_cache": False}


def unwrapped(model: Any) -> Any:
    return model.get_base_model() if hasattr(model, "peft_type") else model


def _padded(passes: Sequence[Pass], pad_id: int) -> tuple[Tensor, Tensor, tuple[Tensor, Tensor]]:
    """Returns ids [passes, longest], which of them are real, and the index of the logits."""
    lengths = np.array([len(one.ids) for one in passes])
    real = np.arange(lengths.max()) < lengths[:, None]
    ids = np.full(real.shape, pad_id, np.int64)
    ids[real] = np.concatenate([one.ids for one in passes])
    rows = np.repeat(np.arange(len(passes)), [len(one.logit_positions) for one in passes])
    columns = np.concatenate([one.logit_positions for one in passes])
    index = torch.from_numpy(rows), torch.from_numpy(columns)
    return torch.from_numpy(ids), torch.from_numpy(real), index
