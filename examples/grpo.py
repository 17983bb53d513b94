"""A short GRPO loop for a LLaDA checkpoint: unmask samples, and torch trains.

python examples/grpo.py tests/reference/tiny-llada
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor

import unmask

SETTINGS = {"preset": "llada", "length": 16, "block_length": 16, "steps": 8, "temperature": 1}


def train(
    folder: Path, prompts: list[str], reward: Callable[[str], float], rounds: int = 12
) -> list[float]:
    """Returns each round's mean reward."""
    pipe, model = unmask.load(folder, scorer=None), Llada(folder)
    optimizer, means = torch.optim.Adam(model.weights.values(), lr=1e-3), []
    for number in range(rounds):
        groups = pipe.sample_batch(prompts, 16, seed=16 * number, **SETTINGS)
        rewards = torch.tensor([[float(reward(one.text)) for one in group] for group in groups])
        advantages = (rewards - rewards.mean(1, keepdim=True)) / (
            rewards.std(1, True)[:, None] + 1e-4
        )
        for group, own in zip(groups, advantages, strict=True):
            for result, advantage in zip(group, own, strict=True):
                (-advantage * log_probability(model, result, pipe.tokenizer.mask_id)).backward()
        optimizer.step()
        optimizer.zero_grad()
        pipe.update_weights(model.weights.items())
        means.append(rewards.mean().item())
    return means


def log_probability(model: "Llada", result: unmask.Result, mask_id: int) -> Tensor:
    """Replays the rollout: each token is scored on the canvas from which it was drawn."""
    ids = torch.tensor(result.canvas_ids)
    steps = torch.tensor([step or 10**9 for step in result.canvas_steps])  # None: still a mask
    taken = steps[steps < 10**9].unique()[:, None]
    canvases = torch.where(steps < taken, ids, mask_id)  # [steps, length]
    prompts = torch.tensor(result.prompt_ids).expand(len(canvases), -1)
    logits = model(torch.cat([prompts, canvases], 1))[:, -len(ids) :]
    return logits.log_softmax(-1)[:, range(len(ids)), ids][steps == taken].sum()


class Llada:
    """LLaDA with gradients, over the checkpoint's own tensors. Use your trainer's model instead."""

    def __init__(self, folder: Path) -> None:
        self.config = json.loads((folder / "config.json").read_text())
        files = map(load_file, folder.glob("*.safetensors"))
        self.weights = {k: v.float().requires_grad_() for file in files for k, v in file.items()}

    def __call__(self, ids: Tensor) -> Tensor:
        x = self.weight("wte")[ids]  # [batch, n, width]
        for block in (f"blocks.{number}." for number in range(self.config["n_layers"])):
            h = self.norm(x, block + "attn_norm")
            q, k, v = (
                F.linear(h, self.weight(f"{block}{name}_proj"))
                .unflatten(-1, (self.config["n_heads"], -1))
                .transpose(1, 2)
                for name in "qkv"
            )
            h = F.scaled_dot_product_attention(self.rotated(q), self.rotated(k), v)
            x = x + F.linear(h.transpose(1, 2).flatten(2), self.weight(block + "attn_out"))
            h = self.norm(x, block + "ff_norm")
            gate, up = (F.linear(h, self.weight(block + name)) for name in ("ff_proj", "up_proj"))
            x = x + F.linear(F.silu(gate) * up, self.weight(block + "ff_out"))
        return F.linear(self.norm(x, "ln_f"), self.weight("ff_out"))

    def weight(self, name: str) -> Tensor:
        return self.weights[f"model.transformer.{name}.weight"]

    def norm(self, x: Tensor, name: str) -> Tensor:
        return F.rms_norm(x, x.shape[-1:], self.weight(name), self.config["rms_norm_eps"])

    def rotated(self, x: Tensor) -> Tensor:
        n, size = x.shape[-2:]
        rates = self.config["rope_theta"] ** -(torch.arange(0, size, 2) / size)
        angles = torch.outer(torch.arange(n), rates).repeat(1, 2)
        first, second = x.chunk(2, -1)
        return x * angles.cos() + torch.cat([-second, first], -1) * angles.sin()


if __name__ == "__main__":
    means = train(Path(sys.argv[1]), ["Name a city."], lambda text: "New York" in text)
    print("Mean reward by round:", *(f"{mean:.2f}" for mean in means))
