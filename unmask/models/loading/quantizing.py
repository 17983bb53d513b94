"""4-bit and 8-bit weights, through bitsandbytes. They need the extra `quantize`."""

import logging
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from unmask.errors import UnmaskError

if TYPE_CHECKING:
    from unmask.models.loading.hardware import Placement

BYTES_A_WEIGHT = {"8bit": 1.002, "4bit": 0.516}  # with their scales
INSTALL = "in unmask's folder run: pip install -e '.[quantize]'"


def is_installed() -> bool:
    return find_spec("bitsandbytes") is not None


def already_quantized(name: str, method: str) -> UnmaskError:
    return UnmaskError(
        f"{name} is quantized with {method}, which is not read; use the original weights with "
        "quantize=4bit, or a GGUF file."
    )


def quantized(weight: Tensor, bias: Tensor | None, placement: "Placement") -> torch.nn.Module:
    """From tensors on the host."""
    import bitsandbytes

    nn: Any = bitsandbytes.nn
    sizes = weight.shape[1], weight.shape[0], bias is not None
    if placement.quantize == "4bit":
        layer = nn.Linear4bit(
            *sizes, compute_dtype=placement.dtype, quant_type="nf4", device="meta"
        )
        layer.weight = nn.Params4bit(weight, quant_type="nf4", module=layer)
    else:  # LLM.int8(): the few inputs above the threshold stay floats
        # In BF16 it would warn at every product that it computes in float16.
        logging.getLogger("bitsandbytes.autograd._functions").setLevel(logging.ERROR)
        layer = nn.Linear8bitLt(*sizes, has_fp16_weights=False, threshold=6.0, device="meta")
        layer.weight = nn.Int8Params(weight, requires_grad=False)
    if bias is not None:
        layer.bias = torch.nn.Parameter(bias, requires_grad=False)
    return layer.to(placement.device).eval()  # which quantizes it
