"""No output replaces an input, and nothing is erased until every check has passed."""

import io
import json
import shlex
import shutil
import sys

import pytest
from support import LLADA, PROMPTS, ROOT

MODEL = "-m", "model", "--scorer", "none"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(LLADA, "model")
    shutil.copy(ROOT / "tests/formats/trace-v1.json", "run.json")
    (tmp_path / "s.json").write_text('{"length": 4}')
    (tmp_path / "link.json").symlink_to("s.json")
    (tmp_path / "schema.json").write_text('{"type": "null"}')
    (tmp_path / "plugin.py").write_text("import unmask\nunmask.order('mine')(lambda view: 0)")
    (tmp_path / "prompts.txt").write_text("\n".join(PROMPTS[:2]))
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "generate Hi --settings s.json --trace s.json",
        "generate Hi --settings s.json --trace link.json",
        "generate Hi --json-schema schema.json --trace schema.json",
        "generate Hi --plugin plugin.py --trace plugin.py",
        "generate Hi --trace model/config.json",
        "generate --input prompts.txt --settings s.json --output s.json --overwrite",
        "branch run.json --step 1 --trace run.json",
    ],
)
def test_an_output_never_replaces_an_input(cli, folder, command):
    before = contents(folder)
    said = cli(*shlex.split(command), *MODEL, status=1)
    assert "both an input and the output" in said.err
    assert contents(folder) == before


def test_a_schema_file_that_holds_null_is_refused(cli, folder):
    (folder / "schema.json").write_text("null")
    said = cli("generate", "Hi", *MODEL, "--json-schema", "schema.json", status=1)
    assert "schema.json holds null" in said.err


def test_a_system_prompt_with_nothing_to_go_with_is_refused(cli, folder):
    said = cli("generate", *MODEL, "--infill", "A [MASK].", "--system", "Hi", status=2)
    assert "--system needs a PROMPT" in said.err


def test_a_trace_may_replace_an_earlier_one_beside_the_model(cli, folder):
    for prompt in PROMPTS[:2]:
        flags = "-m model --scorer none --settings s.json --trace model/run.json"
        cli("generate", prompt, *flags.split())
        assert prompt in (folder / "model/run.json").read_text()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_standard_input_reads_like_a_file(cli, folder, monkeypatch, encoding):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("Café\r\n".encode(encoding))))
    cli("generate", "-", "-m", "model", "--scorer", "none", "--length", 2, "--trace", "out.json")
    (run,) = json.loads((folder / "out.json").read_text())["runs"]
    assert run["messages"] == [{"role": "user", "content": "Café"}]
