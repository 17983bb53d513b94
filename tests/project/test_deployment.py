"""What a Space gets, held to the platform's rules and to pyproject.toml."""

import ast
import importlib.metadata
import json
import re
import shutil
import site
import sys
import tomllib

import deploy_space
import pytest
import yaml
from gradio_client import Client
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support import LLADA, PROMPTS, ROOT, server_process

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
NEEDS = {one.name: one.specifier for one in map(Requirement, PROJECT["dependencies"])}


def test_requirements_follow_the_project_and_the_image():
    lines = (ROOT / "requirements.txt").read_text().splitlines()
    listed = {r.name: r.specifier for r in map(Requirement, (x for x in lines if x[0] != "#"))}
    (torch,) = listed.pop("torch")
    assert torch.operator == "=="
    assert torch.version in {"2.8.0", "2.9.1", "2.10.0", "2.11.0"}
    assert torch.version in NEEDS["torch"]
    supplied = {"gradio", "spaces", "huggingface_hub", "torch"}
    assert listed == {name: NEEDS[name] for name in NEEDS.keys() - supplied}
    assert "2.12.5" in listed["pydantic"]


def test_the_front_matter():
    front = yaml.safe_load((ROOT / "README.md").read_text().split("---\n")[1])
    assert (front["sdk"], front["app_file"], front["license"]) == ("gradio", "app.py", "mit")
    assert (front["python_version"], front["startup_duration_timeout"]) == ("3.12", "1h")
    assert front["sdk_version"] in NEEDS["gradio"]
    assert len(front["short_description"]) <= 60
    colours = {"red", "yellow", "green", "blue", "indigo", "purple", "pink", "gray"}
    assert {front["colorFrom"], front["colorTo"]} <= colours
    assert importlib.metadata.version("unmask") == PROJECT["version"]


@pytest.fixture(scope="module")
def listed():
    return deploy_space.space_files()


def test_a_dry_run_says_what_would_change_and_changes_nothing(hub, listed, capsys):
    deploy_space.main(["me/space", "--dry-run"])
    said = capsys.readouterr()
    assert said.out.splitlines() == listed
    assert all(words in said.err for words in ("new public Space", "LLaDA-8B", "zero-a10g"))
    hub.repos["spaces/me/space"] = dict.fromkeys(["unmask/gone.py", "app.py", "notes.txt"], b"")
    deploy_space.main(["me/space", "--dry-run", "--model", "a/b", "--hardware", "l4x1"])
    assert capsys.readouterr().err.splitlines()[1:] == [
        "Model: a/b.",
        "Tables: pinned for LLaDA (1.5 GB), else starter.",
        "Hardware: l4x1, in place of cpu-basic, which is billed by the hour.",
        "Replaces 1 remote files: app.py.",
        "Deletes 1 remote files: unmask/gone.py.",
    ]
    assert not hub.posts


def test_the_uploaded_pages_have_no_dead_links(listed):
    for page in (ROOT / name for name in listed if name.endswith(".md")):
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / link).resolve().relative_to(ROOT).as_posix() in listed


def test_deploying_uploads_the_listed_files_and_asks_for_zerogpu(hub, listed):
    hub.repos["spaces/me/space"] = {"unmask/gone.py": b""}
    deploy_space.main(["me/space", "--model", "a/b", "--scorer", "starter", "--scorer", "c/d"])
    assert hub.variables == {
        "UNMASK_MODEL": {"value": "a/b"},
        "UNMASK_SCORER": {"value": "starter,c/d"},
    }
    assert hub.repos["spaces/me/space"] == {name: (ROOT / name).read_bytes() for name in listed}
    assert not any(name.startswith(("tests", "scripts", ".")) for name in listed)
    assert json.loads(hub.posts["/api/spaces/me/space/hardware"])["flavor"] == "zero-a10g"


@pytest.mark.slow
def test_the_uploaded_files_alone_serve_guided_answers(listed, tmp_path):
    for name in listed:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    # -S leaves out the hook through which the installed project would be found.
    bare = {"PYTHONPATH": ":".join(site.getsitepackages()), "UNMASK_SCORER": "auto"}
    with server_process("-S", "app.py", cwd=tmp_path, **bare) as url:
        client = Client(url, verbose=False, analytics_enabled=False)
        result = client.predict(PROMPTS[2], {"length": 24}, api_name="/answer")
    assert (result["settings"]["tables"], result["text"][:4]) == ("starter", "2, 3")
    assert any((tmp_path / "decoding/choosing/lattice/__pycache__").glob("kernels.best_sweep*"))


def test_what_the_product_imports_is_declared():
    extras = (
        one
        for name, own in PROJECT["optional-dependencies"].items()
        if name != "test"
        for one in own
    )
    declared = {canonicalize_name(n) for n in [*NEEDS, *(Requirement(x).name for x in extras)]}
    ours = "decoding", "scorers", "unmask"
    imported = {
        name.partition(".")[0]
        for package in ours
        for file in (ROOT / package).rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for name in [getattr(node, "module", None) or node.names[0].name]
    }
    renamed = {"PIL": "pillow", "llama_cpp": "llama-cpp-python", "markdown_it": "markdown-it-py"}
    foreign = imported - {*ours, *sys.stdlib_module_names}
    assert {canonicalize_name(renamed.get(name, name)) for name in foreign} <= declared


def test_the_main_job_needs_no_extra_and_a_feature_names_its_own(cli, monkeypatch, tmp_path):
    for module in ("matplotlib", "pyarrow", "pyarrow.parquet"):
        monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setenv("UNMASK_CACHE", str(tmp_path))
    trace, prompts = tmp_path / "run.json", ROOT / "tests/inputs/mixed.parquet"
    assert "Tables: starter" in cli("generate", "Hi", "-m", LLADA, "--trace", trace).err
    for extra, command in [
        ("plots", ["replay", trace, "--out", tmp_path / "run.gif"]),
        ("plots", ["eval", "--out", tmp_path, "-m", "/absent"]),
        ("parquet", ["generate", "--input", prompts, "--output", tmp_path / "out"]),
    ]:
        assert cli(*command, status=1).err.endswith(f"pip install -e '.[{extra}]'\n")
