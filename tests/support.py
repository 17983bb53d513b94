import json
import os
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parent.parent
REFERENCE = ROOT / "tests/reference"
LLADA, PANGU, TABLES = REFERENCE / "tiny-llada", REFERENCE / "tiny-pangu", REFERENCE / "tables"
MASK, EOS, EOT = 495, 492, 498  # of tiny-llada
PROMPTS = [
    "Name a city.",
    "Tell me about the cat.",
    "Count from 2 to 7.",
    "Name three colours.",
    "Say owl three times.",
]


def unavailable(reason):
    """Skips on a machine with no browser or network, but never in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines()]


def cases(*names):
    found = [case for name in names for case in read_lines(REFERENCE / f"cases/{name}.jsonl")]
    return [pytest.param(case, id=case["name"]) for case in found]


def scripted(probabilities, size=16, prompt_length=1):
    """A denoiser from `probabilities(answer ids)` -> one {id: p} a position; the rest is spread."""

    def logits_fn(ids):
        logits = torch.zeros(*ids.shape, size)
        for row, sequence in zip(logits, ids.tolist(), strict=True):
            for i, stated in enumerate(probabilities(sequence[prompt_length:]), prompt_length):
                row[i] = (1 - sum(stated.values())) / (size - len(stated))
                row[i, list(stated)] = torch.tensor(list(stated.values()))
                row[i] = row[i].log()
        return logits

    return logits_fn
