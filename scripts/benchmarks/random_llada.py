"""A checkpoint in LLaDA's layout with random weights, and the official way to sample from it."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from measuring import REFERENCE
from safetensors.torch import load_file, save_file

from decoding.types import Vocabulary
from scorers.counts import Column, Counts, summed
from scorers.tables import Tables
from unmask.models.families.catalogue import FAMILIES
from unmask.models.families.dimensions import Dimensions

FULL_SIZE = {"width": 4096, "layers": 32, "vocabulary": 126_464}
_SHARD_TENSORS = 34, 20, 127, 60, 29, 21  # in the real checkpoint's six files
_TINY = REFERENCE / "tiny-llada"


def _dimensions(folder: Path) -> Dimensions:
    config = json.loads((folder / "config.json").read_text())
    return Dimensions.from_config(config, FAMILIES["llada"], str(folder))


def _sizes(dimensions: Dimensions) -> dict[tuple[str, int], tuple[int, ...]]:
    """By role and layer."""
    table, width = (dimensions.vocab_size, dimensions.hidden_size), (dimensions.hidden_size,)
    layer = {"attention_norm": width, "mlp_norm": width, **dimensions.matrices}
    sizes = {(role, i): layer[role] for role in layer for i in range(dimensions.num_hidden_layers)}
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

    sizes = [*_sizes(_dimensions(folder)).items()]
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


def tables(vocabulary: int, count: int) -> Tables:
    """Makes tables of about `count` pairs and as many triples, all equally likely."""
    keys = np.unique(np.random.default_rng(0).integers(vocabulary**3, size=count))
    triples = Column(keys, np.full(len(keys), 2.0))
    pairs = summed(triples, vocabulary)
    return Tables(Counts(vocabulary, "", np.ones(vocabulary), pairs, pairs, triples))


def as_llama(folder: Path, device: str, dtype: torch.dtype) -> Any:
    dimensions = _dimensions(folder)
    sizes = dimensions.model_dump(exclude={"rope"}, exclude_none=True)
    rope = {"rope_type": "default", "rope_theta": dimensions.rope.rope_theta}
    config = transformers.LlamaConfig(**sizes, rope_parameters=rope)
    stored = {k: v for path in folder.glob("*.safetensors") for k, v in load_file(path).items()}
    renamed = {_name("llama", *key): stored[_name("llada", *key)] for key in _sizes(dimensions)}
    model: Any = transformers.LlamaForCausalLM.from_pretrained(
        None, config=config, state_dict=renamed, dtype=dtype
    )
    return model.to(device).eval()


class _Overwritten(transformers.DynamicCache):
    """Fast-dLLM's dual cache: a block's keys and values replace those at its positions."""

    block: slice | None = None

    def update(self, *arguments: Any, **options: Any) -> Any:
        keys, values, layer = arguments[:3]
        if self.block is None:
            return super().update(*arguments, **options)
        kept: Any = self.layers[layer]
        kept.keys[:, :, self.block], kept.values[:, :, self.block] = keys, values
        return kept.keys, kept.values


@torch.inference_mode()
def official_steps(
    model: Any,
    prompts: list[list[int]],
    length: int,
    size: int,
    vocabulary: Vocabulary,
    dual: bool,
    a_step: int = 1,
) -> Iterator[list[int]]:
    """Commits `a_step` tokens a step, with no attention mask. If `dual`, it caches the rest."""
    mask_id, model.config.is_causal = vocabulary.mask_id, False
    ids = torch.tensor([[*prompt, *[mask_id] * length] for prompt in prompts], device=model.device)
    positions, start = torch.arange(ids.shape[1], device=model.device), len(prompts[0])
    for step in (i for i in range(length) if i % size % a_step == 0):
        block = slice(start + step - step % size, start + step - step % size + size)
        if not dual:
            logits = model(ids, use_cache=False).logits[:, block]
        elif step % size == 0:
            cache = _Overwritten()
            logits = model(ids, cache=cache, logits_to_keep=positions[block]).logits
            cache.block = block
        else:
            logits = model(ids[:, block], position_ids=positions[None, block], cache=cache).logits
        probs = logits.float().softmax(-1)
        probs[:, :, [mask_id, *vocabulary.banned_ids]] = 0
        confidence, tokens = probs.max(-1)
        confidence = confidence.masked_fill(ids[:, block] != mask_id, -1)
        best = confidence.topk(min(a_step, size - step % size)).indices
        ids[:, block].scatter_(1, best, tokens.gather(1, best))
        yield ids[0, start:].tolist()
