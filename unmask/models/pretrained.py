"""Models of transformers' own, as denoisers."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from decoding.denoiser import Pass
from unmask.errors import UnmaskError, first_line
from unmask.models.files import ModelFiles
from unmask.models.hardware import Placement
from unmask.models.transformer.products import with_our_products


def is_masked_lm(model_type: str) -> bool:
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

    return model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Keeps transformers quiet, and turns its many kinds of failure into one sentence."""
    log = transformers.utils.logging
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


class EncoderShape:
    def __init__(self, files: ModelFiles) -> None:
        with reading(f"the config.json of {files.name}"):
            config = transformers.AutoConfig.from_pretrained(files.folder, trust_remote_code=False)
            with torch.device("meta"):
                empty = transformers.AutoModelForMaskedLM.from_config(
                    config, trust_remote_code=False
                )
            self.vocab_size: int = config.vocab_size
        self.parameters: int = empty.num_parameters()
        self.max_position_embeddings = context_of(empty, 512)


def context_of(model: Any, otherwise: int) -> int:
    # RoBERTa and its kin count positions from just after their padding id.
    embeddings = getattr(getattr(model, "base_model", None), "embeddings", None)
    skipped = getattr(getattr(embeddings, "position_embeddings", None), "padding_idx", None)
    stated = getattr(getattr(model, "config", None), "max_position_embeddings", None) or otherwise
    return stated - (0 if skipped is None else skipped + 1)


def pretrained(auto_class: Any, files: ModelFiles, placement: Placement) -> Any:
    """A model of transformers' own, whole and without remote code."""
    if not files.find("model.safetensors") and not files.find("pytorch_model.bin"):
        files.shards()
    with reading(f"the weights of {files.name}"):
        model, report = auto_class.from_pretrained(
            files.folder,
            dtype=placement.dtype,
            trust_remote_code=False,
            weights_only=True,
            output_loading_info=True,
        )
    if missing := sorted(report["missing_keys"]):
        raise UnmaskError(
            f"The weights of {files.name} lack {missing[0]}; was it saved without its head?"
        )
    model = model.to(placement.device).eval()
    return with_our_products(model) if placement.device.type == "cpu" else model


class PretrainedDenoiser:
    """Runs a padded batch through a model of transformers' own, perhaps inside PEFT's wrapper."""

    def __init__(self, model: Any) -> None:
        self._model, self._inner = model, unwrapped(model)
        self._lock = threading.Lock()  # the hook below belongs to one forward

    def __call__(self, passes: Sequence[Pass]) -> Tensor:
        ids, real, wanted = _padded(passes, getattr(self._inner.config, "pad_token_id", 0) or 0)

        def keep_wanted(module: Any, inputs: Any, output: Any) -> None:
            """The head then runs on the open positions alone."""
            output["last_hidden_state"] = output["last_hidden_state"][wanted][None]

        device = self._inner.device
        with self._lock, self._inner.base_model.register_forward_hook(keep_wanted):
            logits: Tensor = self._model(
                input_ids=ids.to(device), **self._full_attention(real.to(device))
            ).logits
        return logits[0] if logits.shape[:2] == (1, len(wanted[0])) else logits[wanted]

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
    """Ids [passes, longest], which of them are real, and the indices of the wanted outputs."""
    lengths = np.array([len(one.ids) for one in passes])
    real = np.arange(lengths.max()) < lengths[:, None]
    ids = np.full(real.shape, pad_id, np.int64)
    ids[real] = np.concatenate([one.ids for one in passes])
    rows = np.repeat(np.arange(len(passes)), [len(one.wanted) for one in passes])
    columns = np.concatenate([one.wanted for one in passes])
    wanted = torch.from_numpy(rows), torch.from_numpy(columns)
    return torch.from_numpy(ids), torch.from_numpy(real), wanted
