"""One client cannot keep the others waiting."""

import json
import socket
import threading
import time
import weakref
from contextlib import closing

import httpx
import pytest
from gradio_client import Client
from support import PROMPTS, ROOT, until

import unmask
from unmask.engine.scheduler import Scheduler
from unmask.models.backends.native.transformer import Transformer
from unmask.web.limits import LIMITS, admit
from unmask.web.worker import Busy, Worker

LONG = {"length": 256, "steps": 256, "early_stop": False}
SHORT = {"length": 16, "steps": 4, "seed": 1}


@pytest.fixture(scope="module")
def client(served):
    return Client(served, verbose=False, analytics_enabled=False, max_workers=100)


def have_ceased(forwards):
    def quiet():
        paid = len(forwards.seen)
        time.sleep(0.5)
        return len(forwards.seen) == paid

    return until(quiet) and len(forwards.seen) < 60


@pytest.mark.parametrize("name", ["/answer", "/decode"])
def test_a_cancel_stops_the_forwards(client, forwards, name):
    forwards.pause = 0.1
    job = client.submit(PROMPTS[1], LONG, api_name=name)
    until(lambda: len(forwards.seen) > 2)
    job.cancel()
    assert have_ceased(forwards)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/completions", {"prompt": "Hi", **LONG}),
        ("/v1/completions", {"prompt": "Hi", "stream": True, **LONG}),
        ("/gradio_api/run/answer", {"data": ["Hi", LONG]}),
        ("/gradio_api/call/answer", {"data": ["Hi", LONG]}),
    ],
    ids=["openai", "stream", "run", "call"],
)
def test_a_disconnect_stops_the_forwards(served, forwards, path, body):
    forwards.pause, content, method = 0.1, json.dumps(body), "POST"
    if "/call/" in path:
        path, content, method = (
            f"{path}/{httpx.post(served + path, json=body).json()['event_id']}",
            "",
            "GET",
        )
    head = f"Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(content)}"
    with socket.create_connection(("127.0.0.1", httpx.URL(served).port)) as connection:
        connection.sendall(f"{method} {path} HTTP/1.1\r\n{head}\r\n\r\n{content}".encode())
        until(lambda: len(forwards.seen) > 2)
    assert have_ceased(forwards)


def test_a_short_request_does_not_wait_for_a_wide_lattice(guided, monkeypatch):
    from decoding.choosing.lattice.chain import Lattice

    stuck, released, draw = threading.Event(), threading.Event(), Lattice.draw_path

    def slow_when_wide(lattice, *arguments):
        if lattice.log_probs.shape[1] > 16:
            stuck.set()
            released.wait(60)
        return draw(lattice, *arguments)

    monkeypatch.setattr(Lattice, "draw_path", slow_when_wide)
    worst, engine = (
        json.loads((ROOT / "tests/inputs/worst_request.json").read_text()),
        guided._engine,
    )
    worker = Worker(engine)
    heavy = worker.frames([admit(engine, worst["prompt"], worst["settings"])], released.is_set)
    threading.Thread(target=list, args=[heavy]).start()
    assert stuck.wait(60)
    *_, (_, last) = worker.frames([admit(engine, PROMPTS[2], SHORT)])
    released.set()
    assert last["result"]["text"] == guided.generate(PROMPTS[2], **SHORT).text


def test_many_long_samples_leave_room_for_a_short_request(guided):
    worker = Worker(guided._engine, {"batch_tokens": 4000})
    long = admit(guided._engine, "Hi", {"preset": "llada", "length": 400, "min_tokens": 400})
    with closing(worker.frames(long.copies(16))) as heavy:
        next(heavy)
        assert not worker.engine.scheduler._quick.waiting
        *_, (_, last) = worker.frames([admit(guided._engine, PROMPTS[2], SHORT)])
    assert last["result"]["text"] == guided.generate(PROMPTS[2], **SHORT).text


def test_an_idle_worker_has_no_thread_and_starts_again(guided, monkeypatch):
    monkeypatch.setattr("unmask.engine.scheduler._IDLE_SECONDS", 0.05)
    monkeypatch.setattr(guided._engine, "scheduler", Scheduler(guided._engine.model))
    worker, before = Worker(guided._engine), {*threading.enumerate()}
    for _ in range(2):
        assert [*worker.frames([admit(guided._engine, "Hi", SHORT)])][-1][1]["result"]
        for thread in {*threading.enumerate()} - before:
            thread.join(30)
            assert not thread.is_alive()


def test_the_batch_stays_within_its_budget(guided, forwards):
    request = admit(guided._engine, "Hi", SHORT | {"cache": "dual"})
    tokens = len(request.encoded.before) + 16
    ended = [*Worker(guided._engine, {"batch_tokens": 2 * 3 * tokens}).steps(request.copies(8))]
    assert (len(ended), max(len(passes) for passes, _ in forwards.seen)) == (8, 3)


def test_an_unread_answer_holds_no_keys_and_values(guided, monkeypatch):
    stores, forward = [], Transformer.__call__

    def watched(model, passes):
        stores.extend(weakref.ref(one.cache) for one in passes)
        return forward(model, passes)

    monkeypatch.setattr(Transformer, "__call__", watched)
    request, worker = admit(guided._engine, "Hi", SHORT | {"cache": "dual"}), Worker(guided._engine)
    with closing(worker.steps(request.copies(4))) as paused:
        next(paused)
        assert until(lambda: len(stores) == 4 * 4 and not any(one() for one in stores), 20)


def test_a_cancel_allows_no_further_forward(guided, forwards):
    request = admit(guided._engine, "Hi", LONG)
    assert not [*Worker(guided._engine).steps([request], lambda: len(forwards.seen) > 2)]
    assert len(forwards.seen) == 3


def test_a_full_server_says_so_on_any_route_and_recovers(guided):
    worker, request = Worker(guided._engine), admit(guided._engine, "Hi", {"length": 2})
    held = [
        worker.frames([request]) for _ in range(LIMITS["concurrent_requests"] + LIMITS["queue"])
    ]
    assert all(map(next, held))
    with pytest.raises(Busy):
        next(worker.frames([request]))
    held.pop().close()
    assert next(worker.frames([request]))


def test_paused_calls_keep_nobody_else_out(client, served):
    asked = {"max_new_tokens": 8, "num_steps": 8, "early_stopping": False, "pause_per_step": 0.5}
    jobs = [client.submit(**asked, api_name="/generate") for _ in range(80)]
    until(lambda: sum(job.done() for job in jobs) > 20)
    other = Client(served, verbose=False, analytics_enabled=False)
    assert other.predict(PROMPTS[2], SHORT, api_name="/answer")["text"]
    assert other.predict(api_name="/describe")["limits"]["paused_requests"] == 8
    failures = {str(job.exception()) for job in jobs if job.exception()}
    assert ["pause_per_step" in failure for failure in failures] == [True]


@pytest.mark.parametrize(
    "settings",
    [
        json.loads((ROOT / "tests/inputs/huge_seed.json").read_text())["settings"],
        {"remask": 2**70},
        {"tables": "\ud800"},
        {"\ud800": 1},
        {"json_schema": {"maximum": 2**70}},
    ],
    ids=ascii,
)
def test_what_could_not_be_written_back_is_refused_in_a_sentence(served, settings):
    url = f"{served}/gradio_api/call/answer"
    content, typed = json.dumps({"data": ["Hi", settings]}), {"Content-Type": "application/json"}
    events = httpx.get(
        f"{url}/{httpx.post(url, content=content, headers=typed).json()['event_id']}"
    ).text
    assert events.startswith("event: error")
    assert ascii([*settings][-1]).strip("'\\") in events


@pytest.mark.parametrize("declared", [True, False])
def test_an_oversized_body_is_refused_unread(served, declared):
    if declared:  # and never sent
        with socket.create_connection(
            ("127.0.0.1", httpx.URL(served).port), timeout=20
        ) as connection:
            connection.sendall(
                b"POST /gradio_api/queue/join HTTP/1.1\r\n"
                b"Host: localhost\r\nContent-Length: 30000000\r\n\r\n"
            )
            assert b" 413 " in connection.recv(100)
    else:
        reply = httpx.post(f"{served}/v1/completions", content=iter([b" " * 10**6] * 3))
        assert (reply.status_code, "2 MB" in reply.json()["error"]["message"]) == (413, True)


@pytest.mark.parametrize("limit", [{"batch_tokens": 0}, {"run_seconds": -1}, {"run_seconds": "9"}])
def test_a_bad_limit_is_refused_before_serving(guided, limit):
    with pytest.raises(unmask.UnmaskError, match=f"{next(iter(limit))} must be"):
        guided.serve(block=False, limits=limit)
