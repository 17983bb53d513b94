"""The real `spaces` package, against a scheduler on loopback."""

import json
import os
import shutil
import signal
import subprocess
import sys
import uuid
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import pytest
import twins
from gradio_client import Client
from gradio_client.exceptions import AppError
from support import (
    EOS,
    EOT,
    LLADA,
    MASK,
    PANGU,
    PROMPTS,
    ROOT,
    TABLES,
    LoopbackServer,
    encoder_twin,
    server_process,
    twin,
    until,
)

import unmask
from unmask.engine.plain_frames import plain_frames
from unmask.web.limits import LIMITS, admit
from unmask.web.reservation import reservation

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="ZeroGPU's client needs Linux")
SHORT = {"length": 16, "steps": 4, "seed": 1}
LONG = {"length": 256, "steps": 256, "early_stop": False}


class Scheduler(LoopbackServer):
    def __init__(self):
        super().__init__()
        self.started, self.pids = False, []  # only a cold worker reports its pid
        self.reset()

    def reset(self):
        self.warm, self.quota, self.asked, self.released = True, 120, [], []

    def answer(self, method, path, query, body):
        self.started |= path == "/startup-report"
        if path == "/allow":
            self.pids.append(int(query["pid"]))
        if path == "/release":
            self.released.append(query["fail"].lower() == "true")
        if path != "/schedule":
            return 200, {}
        self.asked.append(int(query["durationSeconds"]))
        if self.asked[-1] > self.quota:
            return 429, {"left": self.quota, "wait": 3600}
        token = uuid.uuid4().hex
        return 200, {"idle": self.warm, "nvidiaIndex": 0, "nvidiaUUID": "0", "allowToken": token}


@contextmanager
def launched(home, model, tables):
    with (
        Scheduler() as scheduler,
        server_process(
            ROOT / "tests/zerogpu_app.py",
            HOME=home,
            PYTHONPATH=ROOT,  # or tests/decoding, beside the script, would be imported
            SYSTEM="spaces",
            SPACES_ZERO_GPU="true",
            SPACES_ZERO_DEVICE_API_URL=scheduler.url,
            PAUSE_FILE=home / "pause",
            UNMASK_DEVICE="auto",
            UNMASK_DTYPE="float32",
            UNMASK_MODEL=model,
            UNMASK_SCORER=tables,
        ) as url,
    ):
        client = Client(url, verbose=False, analytics_enabled=False)
        yield SimpleNamespace(url=url, client=client, scheduler=scheduler, pause=home / "pause")


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    model, tables = (shutil.copytree(one, home / one.name) for one in (LLADA, TABLES))
    with launched(home, model, tables) as running:
        shutil.rmtree(model)  # ZeroGPU deletes cached files at launch
        shutil.rmtree(tables)
        yield running


@pytest.fixture
def space(running):
    running.scheduler.reset()
    yield running
    running.pause.unlink(missing_ok=True)
    granted = sum(seconds <= running.scheduler.quota for seconds in running.scheduler.asked)
    until(lambda: len(running.scheduler.released) == granted)


def ask(space, **settings):
    return space.client.predict(PROMPTS[1], SHORT | settings, api_name="/answer")


def test_cold_and_warm_workers_run_the_compiled_lattice(space, guided):
    settings = {"choice": "sample", "temperature": 1, "repetition": "risk", "order": "path_margin"}
    expected = guided.generate(PROMPTS[1], **SHORT, **settings).token_ids
    for space.scheduler.warm in (False, True, False):
        workers = len(space.scheduler.pids)
        assert ask(space, **settings)["token_ids"] == expected
        assert len(space.scheduler.pids) == workers + (not space.scheduler.warm)
    assert space.scheduler.started


def test_the_weights_were_packed_for_the_gpu(space):
    assert space.client.predict(api_name="/describe")["model"]["placement"] == "cuda in float32"
    (pack,) = space.pause.parent.rglob("tensors/*")
    assert pack.stat().st_size > sum(path.stat().st_size for path in LLADA.glob("*.safetensors"))


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llada2", "gemma", "byod"])
def test_experts_and_adapters_are_packed_and_restored(family, tmp_path):
    getattr(twins, family)(model := tmp_path / family)
    expected = unmask.load(model, None, "cpu").generate(PROMPTS[1], length=8, seed=1)
    with launched(tmp_path, model, "none") as space:
        found = space.client.predict(PROMPTS[1], {"length": 8, "seed": 1}, api_name="/answer")
    assert found["token_ids"] == expected.token_ids


@pytest.mark.slow
def test_every_reader_and_choice_keeps_its_tensors_on_the_device(tmp_path):
    base = {"length": 4, "steps": 4, "block_length": 2, "seed": 0, "early_stop": False}
    choices = [
        {"choice": "independent", "order": "entropy"},
        {"choice": "independent", "temperature": 1, "order": "margin"},
        {"choice": "independent", "temperature": 1, "top_p": 0.8, "top_k": 3},
        {"choice": "independent", "temperature": 1, "top_p": 0.8, "commit": "apd"},
        {"choice": "independent", "commit": "entropy", "regex": "[a-z ]+", "drafts": 3},
        {"choice": "viterbi", "preset": "fluent", "cfg_scale": 1},
        {"choice": "sample", "temperature": 1, "repetition": "risk", "remask": 1},
    ]
    caches = [{"cache": cache} for cache in ("none", "prefix", "dual")]
    twin(tmp_path / "shifted", "Dream", vocab_size=4096)  # wide enough for the two-stage top-k
    encoder_twin(tmp_path / "encoder")
    asked = [
        (
            str(LLADA),
            str(TABLES),
            [base | one for one in [*choices, *caches, {"commit": "verify"}]],
        ),
        (str(tmp_path / "shifted"), None, [base | one for one in choices[:5] + caches]),
        (str(PANGU), None, [base | one for one in choices[:2]]),
        (str(tmp_path / "encoder"), str(TABLES), [base | one for one in choices[5:]]),
    ]
    for family in ("sdar", "llada2", "nemotron", "gemma", "byod"):
        getattr(twins, family)(tmp_path / family)
        own = {"order": "autoregressive"} if family == "byod" else {}
        asked.append((str(tmp_path / family), None, [{"length": 6, "seed": 0} | own]))
    emulated = {"SPACES_ZERO_GPU": "true", "SPACES_ZERO_DEVICE_API_URL": "http://127.0.0.1:1"}
    printed = subprocess.check_output(
        [sys.executable, ROOT / "tests/emulation.py"],
        input=json.dumps(asked).encode(),
        env=os.environ | emulated | {"HOME": str(tmp_path), "PYTHONPATH": str(ROOT)},
    )
    found, planted = json.loads(printed)
    for (model, scorer, modes), answers in zip(asked, found, strict=True):
        pipe = unmask.load(model, scorer, "cpu")
        assert answers == [pipe.generate("Name a city.", **one).token_ids for one in modes]
    assert "Expected all tensors to be on the same device" in planted


def test_a_cold_first_forward_does_not_end_the_run(guided, monkeypatch):
    clock = iter([0, 6, 6, *[7] * 99])  # the first forward takes 6 of 10 s
    monkeypatch.setattr("unmask.engine.task.time", SimpleNamespace(monotonic=clock.__next__))
    *_, last = guided._engine.frames(guided._engine.prepare(PROMPTS[1], SHORT), deadline=10)
    assert last.result.finish_reason != "time"


def test_unseeded_visitors_get_different_samples(space):
    space.scheduler.warm = False
    first, second = (ask(space, seed=None, choice="sample", temperature=20) for _ in range(2))
    assert first["token_ids"] != second["token_ids"]


def test_a_shape_crosses_the_fork(space):
    space.scheduler.warm = False
    assert ask(space, one_of=["owl", "fox"], choice="viterbi")["text"] in ("owl", "fox")


def test_openais_routes_are_off_and_say_so(space):
    reply = httpx.post(f"{space.url}/v1/completions", json={"prompt": "Hi"})
    assert (reply.status_code, "ZeroGPU" in reply.text, space.scheduler.asked) == (501, True, [])


def test_a_bad_request_asks_for_no_gpu(space):
    with pytest.raises(AppError, match="steps"):
        ask(space, steps=0)
    assert not space.scheduler.asked


def test_an_error_crosses_the_fork_and_keeps_the_worker(space):
    space.pause.write_text("broken")
    with pytest.raises(AppError, match=r"ValueError: could not convert .*broken"):
        ask(space)
    space.pause.unlink()
    workers = len(space.scheduler.pids)
    assert ask(space)["text"]
    assert len(space.scheduler.pids) == workers


def test_a_quota_refusal_is_explained_and_a_small_request_still_fits(space):
    space.scheduler.quota = 10
    with pytest.raises(AppError, match=r"daily quota .* Fewer steps need less"):
        ask(space, **LONG)
    assert ask(space)["text"]


def test_the_run_ends_by_its_own_clock_with_a_partial_answer(space):
    space.pause.write_text("1")
    result = ask(space, steps=8, early_stop=False)
    assert (result["finish_reason"], MASK in result["token_ids"]) == ("time", True)
    assert result["seconds"] < space.scheduler.asked[0]


def test_the_time_that_the_weights_take_to_arrive_is_counted(space):
    space.scheduler.warm, loading = False, space.pause.with_name("loading")
    space.pause.write_text("0.3")
    loading.write_text("6")  # of the 7 s that are reserved, so a forward after them is the last
    try:
        result = ask(space, steps=8, early_stop=False)
    finally:
        loading.unlink()
    assert (space.scheduler.asked, result["finish_reason"], result["forwards"]) == ([7], "time", 1)


def test_a_default_request_stops_growing_at_the_end_of_a_block(space):
    space.pause.write_text("0.05")
    result = space.client.predict(
        PROMPTS[1], {"logit_bias": {str(EOS): -100, str(EOT): -100}}, api_name="/answer"
    )
    assert (result["finish_reason"], space.scheduler.asked[0] <= 20) == ("time", True)
    assert result["tokens"] > result["settings"]["length"]
    assert MASK not in result["token_ids"][: result["tokens"]]
    assert result["tokens"] % result["settings"]["block_length"] == 0


def test_edits_and_tools_cross_the_fork(space, guided):
    text, predict = "The old cat cat sleeps.", space.client.predict
    versions = predict(text, 4, 7, 2, {"seed": 1}, api_name="/rewrite")
    assert [v["text"] for v in versions] == [
        r.text for r in guided.rewrite(text, 4, 7, n=2, seed=1)
    ]
    doubts = predict(text, api_name="/proofread")
    assert [d["start"] for d in doubts] == [s.start for s in guided.proofread(text)]
    trace = predict(PROMPTS[1], SHORT, api_name="/trace")
    space.scheduler.warm = False
    branch = predict(trace, 1, {"0": "Oh"}, api_name="/branch")
    assert branch["runs"][0]["result"]["text"].startswith("Oh")
    tools = [{"type": "function", "function": {"name": "f"}}]
    assert ask(space, length=64, tools=tools, tool_choice="f")["tool_calls"] == [
        {"name": "f", "arguments": {}}
    ]


def test_a_prompt_is_limited_whatever_the_context(space):
    with pytest.raises(AppError, match="tokens, where this server takes 3,072"):
        space.client.predict("z" * 3500, api_name="/answer")


def test_cancelling_releases_the_gpu(space):
    space.pause.write_text("0.05")
    job = space.client.submit(PROMPTS[1], LONG, api_name="/decode")
    until(lambda: len(job.outputs()) >= 3)
    job.cancel()
    assert until(lambda: space.scheduler.released, seconds=8) == [False]  # the run takes 13 s
    assert ask(space)["forwards"] <= 4


def test_a_closed_tab_releases_the_gpu(space):
    space.pause.write_text("0.05")
    api, session = f"{space.url}/gradio_api", {"session_hash": "closing"}
    number = space.client._infer_fn_index("/decode", None)
    with httpx.stream("GET", f"{api}/heartbeat/closing"):
        httpx.post(f"{api}/queue/join", json={"data": ["Hi", LONG], "fn_index": number, **session})
        with httpx.stream("GET", f"{api}/queue/data", params=session) as events:
            next(line for line in events.iter_lines() if "process_generating" in line)
    assert until(lambda: space.scheduler.released, seconds=8) == [False]


def test_a_killed_worker_is_explained_and_the_next_request_works(space):
    space.pause.write_text("0.05")
    job = space.client.submit(PROMPTS[1], LONG, api_name="/decode")
    until(job.outputs)
    os.kill(space.scheduler.pids[-1], signal.SIGKILL)
    with pytest.raises(AppError, match="ZeroGPU could not finish"):
        job.result()
    assert ask(space)["text"]


def test_a_pause_does_not_hold_the_gpu(space):
    asked = {"max_new_tokens": 8, "num_steps": 8, "early_stopping": False, "pause_per_step": 1}
    job = space.client.submit(**asked, api_name="/generate")
    until(lambda: space.scheduler.released)
    assert len(job.outputs()) < 6
    job.cancel()


def test_only_plain_data_crosses_the_fork(guided):
    request = admit(guided._engine, PROMPTS[1], {"repetition": "risk", "length": 8})
    for message in (request.to_dict(), *plain_frames(guided._engine, request)):
        assert json.loads(json.dumps(message, allow_nan=False)) == message


def test_the_reservation_follows_the_request(guided, monkeypatch):
    checkpoint = guided._engine.checkpoint
    sizes = {"hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 32}
    monkeypatch.setattr(checkpoint, "dimensions", checkpoint.dimensions.model_copy(update=sizes))

    monkeypatch.setattr("unmask.web.reservation.booked_seconds", lambda seconds: 1.5 * seconds)

    def charged(**settings):  # ZeroGPU multiplies by 1.5
        return 1.5 * reservation(guided._engine, [admit(guided._engine, PROMPTS[0], settings)])

    assert charged(length=32) < charged() < 20 < charged(max_length=1024)
    assert charged() < charged(preset="llada") < charged(preset="llada", length=512)
    assert charged(length=1024, steps=1024, cfg_scale=1) == 1.5 * LIMITS["gpu_seconds"] < 120
