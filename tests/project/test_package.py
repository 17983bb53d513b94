"""The wheel, and the docs that are made from the code or name its parts."""

import base64
import graphlib
import json
import os
import re
import shutil
import site
import subprocess
import sys
import zipfile

import grimp
import httpx
import pytest
import write_settings_doc
from gradio_client import Client
from support import PROMPTS, ROOT, server_process

from unmask.web.limits import LIMITS

PACKAGES = "decoding", "scorers", "unmask"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These need a server, a chat model or a module in memory, and the tests of those topics run them.
RUN_ELSEWHERE = "api.md", "tools.md", "extending.md"
WITH_EXAMPLES = [p for p in PAGES if "```python" in p.read_text() and p.name not in RUN_ELSEWHERE]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The wheel's files, in a folder of their own."""
    source, target = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("installed")
    for name in PACKAGES:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    expected = {p.relative_to(source) for p in source.glob("*/**/*") if p.is_file()}
    build = [sys.executable, "-c", "import setuptools.build_meta as b; b.build_wheel('dist')"]
    subprocess.run(build, cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        wheel.extractall(target)
    assert not {path for path in expected if not (target / path).is_file()}
    return target


@pytest.mark.slow
def test_the_wheel_works_offline_from_another_folder_with_nowhere_to_write(installed, tmp_path):
    (entry_points,) = installed.glob("*.dist-info/entry_points.txt")
    assert "unmask = unmask.cli:main" in entry_points.read_text()
    # A file in a folder's place stops root too, as permissions would not.
    for blocked in (tmp_path / "home", *(installed / name / "__pycache__" for name in PACKAGES)):
        blocked.touch()
    homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "UNMASK_CACHE"), str(tmp_path / "home"))
    path = os.pathsep.join([str(installed), *site.getsitepackages()])  # -S hides the checkout
    alone = {**homes, "PYTHONPATH": path, "HF_HUB_OFFLINE": "1", "UNMASK_SCORER": "auto"}
    with server_process("-S", "-m", "unmask", "serve", cwd=tmp_path, **alone) as url:
        client = Client(url, verbose=False, analytics_enabled=False)
        result = client.predict(PROMPTS[2], {"length": 24}, api_name="/answer")
        scripts = re.search(r"new URL\('(.*?)/web/page/", json.dumps(client.config))[1]
        assert "class Viewer" in httpx.get(f"{url}/{scripts}/runs/viewer/viewer.js").text
        asked = {"messages": [{"role": "user", "content": PROMPTS[2]}], "max_tokens": 24}
        reply = httpx.post(f"{url}/v1/chat/completions", json=asked, timeout=60).json()
    assert reply["choices"][0]["message"]["content"] == result["text"]
    replay = "-m", "unmask", "replay", ROOT / "tests/formats/trace-v1.json", "--out"
    for name in ("run.html", "run.gif"):
        subprocess.run([sys.executable, "-S", *replay, name], cwd=tmp_path, env=alone, check=True)
    modules = re.findall(r"javascript;base64,([\w+/=]+)", (tmp_path / "run.html").read_text())
    assert b"class Viewer" in b"".join(map(base64.b64decode, modules))
    assert b"GIF89a" in (tmp_path / "run.gif").read_bytes()
    assert (result["settings"]["tables"], result["text"][:4]) == ("starter", "2, 3")


def test_no_modules_import_each_other_even_for_types_or_inside_a_function():
    graph = grimp.build_graph(*PACKAGES, cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert "unmask.pipeline" in imports["unmask"]  # which it imports only for type checkers
    graphlib.TopologicalSorter(imports).prepare()


def test_the_settings_page_is_current():
    stale = write_settings_doc.PAGE.read_text() != write_settings_doc.page()
    assert not stale, "run scripts/write_settings_doc.py"


def test_the_map_names_every_folder_and_loose_module():
    inside = [
        path
        for path in (ROOT / "unmask").iterdir()
        if not path.name.startswith(("_", "py.", "data"))
    ]
    table = (
        (ROOT / "docs/architecture.md").read_text().partition("| Layer |")[2].partition("\n\n")[0]
    )
    named = re.findall(
        r"`([\w./]+)`", "".join(line.split("|")[2] for line in table.splitlines()[2:])
    )
    assert sorted(name.rstrip("/") for name in named) == sorted(path.name for path in inside)


@pytest.mark.slow
@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_the_python_examples_run(modernbert, monkeypatch, tmp_path, capsys, page):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("unmask.pipeline.load_engine", lambda *_, **__: modernbert._engine)
    code = "".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    exec(code, {})
    printed = capsys.readouterr().out
    assert len(printed.splitlines()) >= len(re.findall(r"^print\(", code, re.M)) > 0
    for shown in re.findall(r"```\n\n```text\n(.*?)```", page.read_text(), re.DOTALL):
        assert shown in printed


def test_the_limits_page_is_current():
    stated = re.findall(r"\| `(\w+)` \| ([\d,]+) \|", (ROOT / "docs/limits.md").read_text())
    assert dict(stated) == {name: f"{value:,}" for name, value in LIMITS.items()}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_docs_name_only_files_and_headings_that_exist(page):
    text = page.read_text()
    links = [page.parent / name for name in re.findall(r"\]\((?!http)([^)#]+)", text)]
    named = re.findall(r"\b(?:scripts|tests|unmask|decoding|scorers)/[\w/]+\.(?:py|sh)", text)
    assert [path for path in [*links, *map(ROOT.joinpath, named)] if not path.exists()] == []
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)", text):
        headings = re.findall(r"(?m)^#+ (.*)", (page.parent / (name or page.name)).read_text())
        assert anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings]
