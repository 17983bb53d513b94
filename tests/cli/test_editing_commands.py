"""The commands and flags that edit or steer a text."""

import json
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
    for one, shown in zip(found, cli(*asked).out.splitlines(), strict=True):
        assert lines[one["line"] - 1][one["column"] - 1 :].startswith(one["text"])
        assert shown.startswith(f"{path}:{one['line']}:{one['column']}: {one['text'].strip()} -> ")
    assert path.read_bytes() == saved
    assert "absent.txt" in cli("proofread", "absent.txt", status=1).err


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
