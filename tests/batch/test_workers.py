"""`--workers`, on a local Ray."""

import subprocess
import sys
from importlib.util import find_spec

import psutil
import pytest
from support import LLADA, PROMPTS, TABLES, read_lines, unavailable, until

pytestmark = pytest.mark.slow
MODEL = "--model", LLADA, "--scorer", TABLES, "--device", "cpu"
# The worker that first meets the last prompt dies, as if it had been killed.
PLUGIN = """
import os, pathlib, signal, unmask

@unmask.order("deadly")
def deadly(step):
    mark = pathlib.Path(__file__).with_name("alive")
    if len(step.positions) == 13 and mark.exists():
        mark.unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    return step.confidence
"""


def test_two_workers_equal_a_plain_run_and_outlive_a_kill(cli, tmp_path):
    if not find_spec("ray"):
        unavailable("The ray extra is not installed.")
    (tmp_path / "plugin.py").write_text(PLUGIN)
    rows = [f"{prompt},length={length}" for length in (8, 10, 13) for prompt in PROMPTS]
    (tmp_path / "prompts.csv").write_text("\n".join(["prompt,settings", *rows]))
    asked = "generate", *MODEL, "--input", tmp_path / "prompts.csv", "--batch-size", 2
    asked += (
        "--plugin",
        tmp_path / "plugin.py",
        "--order",
        "deadly",
        "--temperature",
        1,
        "--seed",
        3,
    )
    cli(*asked, "--output", tmp_path / "plain.jsonl")

    (tmp_path / "alive").touch()
    out = tmp_path / "spread.jsonl"
    command = [sys.executable, "-m", "unmask", *map(str, asked), "--output", out, "--workers", "2"]
    with subprocess.Popen(command) as job:
        until(lambda: job.poll() is not None or (out.exists() and out.stat().st_size), 240)
        family = psutil.Process(job.pid).children(recursive=True)
        listening = {
            c.laddr.ip for one in family for c in one.net_connections() if c.status == "LISTEN"
        }
        reporting = {
            one.environ().get("RAY_USAGE_STATS_ENABLED") for one in family if one.name() == "raylet"
        }
    assert (job.returncode, (tmp_path / "alive").exists(), reporting) == (0, False, {"0"})
    assert {ip.removeprefix("::ffff:") for ip in listening} == {"127.0.0.1"}
    plain, spread = (
        [(row["key"], row["token_ids"]) for row in read_lines(path)]
        for path in (tmp_path / "plain.jsonl", out)
    )
    assert spread == plain
    assert "already holds 15" in cli(*asked, "--output", out).err


def test_without_the_flag_ray_is_not_imported(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    (tmp_path / "prompts.txt").write_text("Hi")
    asked = (
        "eval",
        tmp_path / "prompts.txt",
        "--out",
        tmp_path,
        *MODEL,
        "--judge",
        "none",
        "--length",
        2,
    )
    assert "Doubled" in cli(*asked).out
    assert "pip install -e '.[ray]'" in cli(*asked, "--workers", 2, status=1).err
