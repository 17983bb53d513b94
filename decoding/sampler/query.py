"""What one row needs from its logits. Queries are answered together, by `stage.answer`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor

from decoding.types import Floats, Ints, Vocabulary

TEMPERATURES = 1e-20, 1e20  # beyond these nothing changes, and float32 overflows


class Draw(NamedTuple):
    """One token for each position. The random numbers are the row's own, so a seed replays it."""

    uniforms: Floats  # [n]
    temperature: float
    top_k: int = 0
    top_p: float = 1.0


@dataclass
class Query:
    logits: Tensor  # [n, V], which may be overwritten
    vocabulary: Vocabulary
    k: int = 0  # how many of the most probable tokens
    bans: Sequence[Ints | None] = ()  # by position. They count in the softmax, and are never chosen
    offsets: Mapping[int, float] = field(default_factory=dict)  # by id, added to the logits
    ending_bias: float = 0.0  # the part of the endings' offsets that only delays them
    draw: Draw | None = None
    entropy: bool = False
    entropy_temperature: float = 1.0
    endings: bool = False  # their total probability
    targets: Ints | None = None  # [n]: tokens whose log-probabilities are wanted

    def shift(self, offsets: Mapping[int, float]) -> None:
        summed = {token: self.offsets.get(token, 0.0) + value for token, value in offsets.items()}
        self.offsets = {**self.offsets, **summed}
