"""No kernel is fetched from the Hub, whatever a config or a library asks for."""

import subprocess
import sys

import pytest
import torch
import transformers
import twins
from support import ROOT, edit_json, encoder_twin, unavailable
from transformers.integrations import hub_kernels

import unmask
from unmask.models.backends.pretrained import on_meta
from unmask.models.loading import quantizing

KERNEL = "kernels-community/flash-attn2"


@pytest.fixture
def asked(monkeypatch):
    repos = []

    def record(repo, **options):
        repos.append(repo)
        raise FileNotFoundError(repo)

    monkeypatch.setattr(hub_kernels, "get_kernel_hub", record)
    return repos


@pytest.mark.parametrize(
    ("save", "named"),
    [
        (encoder_twin, {"attn_implementation": KERNEL}),
        (encoder_twin, {"attn_implementation": "flash_attention_2"}),
        (twins.llada2, {"attn_implementation": KERNEL, "experts_implementation": "sonicmoe"}),
        (twins.gemma, {"attn_implementation": KERNEL, "experts_implementation": "sonicmoe"}),
    ],
)
def test_a_config_cannot_choose_a_kernel(asked, tmp_path, save, named):
    def answer():
        pipe = unmask.load(tmp_path, scorer=None, device="cpu")
        return pipe.generate("Hi", length=4, seed=0).token_ids

    save(tmp_path)
    expected = answer()
    edit_json(tmp_path / "config.json", **named)
    assert answer() == expected
    assert not asked


def test_a_model_that_fetches_a_kernel_itself_is_refused(asked):
    def build(config):
        return hub_kernels.get_kernel(KERNEL, version=1) or torch.nn.Identity()

    with pytest.raises(unmask.UnmaskError, match=f"{KERNEL}.*runs no remote code"):
        on_meta(build, transformers.BertConfig())
    assert not asked
    with pytest.raises(FileNotFoundError):  # the user's own code still may
        build(None)


# As on macOS 26. A processor with AVX-512 BF16 asks for a second kernel, during the import.
_BITSANDBYTES = """
import platform, kernels, torch
from transformers.integrations import hub_kernels
from unmask.models.loading import quantizing
kernels.get_kernel = lambda repo, **options: print(repo)
platform.mac_ver = lambda: ("26.0", "", "")
torch.backends.mps.is_available = lambda: True
{importing}
from bitsandbytes.backends.mps import ops
ops._get_kernel()
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("importing", "asks"),
    [("import bitsandbytes", True), ("quantizing.import_bitsandbytes()", False)],
)
def test_bitsandbytes_asks_for_no_kernel_when_we_import_it(importing, asks):
    if not quantizing.is_installed():
        unavailable("the extra `quantize` is not installed")
    command = [sys.executable, "-c", _BITSANDBYTES.format(importing=importing)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert ("kernels-community" in done.stdout + done.stderr) == asks
