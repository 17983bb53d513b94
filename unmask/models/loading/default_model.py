"""Which model `auto` means on this machine, and why."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch

from unmask.models.loading import hardware, quantization
from unmask.models.loading.files import LLADA, MODERNBERT, SMALL_CHAT

_LLADA_PARAMETERS, _LLADA_QUANTIZABLE = 8_015_581_184, 6_979_321_856


@dataclass(frozen=True)
class Pick:
    name: str
    reason: str
    optional: bool = False  # the next one stands in if this one fails
    unproven: bool = False  # never run here on its real weights, so it is tried out first
    quantize: str | None = None


def picks(options: hardware.LoadOptions) -> Iterator[Pick]:
    def fits(quantize: str | None) -> bool:
        needed = hardware.weight_bytes(
            _LLADA_PARAMETERS, _LLADA_QUANTIZABLE, torch.bfloat16, quantize
        )
        return hardware.fits(needed, options.device)

    shrinks = options.device.type == "cuda" and not options.quantize
    why = f"{LLADA} needs a GPU with about 19 GB free, or 7 GB at 4 bits"
    if options.device.type == "cpu":
        build = hardware.cpu_only_build()
        why = f"there is no GPU in use{f' ({build})' if build else ''}"
    elif fits(options.quantize):
        # A Space that fell back would serve the wrong model for days; one that fails is restarted.
        yield Pick(LLADA, "because the GPU has room for it", optional=not hardware.on_zerogpu())
        why = f"{LLADA} could not be loaded"
    elif shrinks and fits("4bit"):  # never 8 bits, whose products wait for the GPU in every layer
        why = f"{LLADA} fits this GPU only if quantized ({quantization.INSTALL})"
        if quantization.is_installed():
            yield Pick(LLADA, "because that is how it fits the GPU", optional=True, quantize="4bit")
            why = f"{LLADA} could not be loaded"
    yield Pick(SMALL_CHAT, f"because {why}", optional=True, unproven=True)
    yield Pick(MODERNBERT, f"because {why} and the small chat model is unavailable")
