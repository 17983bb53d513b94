"""A server's limits and defaults, its memory, and how it stops."""

import gc
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import openai
import psutil
import pytest
from gradio_client import Client
from gradio_client.exceptions import AppError
from support import PROMPTS, ROOT, free_port, server_process, until

from decoding.steps import Prediction
from unmask import UnmaskError
from unmask.engine.costs import bytes_a_token
from unmask.engine.plain_frames import plain_frames
from unmask.text.holes import Holes
from unmask.web.app import launch
from unmask.web.worker import Worker

ENDLESS = {"length": 1024, "steps": 1024, "min_tokens": 1024}


def test_a_prompt_may_be_as_long_as_the_context_unless_a_limit_says_less(guided):
    long = "z" * 3500
    assert len(Worker(guided._engine).admit(long, {}).encoded.before) > 3500
    assert Worker(guided._engine).admit(None, {}, Holes([long, "."], [4])).settings.length > 3500
    strict = Worker(guided._engine, limits={"prompt_tokens": 3000})
    for prompt, infill in ((long, None), (None, f"{long}[MASK]")):
        with pytest.raises(UnmaskError, match="tokens, where this server takes 3,000"):
            strict.admit(prompt, {}, infill)


@pytest.mark.parametrize("settings", [{}, {"preset": "llada"}, {"max_length": 500}, {"steps": 4}])
def test_no_answer_outgrows_a_lowered_limit(guided, settings):
    request = Worker(guided._engine, limits={"length": 40}).admit("Hi", settings)
    assert request.settings.cap == 40
    assert ["lowered" in notice for notice in request.notices] == [True] * (
        "max_length" in settings
    )


def test_a_limit_can_be_raised(guided):
    worker = Worker(guided._engine, limits={"length": 2000})
    assert worker.admit("Hi", {"length": 2000}).settings.length == 2000


DEFAULTS = {"length": 24, "max_length": 64, "steps": 6, "choice": "viterbi", "stop": ["x"]}


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ({}, DEFAULTS),
        ({"preset": "balanced", "steps": 3}, DEFAULTS | {"steps": 3}),
        ({"max_length": 8}, {"length": 8, "max_length": 8, "steps": 6}),
        ({"length": 100}, {"length": 100, "max_length": None}),
        ({"temperature": 1}, {"choice": "sample"}),
        ({"one_of": ["a"]}, {"stop": []}),
        ({"preset": "llada"}, {"length": 128, "choice": "independent", "stop": []}),
    ],
    ids=str,
)
def test_the_servers_defaults_give_way_to_a_request(guided, asked, expected):
    worker = Worker(guided._engine, defaults=DEFAULTS)
    assert worker.admit("Hi", asked).settings.model_dump().items() >= expected.items()
    assert worker.admit(None, {}, "The[MASK*2].").settings.steps == 6


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--limit", "length"], "NAME=NUMBER"),
        (["--limit", "lenght=3"], "no limit 'lenght'"),
        (["--limit", "length=0"], "above 0"),
        (["--settings", "absent.toml"], "absent.toml"),
    ],
)
def test_bad_flags_are_refused_before_a_model_is_loaded(cli, flags, cause):
    status = 2 if "NAME" in cause else 1
    assert cause in cli("serve", "--model", "/absent", *flags, status=status).err


def test_defaults_that_the_server_would_refuse_stop_its_start(guided):
    with pytest.raises(UnmaskError, match="length may be at most 1,024"):
        Worker(guided._engine, defaults={"length": 2000})


def test_logits_and_growth_count_in_the_batchs_memory(guided, forwards, monkeypatch):
    engine, settings = guided._engine, {"length": 32, "steps": 2, "cache": "dual"}
    request = Worker(engine).admit("Hi", settings)
    logits = 32 * 512 * 4 * 3  # the model's own, and two working copies
    keys_and_values = (len(request.encoded.before) + 32) * bytes_a_token(engine.model)
    monkeypatch.setattr(engine.scheduler, "memory", 3 * (keys_and_values + logits))
    assert len([*Worker(engine).steps(request.copies(8))]) == 8
    assert max(len(passes) for passes, _ in forwards.seen) == 3

    growing = Worker(engine).admit("Hi", settings | {"max_length": 900})
    room = engine.footprint(growing).cache_tokens / (len(request.encoded.before) + 900)
    assert 1 <= room <= 1.15


def test_a_client_that_stops_reading_holds_little_memory_and_loses_no_frame(guided, forwards):
    worker = Worker(guided._engine)
    settings = {"preset": "llada", "length": 96, "block_length": 96, "early_stop": False}
    request = worker.admit(PROMPTS[1], settings)
    gc.collect()
    before = sum(type(one) is Prediction for one in gc.get_objects())
    with closing(worker.frames([request])) as frames:
        first = next(frames)
        until(lambda: len(forwards.seen) == 96 and not worker.engine.scheduler.stats().running)
        held = sum(type(one) is Prediction for one in gc.get_objects()) - before
        arrived = [frame for _, frame in (first, *frames)]
    assert held < 8 * 96  # of the 96 * 97 / 2 that the steps have
    for frame, expected in zip(arrived, plain_frames(guided._engine, request), strict=True):
        for name in ("token_ids", "pieces", "predictions", "text"):
            assert frame[name] == expected[name]


def running_clients(url, pool):
    """Each has begun, or soon will. Gives the futures of their errors."""
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="unused")
    asked = {"model": "any", "extra_body": ENDLESS}
    gradio = Client(url, verbose=False, analytics_enabled=False)
    job = gradio.submit("Hi", ENDLESS, api_name="/decode")
    return [
        pool.submit(client.completions.create, prompt="Hi", **asked),
        pool.submit(list, client.completions.create(prompt="Hi", stream=True, **asked)),
        pool.submit(list, client.responses.create(input="Hi", stream=True, **asked)),
        until(job.outputs) and job,
    ]


def assert_all_were_told(clients):
    for client, kind in zip(clients, [openai.APIError] * 3 + [AppError], strict=True):
        with pytest.raises(kind, match="The server is shutting down"):
            client.result(timeout=60)


def test_closing_tells_the_running_clients(guided, forwards):
    forwards.pause, app = 0.05, launch(guided._engine, port=free_port())
    with ThreadPoolExecutor() as pool:
        try:
            clients = running_clients(app.local_url.rstrip("/"), pool)
            until(lambda: app.worker.engine.scheduler.stats().running == 4)
        finally:
            app.close()
        assert_all_were_told(clients)


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_the_command_takes_its_flags_and_tells_its_clients_of_a_signal(stop, tmp_path):
    # A shell starts background jobs with SIGINT ignored, and the server would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    (saved := tmp_path / "defaults.json").write_text(json.dumps({"seed": 7}))
    flags, before = ["--settings", saved, "--limit", "samples=2"], psutil.Process().children()
    with server_process(ROOT / "app.py", *flags) as url, ThreadPoolExecutor() as pool:
        (server,) = (one for one in psutil.Process().children() if one not in before)
        gradio = Client(url, verbose=False, analytics_enabled=False)
        assert gradio.predict("Hi", {"length": 4}, api_name="/answer")["settings"]["seed"] == 7
        assert gradio.predict(api_name="/describe")["limits"]["samples"] == 2
        clients = running_clients(url, pool)
        os.kill(server.pid, stop)
        assert_all_were_told(clients)
        assert server.wait(60) == 0
