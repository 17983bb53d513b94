"""A checkpoint in LLaDA's layout with random weights, and the official way to sample from it."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from measuring import REFERENCE
from safetensors.torch import load_file, save_file

from unmask.models.families import FAMILIES
from unmask.models.shape import Shape

FULL_SIZE = {"width": 4096, "layers": 32, "vocabulary": 126_464}
_SHARD_TENSORS = 34, 20, 127, 60, 29, 21  # in the real checkpoint's six files
_TINY = REFERENCE / "tiny-llada"


def _shape(folder: Path) -> Shape:
    config = json.loads((folder / "config.json").read_text())
    return Shape.from_config(config, FAMILIES["llada"], str(folder))


def _sizes(shape: Shape) -> dict[tuple[str, int], tuple[int, ...]]:
    """By role and layer."""
    table, width = (shape.vocab_size, shape.hidden_size), (shape.hidden_size,)
    layer = {"attention_norm": width, "mlp_norm": width, **shape.matrices}
    sizes = {(role, i): layer[role] for role in layer for i in range(shape.num_hidden_layers)}
    return {("embedding", 0): table, **sizes, ("final_norm", 0): width, ("head", 0): table}


def _name(family: str, role: str, layer: int) -> str:
    return f"{FAMILIES[family].tensors[role].format(layer)}.weight"


def write(folder: Path, width: int, layers: int, vocabulary: int) -> int:
    """In BF16, with each layer scattered over the shards. Returns the weights' bytes."""
    config = json.loads((_TINY / "config.json").read_text())
    config |= {"d_model": width, "mlp_hidden_size": 3 * width, "n_layers": layers}
    config |= dict.fromkeys(("n_heads", "n_kv_heads"), width // 128)
    config |= dict.fromkeys(("vocab_size", "embedding_size"), vocabulary)
    (folder / "config.json").write_text(json.dumps(config))
    tokenizer = json.loads((_TINY / "tokenizer.json").read_text())
    known = tokenizer["model"]["vocab"]
    known |= {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    known |= {f"Ġw{i}": i for i in range(len(known), vocabulary)}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    shutil.copy(_TINY / "tokenizer_config.json", folder)

    generator = torch.Generator().manual_seed(0)
    pool = (torch.randn(2**22 + 1, generator=generator) / width**0.5).bfloat16()

    def tensor(size: tuple[int, ...]) -> torch.Tensor:
        if len(size) == 1:
            return torch.ones(size, dtype=torch.bfloat16)
        count, shift = size[0] * size[1], int(torch.randint(2**22, (), generator=generator))
        return pool.roll(shift).repeat(count // len(pool) + 1)[:count].view(size)

    sizes = [*_sizes(_shape(folder)).items()]
    weight_map: dict[str, str] = {}
    total = done = 0
    for number in range(1, 7):
        end = len(sizes) * sum(_SHARD_TENSORS[:number]) // sum(_SHARD_TENSORS)
        shard = {_name("llada", *key): tensor(size) for key, size in sizes[done:end]}
        filename = f"model-{number:05}-of-00006.safetensors"
        save_file(shard, folder / filename)
        weight_map |= dict.fromkeys(shard, filename)
        total, done = total + sum(one.nbytes for one in shard.values()), end
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    return total


def as_llama(folder: Path, device: str, dtype: torch.dtype) -> Any:
    shape = _shape(folder)
    sizes = shape.model_dump(exclude={"rope"}, exclude_none=True)
    rope = {"rope_type": "default", "rope_theta": shape.rope.rope_theta}
    config = transformers.LlamaConfig(**sizes, rope_parameters=rope)
    stored = {k: v for path in folder.glob("*.safetensors") for k, v in load_file(path).items()}
    renamed = {_name("llama", *key): stored[_name("llada", *key)] for key in _sizes(shape)}
    model: Any = transformers.LlamaForCausalLM.from_pretrained(
        None, config=config, state_dict=renamed, dtype=dtype
    )
    return model.to(device).eval()


def official_steps(
    model: Any, prompt: list[int], length: int, block: int, mask_id: int, banned: tuple[int, ...]
) -> Iterator[list[int]]:
    """One token a step, from logits and a softmax over the whole sequence under a full mask."""
    ids = torch.tensor([[*prompt, *[mask_id] * length]], device=model.device)
    full = torch.zeros(1, 1, ids.shape[1], ids.shape[1], dtype=model.dtype, device=model.device)
    for step in range(length):
        with torch.no_grad():
            probs = model(ids, attention_mask=full, use_cache=False).logits[0].softmax(-1)
        probs[:, [mask_id, *banned]] = 0
        confidence, tokens = probs.max(-1)
        confidence[ids[0] != mask_id] = -1
        position = confidence[: len(prompt) + (step // block + 1) * block].argmax()
        ids[0, position] = tokens[position]
        yield ids[0, len(prompt) :].tolist()
