"""Masked language models from transformers, as denoisers."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from torch import Tensor

from decoding.denoiser import Pass, padded
from unmask.errors import UnmaskError, first_line
from unmask.models.files import ModelFiles
from unmask.models.hardware import Placement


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
        # RoBERTa and its kin count positions from just after their padding id.
        positions = getattr(
            getattr(empty.base_model, "embeddings", None), "position_embeddings", None
        )
        skipped = getattr(positions, "padding_idx", None)
        self.max_position_embeddings: int = getattr(config, "max_position_embeddings", 512) - (
            0 if skipped is None else skipped + 1
        )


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
    return model.to(placement.device).eval()


class Encoder:
    def __init__(self, files: ModelFiles, placement: Placement) -> None:
        self._model = pretrained(transformers.AutoModelForMaskedLM, files, placement)
        self._device = placement.device
        self._lock = threading.Lock()  # the hook below belongs to one forward

    def __call__(self, passes: Sequence[Pass]) -> Tensor:
        ids, real, wanted = padded(passes, self._model.config.pad_token_id or 0)

        def keep_wanted(module: Any, inputs: Any, output: Any) -> None:
            """The head then runs on the open positions alone."""
            output["last_hidden_state"] = output["last_hidden_state"][wanted][None]

        with self._lock, self._model.base_model.register_forward_hook(keep_wanted):
            logits: Tensor = self._model(
                input_ids=ids.to(self._device), attention_mask=real.long().to(self._device)
            ).logits
        return logits[0] if logits.shape[:2] == (1, len(wanted[0])) else logits[wanted]
