"""An updated model against one that was loaded from the new weights."""

import shutil
from dataclasses import replace

import pytest
import torch
import twins
from safetensors.torch import load_file, save_file
from support import LLADA, PROMPTS, encoder_twin, twin

import unmask
from unmask.models.backends.weight_updates import update_weights

WRITERS = {
    "llada": lambda folder: shutil.copytree(LLADA, folder),
    "biases": lambda folder: twin(folder, "Dream"),
    "tied, with norms of heads": lambda folder: twin(folder, "qwen3"),
    "fused, with experts": twins.llada2,
    "renamed": twins.nemotron,
    "encoder": encoder_twin,
}
Q = "model.transformer.blocks.0.q_proj.weight"


def update(pipe, named_tensors, **placement):
    model = pipe._engine.model
    update_weights(model.denoiser, replace(model.placement, **placement), named_tensors)


def answer(pipe):
    result = pipe.generate(PROMPTS[1] * 4, length=8, seed=0)
    return result.token_ids, [round(one, 4) for one in result.logprobs]


@pytest.mark.parametrize("kind", WRITERS)
def test_every_tensor_of_a_checkpoint_can_be_updated(tmp_path, kind):
    WRITERS[kind](folder := tmp_path / "model")
    pipe, generator, new = unmask.load(folder, None, "cpu"), torch.Generator().manual_seed(0), {}
    before = answer(pipe)
    for path in shutil.copytree(folder, tmp_path / "new").glob("*.safetensors"):
        noisy = {
            name: (one + torch.randn(one.shape, generator=generator) / 10).to(one.dtype)
            for name, one in load_file(path).items()
        }
        save_file(noisy, path)
        new |= noisy
    for half in (0, 1):
        update(pipe, iter([*new.items()][half::2]))
    assert before != answer(pipe) == answer(unmask.load(tmp_path / "new", None, "cpu"))


@pytest.mark.parametrize(
    ("name", "tensor", "said"),
    [
        ("blocks.0.q_proj", torch.zeros(64, 64), "no tensor 'blocks.0.q_proj'"),
        (Q, torch.zeros(64), r"q_proj.weight must have the shape \[64, 64\], not \[64\]"),
        (Q, torch.zeros(64, 64, dtype=torch.int8), "must be a dense tensor"),
        (Q, torch.zeros(64, 64, device="meta"), "must be a dense tensor"),
        (Q, [[0.0] * 64] * 64, "must be a dense tensor"),
        (Q, torch.ones(64, 64), "two values"),
    ],
)
def test_one_wrong_tensor_changes_nothing(name, tensor, said):
    pipe = unmask.load(LLADA, None, "cpu")
    before = answer(pipe)
    with pytest.raises(unmask.UnmaskError, match=said):
        update(pipe, [(Q, torch.zeros(64, 64)), (name, tensor)])
    assert answer(pipe) == before


def test_tied_tensors_take_both_names_but_one_value(tmp_path):
    weights = twin(tmp_path, "qwen3").state_dict()
    pipe = unmask.load(tmp_path, None, "cpu")
    update(pipe, weights.items())
    with pytest.raises(unmask.UnmaskError, match=r"lm_head\.weight are one tensor"):
        update(pipe, (weights | {"lm_head.weight": torch.zeros(512, 64)}).items())


def test_quantized_weights_are_refused(plain):
    with pytest.raises(unmask.UnmaskError, match="cannot change quantized weights"):
        update(plain, [], quantize="4bit")
