"""A transformer's sizes, read from a config.json that cannot be trusted."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from unmask.errors import UnmaskError
from unmask.models.families.catalogue import Family

Size = Annotated[int, Field(ge=1, le=2**24)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Rope(BaseModel):
    rope_type: Literal["default", "llama3"] = "default"
    rope_theta: Positive = 10_000.0
    factor: Positive = 1.0
    low_freq_factor: Positive = 1.0
    high_freq_factor: Positive = 4.0
    original_max_position_embeddings: Size = 8192


class Dimensions(BaseModel):
    """The fields have the names of Llama's config."""

    model_config = ConfigDict(frozen=True)

    vocab_size: Size
    hidden_size: Size
    intermediate_size: Size
    num_hidden_layers: Annotated[int, Field(ge=1, le=1024)]
    num_attention_heads: Size
    num_key_value_heads: Size | None = None
    head_dim: Size | None = None
    max_position_embeddings: Size
    rms_norm_eps: Positive = 1e-6
    tie_word_embeddings: bool = False
    rope: Rope

    @classmethod
    def from_config(cls, config: dict[str, Any], family: Family, source: str) -> Self:
        family.check(config, source)
        values = {key: value for key, value in config.items() if value is not None}
        values |= {ours: values[its] for its, ours in family.config_names.items() if its in values}
        rope = values.get("rope_parameters") or values.get("rope_scaling") or {}
        if isinstance(rope, dict):
            theta = values.get("rope_theta", 10_000.0)
            rope = {"rope_theta": theta, "rope_type": rope.get("type", "default"), **rope}
        try:
            dimensions = cls.model_validate({**values, "rope": rope})
        except ValidationError as error:
            fault = error.errors()[0]
            theirs = {ours: its for its, ours in family.config_names.items()}
            key = theirs.get(name := str(fault["loc"][-1]), name)
            raise UnmaskError(f"{source} has no usable {key}: {fault['msg']}.") from None
        if (
            dimensions.num_attention_heads % dimensions.kv_heads
            or dimensions.head_size % 2
            or not dimensions.head_size
        ):
            raise UnmaskError(f"{source} has head counts and sizes that do not fit together.")
        return dimensions

    @property
    def kv_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def matrices(self) -> dict[str, tuple[int, int]]:
        """(outputs, inputs) of a layer's projections."""
        width, mlp = self.hidden_size, self.intermediate_size
        q, kv = self.num_attention_heads * self.head_size, self.kv_heads * self.head_size
        attention = {"q": (q, width), "k": (kv, width), "v": (kv, width), "out": (width, q)}
        return attention | {"gate": (mlp, width), "up": (mlp, width), "down": (width, mlp)}

    @property
    def cache_sizes(self) -> tuple[int, int, int]:
        return self.num_hidden_layers, 2 * self.kv_heads, self.head_size

    @property
    def quantizable(self) -> int:
        return self.num_hidden_layers * sum(map(math.prod, self.matrices.values()))

    @property
    def parameters(self) -> int:
        """Without norms and biases."""
        return (
            self.quantizable + (2 - self.tie_word_embeddings) * self.vocab_size * self.hidden_size
        )
