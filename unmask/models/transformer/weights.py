"""Reads a family's safetensors shards into our transformer, one tensor at a time."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from unmask.errors import UnmaskError, first_line
from unmask.models.families import Family
from unmask.models.files import ModelFiles
from unmask.models.hardware import Placement
from unmask.models.shape import Shape
from unmask.models.transformer.forward import Layer, Transformer
from unmask.models.transformer.products import Linear

_IGNORED = ("inv_freq",)  # stored by some checkpoints, and computed here


class Shards:
    def __init__(self, files: ModelFiles) -> None:
        self.name = files.name
        self.unread: dict[str, Path] = {}
        for path in files.shards():
            try:
                with safe_open(path, "pt") as shard:
                    self.unread |= dict.fromkeys(shard.keys(), path)
            except SafetensorError as error:
                raise UnmaskError(f"{path} is damaged: {first_line(error)}.") from error

    def claim(self, name: str, shape: tuple[int, ...]) -> Callable[[], Tensor]:
        """A function that maps the tensor from its file."""
        if name not in self.unread:
            raise UnmaskError(f"The weights of {self.name} lack {name}.")
        return partial(_mapped, self.unread.pop(name), name, shape)

    def refuse_unused(self) -> None:
        if unknown := [name for name in self.unread if not name.endswith(_IGNORED)]:
            raise UnmaskError(f"The weights of {self.name} hold {unknown[0]}, which nothing uses.")


def _mapped(path: Path, name: str, shape: tuple[int, ...]) -> Tensor:
    with safe_open(path, "pt") as shard:
        tensor: Tensor = shard.get_tensor(name)
    if tensor.shape != shape or not tensor.is_floating_point():
        raise UnmaskError(
            f"{path} holds {name} as {tensor.dtype} {[*tensor.shape]}, "
            f"but config.json calls for floats {[*shape]}."
        )
    return tensor


class _PlacedShards(Shards):
    def __init__(self, files: ModelFiles, placement: Placement) -> None:
        super().__init__(files)
        self.placement = placement

    def stacked(self, shapes: dict[str, tuple[int, ...]]) -> Tensor:
        """The named tensors, one below the other."""
        return self._placed([self.claim(name, shape)() for name, shape in shapes.items()])

    def repeated(self, counts: dict[str, int], size: int) -> Tensor:
        """Each named vector as that many rows."""
        return self._placed(
            [self.claim(name, (size,))().expand(n, -1) for name, n in counts.items()]
        )

    def _placed(self, parts: list[Tensor]) -> Tensor:
        """Joined and cast on the host, since ZeroGPU computes nothing before a request.

        It is a copy, so no file stays mapped.
        """
        rows = [len(part) for part in parts]
        whole = torch.empty(sum(rows), *parts[0].shape[1:], dtype=self.placement.dtype)
        for target, part in zip(whole.split(rows), parts, strict=True):
            target.copy_(part)
        return whole.to(self.placement.device)

    def linear(self, shapes: dict[str, tuple[int, int]]) -> Linear:
        weight = self.stacked({f"{stem}.weight": shape for stem, shape in shapes.items()})
        biases: dict[str, tuple[int, ...]] = {f"{stem}.bias": s[:1] for stem, s in shapes.items()}
        return Linear(weight, self.stacked(biases) if biases.keys() & self.unread.keys() else None)


def read_transformer(
    files: ModelFiles, family: Family, shape: Shape, placement: Placement
) -> Transformer:
    shards, names = _PlacedShards(files, placement), family.tensors
    table = shape.vocab_size, shape.hidden_size
    # The largest tensors come first, while there is room for their mapped copies.
    embedding = shards.stacked({f"{names['embedding']}.weight": table})
    if shape.tie_word_embeddings:
        head = Linear(embedding)
        shards.unread.pop(f"{names['head']}.weight", None)
    else:
        head = shards.linear({names["head"]: table})
    layers = [_read_layer(shards, family, shape, i) for i in range(shape.num_hidden_layers)]
    final_norm = shards.stacked({f"{names['final_norm']}.weight": (shape.hidden_size,)})
    shards.refuse_unused()
    return Transformer(shape, embedding, layers, final_norm, head)


def _read_layer(shards: _PlacedShards, family: Family, shape: Shape, number: int) -> Layer:
    stems = {role: name.format(number) for role, name in family.tensors.items()}

    def norm(role: str) -> Tensor:
        return shards.stacked({f"{stems[role]}.weight": (shape.hidden_size,)})

    def linear(*roles: str) -> Linear:
        return shards.linear({stems[role]: shape.matrices[role] for role in roles})

    qk_norm = None
    if f"{stems.get('q_norm')}.weight" in shards.unread:
        heads = {"q_norm": shape.num_attention_heads, "k_norm": shape.kv_heads}
        norms = {f"{stems[role]}.weight": count for role, count in heads.items()}
        qk_norm = shards.repeated(norms, shape.head_size)
    return Layer(
        attention_norm=norm("attention_norm"),
        qkv=linear("q", "k", "v"),
        qk_norm=qk_norm,
        out=linear("out"),
        mlp_norm=norm("mlp_norm"),
        gate_up=linear("gate", "up"),
        down=linear("down"),
    )
