"""A copied command, pasted into a real interactive bash."""

import os
import pty
import subprocess
import sys
import threading
from contextlib import suppress

import pytest
from support import PROMPTS

from unmask.runs import snippets

TEXTS = [
    "Hi\x15touch ran\n",  # Ctrl-U erases the line, and the opening quote with it
    "Hi\x03touch ran\r",
    "a\tb\x1b[201~\x7f\x04",
    "two\nlines !! and !$\n^a^b",
    'it\'s "$HOME" `touch ran` \\x41 !!',
    "it's\n\\' $(touch ran) !!",
    "café 蜜 🐝 \x85\x9b\u202e",
    "\x0141",
]


def pasted(text, folder, locale):
    """The arguments of each `unmask` that the text runs, when it is typed at a prompt."""
    recorder = "unmask() { printf '%s\\0' \"$@\" '<end>' >> arguments; }\n"
    (folder / "bashrc").write_text(recorder)
    ours, theirs = pty.openpty()
    environment = {"PATH": os.defpath, "HOME": str(folder), "TERM": "xterm", "LC_ALL": locale}
    shell = subprocess.Popen(
        ["bash", "--rcfile", "bashrc", "-i"],
        cwd=folder,
        env=environment,
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        start_new_session=True,
    )
    os.close(theirs)

    def discard_the_echo():
        with suppress(OSError):
            while os.read(ours, 4096):
                pass

    os.read(ours, 1)  # the shell has started
    threading.Thread(target=discard_the_echo, daemon=True).start()
    try:
        os.write(ours, f"{text}\nexit\n".encode())
        shell.wait(timeout=30)
    finally:
        shell.kill()
        os.close(ours)
    calls = (folder / "arguments").read_bytes().decode().split("<end>\0")[:-1]
    return [call.split("\0")[:-1] for call in calls]


@pytest.fixture(scope="module")
def run(guided):
    return guided.trace(PROMPTS[0], length=4, steps=1)._recorded


def asking(run, prompt):
    return run | {"messages": [{"role": "user", "content": prompt}]}


@pytest.mark.skipif(sys.platform != "linux", reason="It needs a recent bash.")
@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_pasted_text_stays_text(run, tmp_path, locale):
    runs = [asking(run, text) | {"infill": text} for text in TEXTS]
    calls = pasted(snippets.as_command(runs), tmp_path, locale)
    assert [call[-3:] for call in calls] == [[f"--infill={text}", "--", text] for text in TEXTS]
    assert not (tmp_path / "ran").exists()


def test_a_prompt_that_cannot_be_an_argument_goes_as_json(run):
    assert '"content": "-"' in snippets.as_command([asking(run, "-")])
    assert r'"content": "a\u0000b"' in snippets.as_command([asking(run, "a\0b")])
    assert "NUL" in snippets.as_command([run | {"infill": "a\0[MASK]"}])
