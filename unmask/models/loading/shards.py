"""A checkpoint's tensors, mapped from its safetensors files, with any adapter merged in."""

from collections.abc import Callable
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor

from unmask.errors import UnmaskError, first_line
from unmask.models.families.catalogue import Family
from unmask.models.loading.adapter import Adapter
from unmask.models.loading.files import ModelFiles
from unmask.models.loading.quantization import already_quantized

IGNORED = ("inv_freq",)  # stored by some checkpoints, and computed here


class Shards:
    def __init__(self, files: ModelFiles, adapter: Adapter | None = None) -> None:
        self.name, self._adapter = files.name, adapter
        self.unread: dict[str, Path] = {}
        for path in files.shards():
            try:
                with safe_open(path, "pt") as shard:
                    self.unread |= dict.fromkeys(shard.keys(), path)
            except SafetensorError as error:
                raise UnmaskError(f"{path} is damaged: {first_line(error)}.") from error
        if any(name.endswith(".qweight") for name in self.unread):
            raise already_quantized(self.name, "GPTQ or AWQ")
        self._stored = {name: (path, name) for name, path in self.unread.items()}

    def stays_tied(self, family: Family) -> bool:
        """Tells whether two tensors stay tied. An adapter that changes one of them parts them."""
        embedding, head = (f"{family.tensors[role]}.weight" for role in ("embedding", "head"))
        self.unread.pop(head, None)
        if not self._adapter or not any(map(self._adapter.changes, (embedding, head))):
            return True
        self._stored[head] = self._stored[embedding]
        self.unread[head] = self._stored[head][0]
        return False

    def claim(self, name: str, shape: tuple[int, ...]) -> Callable[[], Tensor]:
        """Returns a function that reads the tensor."""
        if not self.unread.pop(name, None):
            raise UnmaskError(f"The weights of {self.name} lack {name}.")
        merge = self._adapter.claim(name) if self._adapter else lambda tensor: tensor
        return lambda: merge(_mapped(*self._stored[name], shape))

    def everything(self) -> dict[str, Tensor]:
        tensors = {k: v for path in {*self.unread.values()} for k, v in load_file(path).items()}
        return self._adapter.merged(tensors) if self._adapter else tensors

    def refuse_unused(self) -> None:
        if unknown := [name for name in self.unread if not name.endswith(IGNORED)]:
            raise UnmaskError(f"The weights of {self.name} hold {unknown[0]}, which nothing uses.")
        if self._adapter:
            self._adapter.refuse_unused()


def _mapped(path: Path, name: str, shape: tuple[int, ...]) -> Tensor:
    with safe_open(path, "pt") as shard:
        tensor: Tensor = shard.get_tensor(name)
    if tensor.shape != shape or not tensor.is_floating_point():
        raise UnmaskError(
            f"{path} holds {name} as {tensor.dtype} {[*tensor.shape]}, "
            f"but config.json calls for floats {[*shape]}."
        )
    return tensor
