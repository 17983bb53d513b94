"""The command line."""

import json
import os
import pty
import socket
import subprocess
import sys

import pytest
import torch
from support import LLADA, PANGU, PROMPTS, ROOT, TABLES, read_lines

from unmask.engine.engine import Engine
from unmask.runs import traces
from unmask.settings.schema import Settings

MODEL = "--model", LLADA, "--scorer", TABLES, "--device", "cpu"
FORMATS = ROOT / "tests/formats"


def test_a_pipe_gets_the_answer_alone(cli):
    said = cli("generate", PROMPTS[2], *MODEL, "--length", 24)
    assert said.out == "2, 3, 4, 5, 6, 7.\n"
    assert f"Model: {LLADA} on cpu in float32, as requested." in said.err


def test_json_holds_the_result_and_replays_it(cli, guided, tmp_path):
    flags = "--choice", "sample", "--temperature", 3, "--length", 16, "--no-early-stop"
    saved = tmp_path / "result.json"
    saved.write_text(cli("generate", PROMPTS[1], *MODEL, *flags, "--json").out)
    result = json.loads(saved.read_text())
    expected = guided.generate(PROMPTS[1], **result["settings"])
    assert result.keys() == expected.to_dict().keys()
    assert (result["token_ids"], len(result["token_ids"])) == (expected.token_ids, 16)
    assert cli("generate", PROMPTS[1], *MODEL, "--settings", saved).out == result["text"] + "\n"


def test_every_setting_has_a_flag(cli):
    shown = cli("generate", "--help").out
    assert all(f"--{name.replace('_', '-')}" in shown for name in Settings.model_fields)


def test_help_imports_nothing_heavy():
    code = "import sys, unmask.cli.commands; print(*{'torch', 'numpy', 'gradio'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT).strip() == b""


def test_a_terminal_gets_a_live_canvas_with_control_characters_disarmed(tmp_path):
    trace = json.loads((FORMATS / "trace-v1.json").read_text())
    hostile = "\x1b]0;owned\x07[red]"
    trace["runs"][0]["steps"][0]["changed"][0][1] = trace["runs"][0]["result"]["text"] = hostile
    (tmp_path / "trace").write_text(json.dumps(trace))
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "unmask", "replay", tmp_path / "trace", "--delay", "0"]
    subprocess.run(command, stdout=theirs, env=os.environ | {"TERM": "xterm"}, cwd=ROOT, check=True)
    shown = os.read(ours, 1 << 16).decode()
    assert "Step 2" in shown
    assert "░░░" in shown
    assert r"\x1b]0;owned\x07[red]" in shown
    assert "\x07" not in shown


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["Hi", "--steps", "0"], "steps"),
        (["Hi", "--steps", "four"], "steps"),
        (["Hi", "--temperature", "nan"], "temperature"),
        (["Hi", "--stepz", "4"], "--stepz"),
        (["Hi", "--preset", "quick"], "preset"),
        (["Hi", "--settings", "absent.json"], "absent.json"),
        (["Hi", "--model", "/absent/model"], "/absent/model"),
        (["Hi", "--scorer", "absent.pt"], "absent.pt"),
        (["Hi", "--device", "abacus"], "device"),
        ([" "], "prompt is empty"),
        (["z " * 5000], "prompt is too long"),
        (["--messages", "[{"], "--messages"),
        ([], "PROMPT"),
    ],
)
def test_bad_input_gets_one_line(cli, arguments, named):
    usage = named in ("--stepz", "PROMPT")
    said = cli("generate", *MODEL, *arguments, status=1 + usage)
    assert said.out == ""
    assert said.err.splitlines()[-1].startswith("Error: ")
    assert named in said.err.splitlines()[-1]


def test_a_trace_is_saved_and_replayed(cli, tmp_path):
    path, flags = tmp_path / "trace.json", ["--infill", "The old[MASK*4].", PROMPTS[1]]
    answer = cli("generate", *MODEL, *flags, "--trace", path).out
    assert answer.startswith("The old ")
    assert cli("replay", path).out == answer
    path.write_text(path.read_text().replace('"committed":[', '"committed":[999,'))
    assert "outside the canvas" in cli("replay", path, status=1).err


def test_a_version_1_trace_opens_whole():
    (stored,) = json.loads((FORMATS / "trace-v1.json").read_text())["runs"]
    (run,) = json.loads(json.dumps(traces.read(FORMATS / "trace-v1.json")))
    assert run.pop("settings").items() >= stored.pop("settings").items()

    def assert_same(then, now):
        """Every stored value is unchanged, and every field that was added since is empty."""
        if isinstance(then, dict):
            assert not any(now[name] for name in now.keys() - then.keys())
            pairs = [(value, now[name]) for name, value in then.items()]
        else:
            pairs = zip(then, now, strict=True)
        for old, new in pairs:
            if isinstance(old, dict | list):
                assert_same(old, new)
            else:
                assert old == new

    assert_same(stored, run)


def test_a_chat_keeps_its_turns(cli, guided, monkeypatch):
    lines = iter([PROMPTS[2], PROMPTS[0], "/redo", "/new", "z" * 5000, PROMPTS[0], "/quit"])
    monkeypatch.setattr("builtins.input", lambda _: next(lines))
    said = cli("chat", *MODEL, "--length", 16)
    first, alone = (guided.generate(prompt, length=16).text for prompt in (PROMPTS[2], PROMPTS[0]))
    turns = zip(("user", "assistant", "user"), (PROMPTS[2], first, PROMPTS[0]), strict=True)
    second = guided.generate([{"role": r, "content": c} for r, c in turns], length=16).text
    assert said.out.splitlines() == [first, second, second, alone]
    assert "too long" in said.err


def test_several_samples_and_the_two_temperatures(cli, guided):
    asked = "generate", PROMPTS[1], *MODEL, "--length", 24, "--seed", 1
    expected = [result.text for result in guided.sample(PROMPTS[1], 3, length=24, seed=1)]
    assert cli(*asked, "-n", 3).out.splitlines() == expected
    assert "no guidance; --temperature samples with guidance" in cli(*asked, "--temp", 1).err
    cooler = cli(*asked, "-n", 2, "--temp", 0.5, "--json").out.splitlines()
    assert [json.loads(line)["settings"]["temperature"] for line in cooler] == [0.5, 0.5]
    assert "here it is --length" in cli(*asked, "--max-new-tokens", 4, status=2).err


def test_the_flags_of_llama_diffusion_cli(cli, plain):
    def settings(*flags, model=LLADA):
        said = cli("generate", "-m", model, "-p", PROMPTS[1], "--json", *flags)
        return [json.loads(line)["settings"] for line in said.out.splitlines()]

    whole = len(plain._engine.prepare(PROMPTS[1], {}).encoded.before) + 10
    first, second = settings(
        *["-ub", whole, "--temp", 0.5, "--top-k", 4, "--top-p", 0.9, "--seed", 7],
        *["--diffusion-block-length", 4],
        *["--diffusion-small-block", "2", "--diffusion-confidence-threshold", "0.8"],
        *["--diffusion-n-seq", "2", "--diffusion-visual", "--diffusion-algorithm", "2"],
        *["-t", torch.get_num_threads()],
    )
    expected = {"length": 10, "steps": 10, "block_length": 4, "small_block": 2, "order": "margin"}
    expected |= {"temperature": 0.5, "top_k": 4, "top_p": 0.9, "choice": "independent", "seed": 7}
    assert first.items() >= (expected | {"commit": "threshold", "threshold": 0.8}).items()
    assert second == first | {"seed": 8}
    (few,) = settings("--diffusion-steps", 2, "--diffusion-algorithm", 0, "--seed", -1)
    assert (few["steps"], few["block_length"], few["order"]) == (2, 128, "random")
    assert few["seed"] >= 0
    assert settings("--temp", 0, model=PANGU)[0]["block_length"] == 32
    assert "-ub counts the prompt" in cli("generate", "Hi", "-m", LLADA, "-ub", 3, status=1).err


def test_a_flag_of_llama_cpp_that_ours_overrides_is_named(cli):
    asked = "generate", "Hi", *MODEL, "--length", 8, "--json", "--diffusion-steps", 4
    said = cli(*asked, "--steps", 2, "--diffusion-n-seq", 3, "-n", 1)
    assert json.loads(said.out)["settings"]["steps"] == 2
    assert "--diffusion-steps has no effect, because steps is also given." in said.err
    assert "--diffusion-n-seq has no effect, because --samples is also given." in said.err
    assert "no effect" not in cli(*asked).err


@pytest.mark.parametrize("suffix", [".gif", ".svg"])
def test_a_trace_becomes_an_animation(cli, guided, tmp_path, suffix):
    from xml.etree import ElementTree

    from PIL import Image

    run, out = (
        guided.trace("<a> & \x1b" + PROMPTS[1], length=12, steps=4, min_tokens=12),
        tmp_path / f"run{suffix}",
    )
    run.save(tmp_path / "run.json")
    run.save(tmp_path / f"direct{suffix}")
    cli("replay", tmp_path / "run.json", "--out", out)
    assert out.read_bytes() == (tmp_path / f"direct{suffix}").read_bytes()
    if suffix == ".gif":
        assert Image.open(out).n_frames == 1 + len(run.frames)
    else:
        shown = ElementTree.parse(out).findall("{*}g[@opacity='1']/{*}text")
        texts = [
            one.text for one in sorted(shown, key=lambda t: (int(t.get("y")), int(t.get("x"))))
        ]
        assert "".join(texts[2:]) == run.result.text
    assert "not as '.mp4'" in cli("replay", tmp_path / "run.json", "--out", "a.mp4", status=1).err


def test_an_animation_shades_an_edited_token_by_its_last_writing(guided, tmp_path):
    from xml.etree import ElementTree

    asked = {"preset": "llada2.1-fast", "temperature": 2, "length": 12, "min_tokens": 12, "seed": 1}
    run = guided.trace(PROMPTS[1], **asked)
    run.save(tmp_path / "run.svg")
    boxes = ElementTree.parse(tmp_path / "run.svg").findall("{*}g[@opacity='1']/{*}rect[@rx]")
    boxes.sort(key=lambda box: (int(box.get("y")), int(box.get("x"))))
    written = {i: n for n, frame in enumerate(run.frames) for i in frame.committed + frame.edited}
    steps, fills = [written[i] for i in range(12)], [box.get("fill") for box in boxes]
    assert any(frame.edited for frame in run.frames)
    assert [*map(fills.index, fills)] == [*map(steps.index, steps)]


def test_a_taken_port_is_named_before_the_model_loads(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        said = cli("serve", "--model", "/absent", "--port", port, status=1)
    assert f"port {port} (Address already in use)" in said.err


@pytest.mark.slow
def test_check_passes_a_working_model_and_fails_noise(cli, tmp_path, monkeypatch):
    from support import twin

    known = [(PROMPTS[2], "", "5"), (PROMPTS[4], "", "owl"), (PROMPTS[1], "", "cat")]
    monkeypatch.setattr("unmask.engine.self_test.QUESTIONS", known)
    report = cli("check", *MODEL).out
    assert "17 of 17 modes pass" in report
    assert all(word in report for word in ("torch 2.", "Hardware: ", "cache=dual", "ms each"))
    twin(tmp_path, "llama")
    assert "FAIL" in cli("check", "-m", tmp_path, "--scorer", "none", status=1).out


@pytest.fixture
def job(cli, tmp_path):
    def run(content, *flags, name="prompts.jsonl", status=0):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        files = "--input", tmp_path / name, "--output", tmp_path / "answers.jsonl"
        said = cli("generate", *MODEL, *files, "--length", 16, *flags, status=status)
        return said.err, read_lines(tmp_path / "answers.jsonl")

    return run


LINES = [json.dumps({"id": i, "prompt": prompt}) + "\n" for i, prompt in enumerate(PROMPTS)]


def test_a_bad_row_is_reported_and_the_rest_go_on(job, guided):
    bad = ["{oops\n", '{"prompt": ""}\n', '{"prompt": "Hi", "settings": {"steps": 0}}\n']
    said, rows = job("".join([LINES[0], *bad, *LINES[1:]]), status=1)
    assert all(f"prompts.jsonl, line {line}: " in said for line in (2, 3, 4))
    expected = [guided.generate(prompt, length=16).text for prompt in PROMPTS]
    assert [row["text"] for row in rows if "error" not in row] == expected
    _, rows = job("".join(LINES))
    assert [row["id"] for row in rows] == [0, 1, 2, 3, 4]


def test_a_stopped_job_goes_on(job, monkeypatch, tmp_path):
    run, asked = Engine.run, []

    def interrupted(engine, requests, batch_size):
        asked.append(0)
        for output in run(engine, requests, batch_size):
            if asked == [2]:
                raise KeyboardInterrupt
            asked[-1] += 1
            yield output

    monkeypatch.setattr(Engine, "run", interrupted)
    _, before = job("".join(LINES), "--batch-size", 2, status=130)
    with (tmp_path / "answers.jsonl").open("a") as log:
        log.write('{"version": 1, "jo')
    _, after = job("".join(LINES))
    assert (asked, after[:2], len(after)) == ([2, 3], before, 5)
    said, kept = job("".join(LINES), "--steps", 2, status=1)
    assert "name another output file" in said
    assert kept == after


def test_a_job_does_not_go_on_with_tables_that_were_rebuilt(job, cli, tmp_path):
    corpus, tables = tmp_path / "corpus.txt", tmp_path / "mine.safetensors"
    for text, status in [("the cat", 0), ("the cat", 0), ("the owl", 1)]:
        corpus.write_text(text)
        cli("scorer", "build", corpus, "--model", LLADA, "--out", tables)
        said, _ = job(LINES[0], "--scorer", tables, status=status)
    assert "these tables" in said


def test_the_answer_to_an_edited_row_is_kept_and_marked(job):
    job(LINES[0])
    said, lines = job(LINES[1])
    assert 'are marked "outdated"' in said
    assert [(line["id"], line.get("outdated")) for line in lines] == [(0, True), (1, None)]
    assert [line.get("outdated") for line in job(LINES[0])[1]] == [None, True]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("prompts.txt", "\r\n\r\n".join(PROMPTS).encode("utf-16")),
        ("prompts.csv", "\ufeffPrompts;\n;\nN;Prompt\n" + "".join(f"1;{p}\n" for p in PROMPTS)),
    ],
    ids=["text", "csv"],
)
def test_prompts_as_people_save_them(job, name, content):
    assert [row["prompt"] for row in job(content, name=name)[1]] == PROMPTS
