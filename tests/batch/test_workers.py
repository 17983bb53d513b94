"""`--workers`. Ray is only ever started in a network namespace that has loopback alone."""

import ipaddress
import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest
from support import LLADA, PROMPTS, TABLES, read_lines, unavailable

pytestmark = pytest.mark.slow
MODEL = "--model", LLADA, "--scorer", TABLES, "--device", "cpu"
# The worker that first meets the last prompt dies, as if it had been killed.
PLUGIN = """
import os, pathlib, signal, unmask
from huggingface_hub import constants, get_token
from unmask.files.cache import cache_folder

here = pathlib.Path(__file__).parent

@unmask.order("deadly")
def deadly(step):
    (here / f"seen-{os.getpid()}").write_text(
        f"{get_token()} {constants.HF_HUB_CACHE} {cache_folder()}"
    )
    if len(step.positions) == 13 and (here / "alive").exists():
        (here / "alive").unlink(missing_ok=True)
        os.kill(os.getpid(), signal.SIGKILL)
    return step.confidence

@unmask.logits_processor("no_dots")
def no_dots(logits, step):
    logits[:, 13] = -1e9
    return logits

@unmask.reopen_rule("doubts")
def doubts(step):
    return step.confidence < 0.3

@unmask.pair_score("near")
def near(first, second):
    return -0.01 * abs(first - second)
"""
# It runs its arguments only if loopback is the one interface that is up or has an address.
# The host gets a name that /etc/hosts lacks, so that looking it up would show as a DNS query.
ISOLATED = """
hostname unlisted && ip link set lo up &&
[ "$(ip -o addr | grep -vc ': lo ')" = 0 ] &&
[ "$(ip -o link show up | wc -l)" = 1 ] && [ -z "$(ip route)" ] && exec "$@"
"""


@pytest.fixture
def isolated():
    """The start of a command that runs the rest in a new network namespace."""
    if not find_spec("ray"):
        unavailable("The ray extra is not installed.")
    if not all(map(shutil.which, ["unshare", "hostname", "ip", "strace"])):
        unavailable("This needs unshare, hostname, ip and strace.")
    start = ["unshare", "--net", "--uts", *["--map-root-user"] * (os.getuid() != 0)]
    start += ["sh", "-c", ISOLATED, "sh"]
    if subprocess.run([*start, "true"]).returncode:
        unavailable("A network namespace cannot be made here.")
    return start


def addresses(trace):
    """(call, address, port) of each internet address in strace's output."""
    found = r'(\w+)\(.*?sin6?_port=htons\((\d+)\).*?"([\da-f.:]+)"'
    return {
        (call, ipaddress.ip_address(host.removeprefix("::ffff:")), int(port))
        for call, port, host in re.findall(found, trace)
    }


def test_two_workers_equal_a_plain_run_outlive_a_kill_and_stay_on_loopback(cli, tmp_path, isolated):
    (tmp_path / "plugin.py").write_text(PLUGIN)
    rows = [f"{prompt},length={length}" for length in (8, 10, 13) for prompt in PROMPTS]
    (tmp_path / "prompts.csv").write_text("\n".join(["prompt,settings", *rows]))
    asked = "generate", *MODEL, "--input", tmp_path / "prompts.csv", "--batch-size", 2
    asked += "--plugin", tmp_path / "plugin.py", "--order", "deadly"
    asked += "--processors", "no_dots", "--reopen-rule", "doubts", "--pair-score", "near"
    asked += "--temperature", 1, "--seed", 3
    cli(*asked, "--output", tmp_path / "plain.jsonl")
    (tmp_path / f"seen-{os.getpid()}").unlink()

    home, out, trace = tmp_path / "home", tmp_path / "spread.jsonl", tmp_path / "trace"
    (home / ".cache/huggingface").mkdir(parents=True)
    (home / ".cache/huggingface/token").write_text("hf_made_up")
    at_home = {*home.rglob("*")}
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("HF_", "XDG_", "UNMASK_"))}
    (tmp_path / "alive").touch()
    record = "strace", "-fqq", "--seccomp-bpf", "-o", trace, "-s", 300, "-e"
    record += ("trace=execve,bind,connect,sendto,sendmsg,sendmmsg",)
    command = *isolated, *record, sys.executable, "-m", "unmask", *asked, "--output", out
    kept |= {"HOME": str(home), "RAY_worker_niceness": "0"}  # or they give way to any other work
    subprocess.run([*map(str, command), "--workers", "2"], env=kept, check=True)

    attempts = addresses(trace.read_text())
    assert "dashboard.py" in trace.read_text()  # the process that would ask
    assert {"bind", "connect"} <= {call for call, _, _ in attempts}
    assert not [one for one in attempts if not one[1].is_loopback or one[2] == 53]

    assert not (tmp_path / "alive").exists()
    seen = {path.read_text() for path in tmp_path.glob("seen-*")} - {""}  # cut off by the kill
    assert seen == {f"hf_made_up {home}/.cache/huggingface/hub {home}/.cache/unmask"}
    assert {*home.rglob("*")} == at_home
    plain, spread = (
        [(row["key"], row["token_ids"]) for row in read_lines(path)]
        for path in (tmp_path / "plain.jsonl", out)
    )
    assert spread == plain
    assert "already holds 15" in cli(*asked, "--output", out).err


def test_a_ray_that_cannot_start_gets_one_sentence(tmp_path, isolated):
    (tmp_path / "prompts.txt").write_text("Hi")
    asked = "generate", *MODEL, "--input", tmp_path / "prompts.txt", "--output", tmp_path / "out"
    command = *isolated, sys.executable, "-m", "unmask", *asked, "--workers", 1
    too_long = {"RAY_TMPDIR": str(tmp_path / ("x" * 100))}  # for the name of a socket
    job = subprocess.run(
        [*map(str, command)], env=os.environ | too_long, capture_output=True, text=True
    )
    assert (job.returncode, job.stderr.count("\n")) == (1, 1), job.stderr
    assert "Ray could not start: " in job.stderr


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
