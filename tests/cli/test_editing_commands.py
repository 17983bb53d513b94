"""The commands and flags that edit or steer a text."""

import gzip
import io
import json
import subprocess
from types import SimpleNamespace

import pytest
from support import LLADA, PROMPTS, TABLES

from unmask.cli import terminal
from unmask.runs import traces

MODEL = "--model", LLADA, "--scorer", TABLES, "--device", "cpu"
TEXT = "The old fox counts the stars."
TOOL = {
    "type": "function",
    "function": {
        "name": "ping",
        "parameters": {"type": "object", "properties": {}, "additionalProperties": False},
    },
}


def test_rewrite_takes_words_or_positions(cli, guided):
    expected = [one.text for one in guided.rewrite(TEXT, 8, 11, n=2, steps=2)]
    flags = *MODEL, "-n", 2, "--steps", 2
    assert cli("rewrite", TEXT, "fox", *flags).out.splitlines() == expected
    lines = cli("rewrite", TEXT, 8, 11, *flags, "--json").out.splitlines()
    assert [json.loads(line)["text"] for line in lines] == expected


@pytest.mark.parametrize(
    ("span", "status", "cause"),
    [(["owl"], 1, "does not contain"), (["he"], 1, "1 3 or 20 22"), (["old", "fox"], 2, "quotes")],
)
def test_an_unclear_span_is_named(cli, span, status, cause):
    assert cause in cli("rewrite", TEXT, *span, status=status).err


def test_proofread_gives_lines_and_columns_and_leaves_the_file_alone(cli, tmp_path):
    lines, path = ["The old föx", "", "  counts the the stars."], tmp_path / "letter.txt"
    path.write_bytes(saved := "\r\n".join(lines).encode("utf-16"))
    asked = "proofread", path, *MODEL, "--threshold", -1000
    found = [*map(json.loads, cli(*asked, "--json").out.splitlines())]
    assert {one["line"] for one in found} == {1, 3}
    assert [one["start"] for one in found] == sorted(one["start"] for one in found)
    printed = cli(*asked).out.splitlines()
    for one, shown, context in zip(found, printed[::2], printed[1::2], strict=True):
        assert "\r\n".join(lines)[one["start"] : one["end"]] == one["text"]
        assert context.replace("[", "").replace("]", "").strip() == lines[one["line"] - 1].strip()
        assert lines[one["line"] - 1][one["column"] - 1 :].startswith(one["text"])
        assert shown.startswith(f"{path}:{one['line']}:{one['column']}: {one['text'].strip()} -> ")
    assert path.read_bytes() == saved
    assert "absent.txt" in cli("proofread", "absent.txt", status=1).err


WRONG, RIGHT = (
    f"Café ok.\r\n\r\nIt is {words} fox.\nA red red cat" for words in ("the the", "the")
)


@pytest.fixture
def only_doubles(monkeypatch):
    """Flags under which the miniature reports doubled words and nothing else."""
    monkeypatch.setattr("unmask.editing.doubts._DELETION", -1000)
    return *MODEL, "--threshold", 500


def type_in(monkeypatch, data):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        ("", "utf-8"),
        ("\ufeff", "utf-8"),
        ("\ufeff", "utf-16-be"),
        ("", "utf-16-le"),
        ("", "cp1252"),
    ],
)
def test_fix_asks_and_keeps_the_encoding_and_line_ends(
    cli, only_doubles, monkeypatch, tmp_path, mark, encoding
):
    (path := tmp_path / "a.md").write_bytes((mark + WRONG).encode(encoding))
    type_in(monkeypatch, b"y\nn\n")
    cli("proofread", path, "--fix", *only_doubles)
    assert path.read_bytes() == (mark + RIGHT).encode(encoding)


def test_fix_loses_nothing(cli, only_doubles, monkeypatch, tmp_path):
    (path := tmp_path / "a.md").write_bytes(WRONG.encode())
    type_in(monkeypatch, b"y\n")
    cli("proofread", path, "--fix", *only_doubles, status=130)
    assert path.read_bytes() == WRONG.encode()
    monkeypatch.setattr("click.prompt", lambda *_, **__: path.write_text("Newer.") and "y")
    assert "has changed" in cli("proofread", path, "--fix", *only_doubles, status=1).err
    assert path.read_text() == "Newer."
    path.write_bytes(gzip.compress(WRONG.encode() * 9))
    assert "compressed" in cli("proofread", path, "--fix", status=1).err
    assert "--diff" in cli("proofread", "-", "--fix", status=2).err


def test_git_applies_the_diff_of_several_files(cli, only_doubles, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    names = "a b.md", "c.txt", "empty.md"
    for name, text in zip(names, (WRONG, "\ufeffA big big owl.\n", ""), strict=True):
        (tmp_path / name).write_bytes(text.encode())
    with monkeypatch.context() as patch:
        patch.setattr("sys.stdout", printed := io.TextIOWrapper(io.BytesIO()))
        cli("proofread", *names, "--diff", *only_doubles)
    subprocess.run(["git", "apply", "-p0"], input=printed.buffer.getvalue(), check=True)
    fixed = [(tmp_path / name).read_bytes().decode() for name in names]
    assert fixed == [RIGHT.replace("red red", "red"), "\ufeffA big owl.\n", ""]


def test_standard_input_reads_like_a_file(cli, only_doubles, monkeypatch):
    type_in(monkeypatch, WRONG.encode("utf-16"))
    found = map(json.loads, cli("proofread", "-", "--json", *only_doubles).out.splitlines())
    assert [WRONG[one["start"] : one["end"]] for one in found] == [" the", " red"]


def test_a_branch_uses_its_traces_model_and_saves_a_whole_run(cli, guided, tmp_path):
    first, second = tmp_path / "first.json", tmp_path / "second.json"
    answer = cli("generate", PROMPTS[1], *MODEL, "--length", 16, "--steps", 8, "--trace", first).out
    assert cli("branch", first, "--step", 3).out == answer
    changes = "--step", 3, "--pin", "5= owl", "--reopen", 2
    branched = cli("branch", first, *changes, "--trace", second).out
    assert branched == guided.branch(first, 3, pins={5: " owl"}, reopen=[2]).result.text + "\n"
    assert traces.read(second)[0]["steps"][:3] == traces.read(first)[0]["steps"][:3]
    assert cli("replay", second).out == branched
    assert "--run" in cli("branch", first, "--step", 1, "--run", 2, status=1).err


def test_steering_flags_can_be_repeated(cli):
    flags = ["--pin", "0=4 2", "--pins", '{"6": " a=b"}', "--ban", "very good", "--ban", "cat"]
    flags += ["--logit-bias", "7=-2", "--logit-bias", "8=1.5", "--length", 16, "--json"]
    settings = json.loads(cli("generate", PROMPTS[1], *MODEL, *flags).out)["settings"]
    assert settings["pins"] == {"0": "4 2", "6": " a=b"}
    assert (settings["ban"], settings["logit_bias"]) == (["very good", "cat"], {"7": -2, "8": 1.5})
    assert "two values" in cli("generate", "Hi", "--pin", "0=a", "--pin", "0=b", status=1).err
    assert "POSITION=TEXT" in cli("generate", "Hi", "--pin", "Once", status=1).err
    assert "not valid JSON" in cli("generate", "Hi", "--tool", "{", status=1).err


def test_a_chat_prints_tool_calls_and_takes_their_results(cli, monkeypatch, tmp_path):
    from unmask.engine.engine import Engine

    (tmp_path / "tools.json").write_text(json.dumps([TOOL]))
    lines, prompts, prepare = iter(["Hi", "pong", "/quit"]), [], Engine.prepare
    monkeypatch.setattr("builtins.input", lambda _: next(lines))
    monkeypatch.setattr(
        Engine, "prepare", lambda *given: prompts.append(given[1]) or prepare(*given)
    )
    said = cli(
        "chat", *MODEL, "--tool", tmp_path / "tools.json", "--tool-choice", "ping", "--steps", 4
    )
    assert json.loads(said.out.splitlines()[0]) == {"name": "ping", "arguments": {}}
    assert "Type the result of ping." in said.err
    assert prompts[-1][-1] == {"role": "tool", "content": "pong"}


def test_a_notice_that_comes_with_the_result_is_printed(cli):
    said = cli("generate", PROMPTS[2], *MODEL, "--regex", r"[\d, ]+\.", "--length", 4)
    assert "closed early" in said.err


def test_the_live_canvas_follows_its_length(monkeypatch):
    drawn, nothing = [], {"committed": [], "edited": [], "predictions": [], "end": 0}
    monkeypatch.setattr(
        terminal, "sys", SimpleNamespace(stdout=SimpleNamespace(isatty=lambda: True))
    )
    monkeypatch.setattr(terminal, "_canvas", lambda pieces, *_: drawn.append([*pieces]) or "")
    steps = [(None, [[0, "a"]]), (4, [[3, "d"]]), (1, []), (0, [])]
    terminal.show_live([None] * 2, [nothing | {"length": n, "changed": new} for n, new in steps])
    assert drawn[1:] == [["a", None], ["a", None, None, "d"], ["a"], []]


def test_help_lists_the_common_settings_first(cli):
    shown = cli("generate", "--help").out
    assert shown.index("Common settings:") < shown.index("--max-length") < shown.index("--pmi-clip")
