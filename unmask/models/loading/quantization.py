"""4-bit and 8-bit weights, through bitsandbytes. They need the extra `quantize`."""

import logging
import sys
from functools import cache
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from unmask.errors import UnmaskError
from unmask.models.loading.placement import Placement

BYTES_A_WEIGHT = {"8bit": 1.002, "4bit": 0.516}  # with their scales
INSTALL = "in unmask's folder run: pip install -e '.[quantize]'"


def is_installed() -> bool:
    return find_spec("bitsandbytes") is not None


@cache
def import_bitsandbytes() -> Any:
    """Imports it without the package `kernels`, with which it would run code from the Hub."""
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)  # it would complain
    hidden, sys.modules["kernels"] = sys.modules.get("kernels"), ModuleType("kernels")
    try:
        import bitsandbytes
    finally:
        sys.modules.pop("kernels")
        sys.modules.update({"kernels": hidden} if hidden else {})
    if on_apple := sys.modules.get("bitsandbytes.backends.mps.ops"):  # it asks at its first product
        vars(on_apple)["_kernel_load_failed"] = True
    return bitsandbytes


def already_quantized(name: str, method: str) -> UnmaskError:
    return UnmaskError(
        f"{name} is quantized with {method}, which is not read; use the original weights with "
        "quantize=4bit, or a GGUF file."
    )


def quantized(weight: Tensor, bias: Tensor | None, placement: Placement) -> torch.nn.Module:
    """Builds a quantized linear layer from tensors on the host."""
    nn = import_bitsandbytes().nn
    sizes = weight.shape[1], weight.shape[0], bias is not None
    if placement.quantize == "4bit":
        layer = nn.Linear4bit(
            *sizes, compute_dtype=placement.dtype, quant_type="nf4", device="meta"
        )
        layer.weight = nn.Params4bit(weight, quant_type="nf4", module=layer)
        if weight.shape[0] % 32 or weight.shape[1] % 64:  # the tiles of its AVX-512 layout
            layer.support_avx512bf16_for_cpu = False
    else:  # LLM.int8(): the few inputs above the threshold stay floats
        # In BF16 it would warn at every product that it computes in float16.
        logging.getLogger("bitsandbytes.autograd._functions").setLevel(logging.ERROR)
        layer = nn.Linear8bitLt(*sizes, has_fp16_weights=False, threshold=6.0, device="meta")
        layer.weight = nn.Int8Params(weight, requires_grad=False)
    if bias is not None:
        layer.bias = torch.nn.Parameter(bias, requires_grad=False)
    placed: torch.nn.Module = layer.to(placement.device)  # which quantizes it
    return placed.eval()
