"""ZeroGPU's own CUDA emulation, on a torch that may have no CUDA. Import it before `unmask`.

Run as a script, it decodes under every reader and choice, and prints what it found as JSON.
"""

import json
import sys
from pathlib import Path

import torch

torch.version.cuda = "12.8"
torch._C._cuda_init = lambda: None
torch.cuda._is_in_bad_fork = bool  # picklable, and false

import spaces.zero.torch  # noqa: E402
from spaces.zero.torch import patching  # noqa: E402


def read_the_packs_back(callback=None):
    """What a worker does to get the weights onto its GPU, with the host as the GPU."""
    for pack in patching.tensor_packs:
        content, offset = bytearray(Path(pack.path()).read_bytes()), 0
        for like, size, padded in [
            *(one for batch in pack.batches for one in batch),
            *pack.big_tensors,
        ]:
            stored = torch.frombuffer(content[offset : offset + size], dtype=like.dtype)
            for fake in pack.fakes[like]:
                fake.data = stored.as_strided(like.shape, like.stride())
            offset += padded


def as_on_a_gpu(mode, function, types, args=(), kwargs=None):
    """The emulation shares memory between host and device, which would hide a write into either."""
    on_device = [one in patching.cuda_aliases for one in args[:1] if torch.is_tensor(one)]
    if function in (torch.Tensor.numpy, torch.Tensor.__array__) and any(on_device):
        raise TypeError("can't convert cuda:0 device type tensor to numpy")
    if function is torch.histc and any(on_device):  # CUDA's takes integers, and the CPU's does not
        args = emulated(mode, torch.Tensor.float, types, args[:1]), *args[1:]
    result = emulated(mode, function, types, args, kwargs)
    moves = function in (torch.Tensor.to, torch.as_tensor)
    if moves and (result in patching.cuda_aliases) != any(on_device):
        return emulated(mode, torch.Tensor.clone, types, (result,))
    return result


emulated = patching.ZeroGPUFunctionMode.__torch_function__
patching.ZeroGPUFunctionMode.__torch_function__ = as_on_a_gpu
spaces.zero.torch.init = lambda uuid: None
spaces.zero.torch.move = read_the_packs_back

if __name__ == "__main__":
    import unmask
    from unmask.models.backends.native.transformer import Transformer

    def outcome(pipe, settings):
        try:
            return pipe.generate_batch(["Name a city.", "Hi"], **settings)[0].token_ids
        except unmask.UnmaskError as error:  # which names the row and its cause
            return str(error)

    uploaded = (host := torch.zeros(1)).to("cuda")
    host += 1
    uploaded.cpu().numpy()[0] = 2
    assert uploaded.item() == 0, "a transfer must copy"

    found = []
    for model, scorer, modes in json.load(sys.stdin):
        pipe = unmask.load(model, scorer, "auto", "float32")
        assert "cuda" in repr(pipe)
        found.append([outcome(pipe, settings) for settings in modes])
        if len(found) == 1:  # a tensor that was left on the host
            project = Transformer._project
            Transformer._project = lambda *a, of=project: of(*a[:3], a[3].cpu())
            planted = outcome(pipe, modes[0])
            Transformer._project = project
    print(json.dumps([found, planted]))
