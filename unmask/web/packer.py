"""Steps that wait for a slow reader.

Each step repeats the whole canvas, so a run's steps grow with the square of its length. One
compressed stream for each run stores little more than what has changed.
"""

import zlib
from collections import defaultdict
from typing import NamedTuple

from pydantic import ConfigDict, TypeAdapter

from decoding.steps import Step
from unmask.engine.task import Output

_STEPS = TypeAdapter(tuple[Step], config=ConfigDict(ser_json_inf_nan="constants"))


class Packed(NamedTuple):
    output: Output  # without its step
    step: bytes


class Packer:
    """Outputs must be unpacked in the order in which they were packed, by any Packer."""

    def __init__(self) -> None:
        self._writers = defaultdict[int, "zlib._Compress"](zlib.compressobj)
        self._readers = defaultdict[int, "zlib._Decompress"](zlib.decompressobj)

    def pack(self, output: Output) -> Packed:
        writer, (step, _) = self._writers[output.number], output.checked()
        written = writer.compress(_STEPS.dump_json((step,))) + writer.flush(zlib.Z_SYNC_FLUSH)
        return Packed(output._replace(step=None), written)

    def unpack(self, packed: Packed) -> Output:
        (step,) = _STEPS.validate_json(self._readers[packed.output.number].decompress(packed.step))
        return packed.output._replace(step=step)
