"""Which model `auto` means on this machine, and why."""

from collections.abc import Iterator
from dataclasses import dataclass

from unmask.models import hardware
from unmask.models.files import LLADA, MODERNBERT, SMALL_CHAT

_LLADA_BYTES = 16_031_162_368


@dataclass(frozen=True)
class Pick:
    name: str
    reason: str
    optional: bool = False  # the next one stands in if this one fails
    unproven: bool = False  # never run here on its real weights, so it is tried out first


def picks(wanted: hardware.Wish) -> Iterator[Pick]:
    if wanted.device.type == "cpu":
        build = hardware.cpu_only_build()
        why = f"there is no GPU in use{f' ({build})' if build else ''}"
    elif hardware.fits(_LLADA_BYTES, wanted.device):
        # A Space that fell back would serve the wrong model for days; one that fails is restarted.
        yield Pick(LLADA, "because the GPU has room for it", optional=not hardware.on_zerogpu())
        why = f"{LLADA} could not be loaded"
    else:
        why = f"{LLADA} needs a GPU with about 19 GB free"
    yield Pick(SMALL_CHAT, f"because {why}", optional=True, unproven=True)
    yield Pick(MODERNBERT, f"because {why} and the small chat model is unavailable")
