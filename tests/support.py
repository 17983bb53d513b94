import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest
import torch
import transformers

ROOT = Path(__file__).parent.parent
REFERENCE = ROOT / "tests/reference"
LLADA, PANGU, TABLES = REFERENCE / "tiny-llada", REFERENCE / "tiny-pangu", REFERENCE / "tables"
MASK, EOS, EOT = 495, 492, 498  # of tiny-llada
TINY = {
    "vocab_size": 512,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
PROMPTS = [
    "Name a city.",
    "Tell me about the cat.",
    "Count from 2 to 7.",
    "Name three colours.",
    "Say owl three times.",
]


def unavailable(reason):
    """Skips on a machine with no browser or network, but never in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines()]


def cases(*names):
    found = [case for name in names for case in read_lines(REFERENCE / f"cases/{name}.jsonl")]
    return [pytest.param(case, id=case["name"]) for case in found]


def scripted(probabilities, size=16, prompt_length=1):
    """A denoiser from `probabilities(answer ids)` -> one {id: p} a position; the rest is spread."""

    def logits_fn(ids):
        logits = torch.zeros(*ids.shape, size)
        for row, sequence in zip(logits, ids.tolist(), strict=True):
            for i, stated in enumerate(probabilities(sequence[prompt_length:]), prompt_length):
                row[i] = (1 - sum(stated.values())) / (size - len(stated))
                row[i, list(stated)] = torch.tensor(list(stated.values()))
                row[i] = row[i].log()
        return logits

    return logits_fn


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def twin(folder, model_type, **sizes):
    """Saves a random model from transformers under this type, with tiny-llada's tokens."""
    parent = {"Dream": "qwen2", "a2d-qwen3": "qwen3"}.get(model_type, model_type)
    rope = {"rope_type": "default", "rope_theta": 1e6}
    if parent == "llama":
        rope |= {"rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 32}
        rope |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
    sizes = {
        **TINY,
        "max_position_embeddings": 256,
        **({"head_dim": 32, "tie_word_embeddings": True} if parent == "qwen3" else {}),
        **sizes,
    }
    config = transformers.AutoConfig.for_model(
        parent, rope_parameters=rope, bos_token_id=491, eos_token_id=EOS, **sizes
    )
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    generator = torch.Generator().manual_seed(0)
    for name, parameter in model.named_parameters():  # biases and norms too
        parameter.data = torch.randn(parameter.shape, generator=generator) / 5 + ("norm" in name)
    model.save_pretrained(folder)
    edit_json(folder / "config.json", model_type=model_type, mask_token_id=MASK)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(LLADA / name, folder)
    return model


def encoder_twin(folder):
    """Saves a random masked language model, with tiny-llada's tokens."""
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=512, num_hidden_layers=1, pad_token_id=EOS, **sizes)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = transformers.BertForMaskedLM(config).eval()
    model.save_pretrained(folder)
    edit_json(folder / "config.json", mask_token_id=MASK)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(LLADA / name, folder)
    return model


class LoopbackServer(ThreadingHTTPServer):
    """`answer` gives a status, bytes or a JSON value, and perhaps headers."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers["Content-Length"] or 0))
        query = dict(parse_qsl(url.query))
        status, content, *more = self.server.answer(self.command, unquote(url.path), query, body)
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        headers = {"Content-Type": "application/json", "Content-Length": len(content)}
        for name, value in (headers | dict(*more)).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = respond

    def log_message(self, *_):
        pass


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def server_process(*arguments, cwd=ROOT, **environment):
    """Python with these arguments, serving tiny-llada. Gives its address."""
    port = free_port()
    loaded = {"UNMASK_MODEL": LLADA, "UNMASK_SCORER": TABLES, "UNMASK_DEVICE": "cpu"}
    added = loaded | {"GRADIO_SERVER_PORT": port, "OMP_NUM_THREADS": 1} | environment
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            cwd=cwd,
            env=os.environ | {name: str(value) for name, value in added.items()},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        said = Path(log.name).read_text
        try:
            until(lambda: process.poll() is not None or "Serving on" in said(), seconds=120)
            assert process.poll() is None, said()
            yield f"http://127.0.0.1:{port}"
        finally:
            with suppress(ProcessLookupError):  # the group, so that no forked worker is left
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            print(said())
