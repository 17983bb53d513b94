"""Files as people save them, and outputs as people name them."""

import errno
import json
import os
import re
import subprocess
import sys

import pytest
from support import LLADA, PROMPTS, ROOT, TABLES, read_lines

from scorers import table_format
from scorers.files import written_whole
from unmask.batch.log import AnswerLog
from unmask.batch.prompts import read_prompts

INPUTS = ROOT / "tests/inputs"
MODEL = "--model", LLADA, "--scorer", TABLES, "--device", "cpu"


def said(path):
    """Each row's last message, its infill, or the line of its error."""
    return [
        entry.line if entry.error else entry.fields.get("infill") or entry.messages[-1]["content"]
        for entry in read_prompts(path)
    ]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("messages-cell.csv", ["Name a city."]),
        ("one-trailing.csv", [2, "Yo"]),
        ("p.jsonlines", ["a", "b"]),
        ("open-quote.csv", ["Name a city.", 3, "Count to 4.", "Name a bird.", "Name a cat."]),
        ("open-quote2.csv", [2, "Count to 4.", "Name a bird.", "Name a cat, now.", "Last"]),
        ("quote.tsv", [2, 3, "Name a city.", 'A nail of 5"']),
        ("cp1252.csv", ["Café"]),
        ("u16-ru.txt", ["Привет", "Мир"]),
    ],
)
def test_each_row_is_read_or_named(name, expected):
    assert said(INPUTS / name) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("prompt\tanswer (a, b)\nHi\tx\n", ["Hi"]),
        ("id;prompt;notes, misc\n1;Hi;x\n", ["Hi"]),
        ('id,prompt, note\n1,Hi, "a, b"\n', ["Hi"]),
        ('id,prompt\n1,"Sum these:\n2,3"\n', ["Sum these:\n2,3"]),
        (
            "prompt\nHi\nDefine: context, prompt, answer\n",
            ["Hi", "Define: context, prompt, answer"],
        ),
        ('prompt,messages\nHi,"[{""role"": ""user"", ""content"": ""Hi""}]"\nHi,Yo\n', ["Hi", 3]),
    ],
)
def test_unusual_tables_that_are_valid(tmp_path, text, expected):
    (tmp_path / "prompts.csv").write_text(text)
    assert said(tmp_path / "prompts.csv") == expected


def test_a_guessed_encoding_is_named(caplog):
    said(INPUTS / "cp1252.csv")
    assert "read as Windows-1252" in caplog.text


@pytest.mark.parametrize("text", ["½ × ²", "£5", "é" * 600_000, "a" + "蜂" * 400_000], ids=len)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_unicode_is_never_taken_for_another_encoding(tmp_path, text, encoding):
    (tmp_path / "prompts.txt").write_text(text, encoding=encoding)
    assert said(tmp_path / "prompts.txt") == [text]


def test_what_could_be_read_two_ways_gets_a_message(tmp_path):
    with pytest.raises(ValueError, match="line 1: this or line 2 could be the header"):
        said(INPUTS / "title-prompt.csv")
    for name in ("prompts", "prompts.txt"):
        (tmp_path / name).write_bytes((INPUTS / "p.jsonlines").read_bytes())
    assert said(tmp_path / "prompts") == ["a", "b"]
    with pytest.raises(ValueError, match="text or JSON Lines"):
        said(tmp_path / "prompts.txt")


@pytest.fixture
def job(cli, tmp_path):
    def run(source, *flags, output=tmp_path / "out.jsonl", status=0):
        ran = cli("generate", *MODEL, "--input", source, "--output", output, *flags, status=status)
        return ran.err if status else read_lines(output)

    return run


def test_a_null_is_a_setting_left_out(job):
    rows = job(INPUTS / "struct.parquet", "--length", 6, "--steps", 2)
    assert [(r["settings"]["length"], r["settings"]["steps"]) for r in rows] == [(6, 2), (4, 2)]
    assert job(INPUTS / "null-seed.jsonl", "--seed", 1, "--overwrite")[0]["settings"]["seed"] == 1


def test_parquet_rows_of_every_kind(job):
    assert "[MASK" in job(INPUTS / "infill.parquet")[0]["infill"]
    rows = job(INPUTS / "mixed.parquet", "--length", 4, "--overwrite")
    kinds = [[name for name in ("prompt", "messages", "infill") if row[name]] for row in rows]
    assert kinds == [["prompt"], ["messages"], ["infill"]]


def test_a_corpus_of_mixed_rows_and_of_chats(cli, tmp_path):
    def build(source, status=0):
        ran = cli("scorer", "build", source, "-m", LLADA, "--out", tmp_path / "out", status=status)
        return ran.err, status or table_format.read(tmp_path / "out")

    assert build(INPUTS / "mixed.jsonl")[1].sources[0]["documents"] == 2
    assert "could be the header" in build(INPUTS / "title-text.csv", status=1)[0]
    turns = [("user", "Hi"), ("assistant", "The owl."), ("user", "And?"), ("assistant", "The fox.")]
    chat = [{"role": role, "content": text} for role, text in turns]
    rows = ({"messages": one} for one in (chat, chat[:1]))
    (tmp_path / "chats.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (tmp_path / "turns.txt").write_text("The owl.\nThe fox.")
    (remark, chats), (_, texts) = (build(tmp_path / name) for name in ("chats.jsonl", "turns.txt"))
    assert chats.pairs.keys.tolist() == texts.pairs.keys.tolist()
    assert "1 with no text" in remark


@pytest.fixture
def prompts(tmp_path):
    (tmp_path / "prompts.txt").write_text("\n".join(PROMPTS))
    return tmp_path / "prompts.txt"


def test_a_link_is_the_same_output_and_outlasts_a_resume(job, prompts, tmp_path):
    real, other = tmp_path / "out.jsonl", tmp_path / "link.jsonl"
    rows = job(prompts, "--length", 4)
    other.symlink_to(real)
    with AnswerLog(real):
        assert "Another process" in job(prompts, "--length", 4, output=other, status=1)
    real.chmod(0o640)
    real.write_bytes(real.read_bytes()[:-9])
    assert [row["text"] for row in job(prompts, "--length", 4, output=other)] == [
        r["text"] for r in rows
    ]
    assert (other.samefile(real), real.stat().st_mode & 0o777) == (True, 0o640)


def test_a_pipe_gets_the_answers(cli, prompts, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    cli("generate", *MODEL, "--input", prompts, "--output", pipe, "--length", 4)
    assert os.read(reader, 1 << 16).count(b"\n") == len(PROMPTS)
    os.close(reader)


def test_a_full_disk_names_the_file(job, prompts, cli, tmp_path, monkeypatch):
    assert "/dev/full: No space left" in job(prompts, "--length", 2, output="/dev/full", status=1)

    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    ran = cli("scorer", "build", prompts, "-m", LLADA, "--out", tmp_path / "tables", status=1)
    assert re.search(f"{tmp_path / 'tables'}.*: No space left", ran.err)


def test_a_killed_writer_harms_nothing_and_a_link_and_permissions_last(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch(0o600)
    link.symlink_to(real)
    killed = "import os, pathlib, sys, scorers.files as f\n"
    killed += "with f.written_whole(pathlib.Path(sys.argv[1])): os._exit(9)"
    subprocess.run([sys.executable, "-c", killed, link], check=False)
    before = sorted(tmp_path.iterdir())
    assert real.read_bytes() == b""
    with written_whole(link) as file:
        file.write(b"new")
    assert sorted(tmp_path.iterdir()) == before
    assert (link.is_symlink(), real.read_bytes(), real.stat().st_mode & 0o777) == (
        True,
        b"new",
        0o600,
    )
