"""No code is fetched from the Hub, whatever a config or a library asks for."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import transformers
import twins
from support import ROOT, edit_json, encoder_twin, unavailable
from transformers.integrations import hub_kernels
from transformers.models.auto.configuration_auto import model_type_to_module_name
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

import unmask
from unmask.models.families.catalogue import BYOD_BASES, FAMILIES
from unmask.models.families.detection import FETCH_KERNELS
from unmask.models.loading import quantization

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


def test_the_models_that_fetch_a_kernel_themselves_are_refused(tmp_path):
    folder = Path(transformers.__file__).parent / "models"
    fetching = {
        name
        for name in [*MODEL_FOR_MASKED_LM_MAPPING_NAMES, *BYOD_BASES]
        + [family.transformers_type for family in FAMILIES.values() if family.transformers_type]
        for file in (folder / model_type_to_module_name(name)).glob("modeling_*.py")
        if re.search(r"\b(get|lazy_load)_kernel\(", file.read_text())
    }
    assert fetching == FETCH_KERNELS
    transformers.YosoConfig().save_pretrained(tmp_path)
    with pytest.raises(unmask.UnmaskError, match=r"declares yoso.*runs no remote code"):
        unmask.load(tmp_path)


DIFFCODER = "StableDiffcoderForCausalLM"


@pytest.mark.parametrize(
    ("kind", "declared", "named"),
    [
        ("llama", {"architectures": [DIFFCODER]}, DIFFCODER),
        ("llama", {"auto_map": {"AutoModelForCausalLM": f"own.{DIFFCODER}"}}, DIFFCODER),
        ("qwen2", {"auto_map": {"AutoModel": "own.Qwen2Model"}}, "Qwen2Model"),
        ("qwen3", {"is_causal": False}, "is_causal=false"),
        ("bert", {"auto_map": {"AutoModel": "a/b--own.JinaBertModel"}}, "JinaBertModel"),
        ("llada", {"architectures": ["LLaDAMoEModel"]}, "LLaDAMoEModel"),
    ],
)
def test_a_checkpoint_with_code_that_we_do_not_know_is_refused(llada_copy, kind, declared, named):
    edit_json(llada_copy / "config.json", model_type=kind, architectures=None, auto_map=None)
    edit_json(llada_copy / "config.json", **declared)
    with pytest.raises(unmask.UnmaskError, match=f"declares {named}, which needs code"):
        unmask.load(llada_copy, scorer=None)


# As on macOS 26. A processor with AVX-512 BF16 asks for a second kernel, during the import.
_BITSANDBYTES = """
import platform, kernels, torch
from transformers.integrations import hub_kernels
from unmask.models.loading import quantization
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
    [("import bitsandbytes", True), ("quantization.import_bitsandbytes()", False)],
)
def test_bitsandbytes_asks_for_no_kernel_when_we_import_it(importing, asks):
    if not quantization.is_installed():
        unavailable("the extra `quantize` is not installed")
    command = [sys.executable, "-c", _BITSANDBYTES.format(importing=importing)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert ("kernels-community" in done.stdout + done.stderr) == asks
