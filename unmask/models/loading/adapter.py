"""A LoRA adapter as PEFT saves it.

It is applied by tensor name, as most diffusion models have no class that PEFT could wrap.
"""

import re
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import BaseModel, ConfigDict, ValidationError
from safetensors.torch import load_file
from torch import Tensor

from unmask.errors import UnmaskError, first_line
from unmask.models.loading.files import ADAPTER_CONFIG, ModelFiles

_FACTORS = {"lora_A.weight": "a", "lora_B.weight": "b", "lora_magnitude_vector": "lengths"}
_FACTORS |= {"lora_embedding_A": "table_a", "lora_embedding_B": "table_b"}
_NOT_APPLIED = re.compile(
    r"use_(?!rslora$|dora$).*|(?!eva_).*_config|fan_in_fan_out|layer_replication|"
    r"alora_invocation_tokens|target_parameters|trainable_token_indices|ensure_weight_tying"
)


_Modules = list[str] | re.Pattern[str] | None


class _Config(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    peft_type: Literal["LORA"]
    # The other ways to begin also change the base's weights.
    init_lora_weights: bool | Literal["gaussian", "eva", "orthogonal"] = True
    r: int | None = None
    rank_pattern: dict[re.Pattern[str], int] | None = None
    lora_alpha: float
    alpha_pattern: dict[re.Pattern[str], float] | None = None
    use_rslora: bool = False
    use_dora: bool = False
    target_modules: _Modules = None
    exclude_modules: _Modules = None
    modules_to_save: list[str] | None = None
    layers_to_transform: list[int] | int | None = None
    base_model_name_or_path: str | None = None
    revision: str | None = None

    def targets(self, module: str) -> bool | None:
        """Tells whether PEFT would adapt this module. None if the config does not say."""
        if not self.target_modules or self.target_modules == re.compile("all-linear"):
            return None
        saved_whole = any(f".{name}." in f".{module}." for name in self.modules_to_save or [])
        if saved_whole or _among(module, self.exclude_modules):
            return False
        layers, named = self.layers_to_transform, self.target_modules
        if layers not in (None, []) and isinstance(named, list) and module not in named:
            own = next((int(part) for part in module.split(".") if part.isdecimal()), None)
            if own not in (layers if isinstance(layers, list) else [layers]):
                return False
        return _among(module, named)


def _tails(module: str) -> list[str]:
    return [module.split(".", n)[-1] for n in range(module.count(".") + 1)]


def _among(module: str, named: _Modules) -> bool:
    if isinstance(named, re.Pattern):
        return bool(named.fullmatch(module))
    return not set(named or []).isdisjoint(_tails(module))


def _for_module(module: str, patterns: dict[re.Pattern[str], Any] | None, otherwise: Any) -> Any:
    found = (v for key, v in (patterns or {}).items() if any(map(key.fullmatch, _tails(module))))
    return next(found, otherwise)


class Adapter:
    def __init__(self, files: ModelFiles) -> None:
        self.files, self.name, self.stated = files, files.name, files.json(ADAPTER_CONFIG)
        self._beside: set[str] = set()  # the tensors whose factors are not merged
        faults = [
            key for key, value in self.stated.items() if value and _NOT_APPLIED.fullmatch(key)
        ]
        try:
            self._config = _Config.model_validate(self.stated)
        except ValidationError as error:
            faults.insert(0, str(error.errors()[0]["loc"][0]))
        if faults:
            raise UnmaskError(
                f"The LoRA adapter {self.name} has {faults[0]:.40} = "
                f"{self.stated.get(faults[0])!r:.40}, which cannot be applied; "
                "merge it with PEFT first."
            )

    @property
    def base(self) -> str:
        name, revision = self._config.base_model_name_or_path, self._config.revision
        if not name:
            raise UnmaskError(
                f"The adapter {self.name} names no base; give that as the model, with adapter=…."
            )
        return f"{name}@{revision}" if revision else name

    @cached_property
    def paths(self) -> list[Path]:
        files = self.files
        own = files.find("adapter_model.safetensors") or files.find("adapter_model.bin")
        norms = files.find("normalization_state.pt")  # BYOD's
        return [own or files.path("adapter_model.safetensors"), *([norms] if norms else [])]

    @cached_property
    def _unused(self) -> dict[str, dict[str, Tensor]]:
        """By the name of the base's tensor: a whole new one, or factors."""
        found: dict[str, dict[str, Tensor]] = {}
        for stored, tensor in (item for path in self.paths for item in _read(path).items()):
            name = stored.removeprefix("base_model.model.").replace(".base_layer.", ".")
            stem, mark, rest = name.rpartition(".lora_")
            role = _FACTORS.get(f"lora_{rest}") if mark else None
            found.setdefault(f"{stem}.weight" if role else name, {})[role or "whole"] = tensor
        if not found:
            raise UnmaskError(f"The adapter {self.name} holds no tensor.")
        return found

    @property
    def parameters(self) -> int:
        return sum(one.numel() for parts in self._unused.values() for one in parts.values())

    def changes(self, name: str) -> bool:
        return name in self._unused

    def claim(self, name: str) -> Callable[[Tensor], Tensor]:
        """Returns a function from the base's tensor to the adapted one."""
        parts = self._unused.pop(name, None)
        module = name.removesuffix(".weight")
        lacks_factors = not (parts or {}).keys() - {"whole"} and name not in self._beside
        if module != name and lacks_factors and self._config.targets(module):
            raise self._contradiction(f"it targets {module}, for which no factors are stored")
        return partial(self._merge, name, parts) if parts else lambda tensor: tensor

    def merged(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        changed = {name: self.claim(name)(tensor) for name, tensor in tensors.items()}
        self.refuse_unused()
        return {name: tensor.to(tensors[name].dtype) for name, tensor in changed.items()}

    def factors(self, name: str, shape: torch.Size) -> tuple[Tensor, Tensor] | None:
        """Returns A and the scaled B of a plain LoRA, which is then left out of any merge."""
        parts = self._unused.get(name, {})
        if parts.keys() <= {"whole"}:
            return None
        if "lengths" in parts or "table_a" in parts:
            raise UnmaskError(
                f"The adapter {self.name} changes {name} in a way that cannot be switched off."
            )
        factors = self._scaled(name, parts, shape)
        del parts["a"], parts["b"]
        self._beside.add(name)
        return factors

    def refuse_unused(self) -> None:
        if self._unused:
            raise UnmaskError(
                f"The adapter {self.name} changes {next(iter(self._unused)):.100}, which the model "
                "lacks; was it made for another?"
            )

    def _merge(self, name: str, parts: dict[str, Tensor], base: Tensor) -> Tensor:
        weight = parts.get("whole", base)
        self._require(weight.shape == base.shape, name)
        if parts.keys() == {"whole"}:
            return weight
        a, b = self._scaled(name, parts, base.shape)
        weight = torch.addmm(weight.float(), b, a)
        if "lengths" in parts:  # DoRA
            self._require("a" in parts and parts["lengths"].shape == base.shape[:1], name)
            weight *= (parts["lengths"] / weight.norm(dim=1))[:, None]
        return weight

    def _scaled(
        self, name: str, parts: dict[str, Tensor], shape: torch.Size
    ) -> tuple[Tensor, Tensor]:
        missing = torch.empty(0)
        a, b = (
            parts.get("a", parts.get("table_b", missing)),
            parts.get("b", parts.get("table_a", missing)),
        )
        self._require(a.ndim == b.ndim == 2, name)
        a, b = (a, b) if "a" in parts else (a.T, b.T)
        self._require((len(b), a.shape[1]) == shape and b.shape[1] == len(a) > 0, name)
        config, module = self._config, name.removesuffix(".weight")
        if (rank := _for_module(module, config.rank_pattern, config.r)) not in (None, len(a)):
            raise self._contradiction(f"the rank of {module} is {len(a)}, not {rank}")
        if config.use_dora != ("lengths" in parts):
            stored = "lacks" if config.use_dora else "has"
            raise self._contradiction(
                f"use_dora is {config.use_dora}, but {module} {stored} magnitudes"
            )
        if config.targets(module) is False:
            raise self._contradiction(f"factors are stored for {module}, which it does not target")
        alpha = _for_module(module, config.alpha_pattern, config.lora_alpha)
        return a.float(), b.float() * (alpha / len(a) ** (0.5 if config.use_rslora else 1))

    def _contradiction(self, what: str) -> UnmaskError:
        return UnmaskError(f"The adapter {self.name} contradicts its {ADAPTER_CONFIG}: {what}.")

    def _require(self, fits: bool, name: str) -> None:
        if not fits:
            raise UnmaskError(f"The adapter {self.name} does not fit the model's {name}.")


def _read(path: Path) -> dict[str, Tensor]:
    try:
        tensors: Any = (
            load_file(path)
            if path.suffix == ".safetensors"
            else torch.load(path, "cpu", weights_only=True)
        )
        return {str(name): tensor.detach() for name, tensor in tensors.items()}
    except Exception as error:  # torch and safetensors have many of their own
        raise UnmaskError(
            f"{path} is damaged, or holds more than tensors: {first_line(error):.100}."
        ) from error
