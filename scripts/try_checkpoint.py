"""Tries a real checkpoint's config, tokenizer and chat template without its weights.

python scripts/try_checkpoint.py FOLDER [--keep OUT]

It builds a narrow model with random weights from the small files in FOLDER, and runs chat,
guidance and JSON on it. The answers are noise; the point is that nothing fails. A folder with no
tokenizer gets a tiny one.
"""

import argparse
import json
import re
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

import unmask
from unmask.models.backends.pretrained import ModuleDimensions
from unmask.models.backends.transformers_layers import empty_model
from unmask.models.families.catalogue import FAMILIES, Family
from unmask.models.families.dimensions import Dimensions
from unmask.models.loading.folder import FolderLoader

_STAND_IN = Path(__file__).resolve().parents[1] / "tests/reference/tiny-llada"
_LAYERS = 2
_NARROW = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": _LAYERS, "head_dim": 8}
_NARROW |= {"num_attention_heads": 2, "num_key_value_heads": 1, "moe_intermediate_size": 8}
_SCHEMA = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo", "Lima"]}, "capital": {"type": "boolean"}},
    "required": ["city", "capital"],
}


def build_narrow(folder: Path, out: Path) -> Path:
    """Writes a model with FOLDER's vocabulary, template and tensor names, at a width of 16."""
    config = json.loads((folder / "config.json").read_text())
    config["model_type"] = config["model_type"].removesuffix("_veomni")  # a training framework's
    family = FAMILIES.get(config["model_type"])
    if not family or family.backend == "gemma":
        raise unmask.UnmaskError(f"A model of type {config['model_type']} cannot be narrowed.")
    theirs = {ours: its for its, ours in family.config_names.items()}
    config |= {theirs.get(key, key): value for key, value in _NARROW.items()}
    out.mkdir(parents=True, exist_ok=True)
    for path in folder.iterdir():
        if path.suffix in (".json", ".txt", ".jinja", ".model") and "index" not in path.name:
            shutil.copyfile(path, out / path.name)
    if not any(
        (out / name).exists() for name in ("tokenizer.json", "vocab.json", "tokenizer.model")
    ):
        print(f"{folder.name} has no tokenizer, so a tiny one stands in.")
        for name in ("tokenizer.json", "tokenizer_config.json"):
            shutil.copyfile(_STAND_IN / name, out / name)
    (out / "config.json").write_text(json.dumps(config, indent=2))

    sizes = (
        _module_sizes(out) if family.transformers_type else _native_sizes(folder, config, family)
    )
    generator = torch.Generator().manual_seed(0)
    tensors = {
        name: torch.randn(size, generator=generator) / 4 + ("norm" in name or "ln_" in name)
        for name, size in sizes.items()
    }
    save_file(tensors, out / "model.safetensors")
    return out


def _native_sizes(folder: Path, config: dict[str, Any], family: Family) -> dict[str, Any]:
    """The names come from the real index, so a name that unmask does not know is found out."""
    dimensions = Dimensions.from_config(config, family, str(folder))
    table = dimensions.vocab_size, dimensions.hidden_size
    by_role: dict[str, tuple[int, ...]] = {**dimensions.matrices, "embedding": table, "head": table}
    by_role |= dict.fromkeys(("q_norm", "k_norm"), (dimensions.head_size,))
    known = {stem: by_role.get(role, table[1:]) for role, stem in family.tensors.items()}
    index = folder / "model.safetensors.index.json"
    names = [f"{stem.format(i)}.weight" for stem in known for i in range(_LAYERS)]
    sizes = {}
    for name in json.loads(index.read_text())["weight_map"] if index.exists() else names:
        stem, _, kind = name.rpartition(".")
        if all(int(layer) < _LAYERS for layer in re.findall(r"\.(\d+)\.", stem)):
            size = known.get(re.sub(r"\.\d+\.", ".{}.", stem), (1,))
            sizes[name] = size if kind == "weight" else size[:1]
    return sizes


def _module_sizes(out: Path) -> dict[str, Any]:
    """For a family that runs on transformers' layers, under transformers' names."""
    dimensions = FolderLoader(str(out)).dimensions
    assert isinstance(dimensions, ModuleDimensions)
    empty = empty_model(dimensions.config)
    return {name: one.shape for name, one in empty.state_dict().items()}


def try_out(model: Path) -> None:
    pipe = unmask.load(model, device="cpu")
    question, tokenizer = "What does <think> mean?", pipe._engine.checkpoint.tokenizer
    prompt = pipe._engine.prepare(question, {}).encoded.before
    print(f"prompt    {tokenizer.decode(prompt)!r}")
    print(f"chat      {pipe.generate(question, length=16, choice='independent').text!r}")
    guided = pipe.generate(question, length=16, steps=8, choice="viterbi")
    print(f"guidance  {guided.text!r}, with the tables {guided.settings['tables']}")
    answer = pipe.generate("Name a city.", length=48, json_schema=_SCHEMA).text
    print(f"JSON      {json.loads(answer)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--keep", type=Path, metavar="OUT", help="keep the narrow model there")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        try:
            try_out(build_narrow(args.folder, args.keep or Path(scratch, args.folder.name)))
        except (unmask.UnmaskError, OSError) as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
