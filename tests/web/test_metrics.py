"""What an operator sees: request ids, log lines, metrics and health."""

import logging
import re
from unittest.mock import Mock

import httpx
import pytest
from gradio_client import Client
from prometheus_client.parser import text_string_to_metric_families
from puppet import Puppet
from support import LLADA, MASK, free_port, until

import unmask
from unmask import UnmaskError

CHAT = {"messages": [{"role": "user", "content": "Count my secret owls."}], "max_tokens": 6}
ENDLESS = {"input": "Hi", "length": 1024, "steps": 1024, "min_tokens": 1024, "stream": True}


def metrics(url):
    """Returns each sample by its name, and by its finish reason if it has one."""
    families = text_string_to_metric_families(httpx.get(f"{url}/metrics").text)
    return {
        f"{one.name} {one.labels.get('finished_reason', '')}".strip(): one.value
        for family in families
        for one in family.samples
    }


def grown(url, before):
    return {name: value - before.get(name, 0) for name, value in metrics(url).items()}


def lines(caplog, part):
    return until(lambda: [line for line in caplog.messages if part in line])


@pytest.mark.parametrize("stream", [False, True])
def test_a_request_has_an_id_and_one_line_without_its_text(served, caplog, stream):
    caplog.set_level(logging.INFO, "unmask")
    whole = httpx.post(f"{served}/v1/chat/completions", json=CHAT).json()
    reply = httpx.post(f"{served}/v1/chat/completions?q=secret", json=CHAT | {"stream": stream})
    (line,) = lines(caplog, reply.headers["x-request-id"])
    usage, (run,) = whole["usage"], whole["unmask"]
    assert re.fullmatch(
        r'id=req_\w{24} route="POST /v1/chat/completions" status=200 seconds=[\d.]+ '
        f"prompt_tokens={usage['prompt_tokens']} tokens={usage['completion_tokens']} "
        f"forwards={run['forwards']} finish_reason={run['finish_reason']}",
        line,
    )


def test_a_refusal_is_logged_under_the_callers_id_and_on_one_line(served, caplog):
    caplog.set_level(logging.INFO, "unmask")
    reply = httpx.post(f"{served}/v1/a%0Ab", headers={"x-request-id": "mine-1"})
    assert reply.headers["x-request-id"] == "mine-1"
    assert lines(caplog, "mine-1")[0].startswith('id=mine-1 route="POST /v1/a%0Ab" status=404 ')
    odd = httpx.get(f"{served}/health", headers={"x-request-id": "a status=1"})
    assert odd.headers["x-request-id"].startswith("req_")


def test_the_metrics_agree_with_the_replies_of_both_apis(served, forwards, caplog):
    caplog.set_level(logging.INFO, "unmask")
    before = metrics(served)
    usage = httpx.post(f"{served}/v1/chat/completions", json=CHAT).json()["usage"]
    gradio = Client(served, verbose=False, analytics_enabled=False)
    result = gradio.predict(CHAT["messages"], {"length": 4}, api_name="/answer")
    expected = {
        "vllm:prompt_tokens_total": 2 * usage["prompt_tokens"],
        "vllm:generation_tokens_total": usage["completion_tokens"] + result["tokens"],
        "unmask:tokens_read_total": sum(len(p.ids) for passes, _ in forwards.seen for p in passes),
        "unmask:forwards_total": len(forwards.seen),
        "vllm:time_to_first_token_seconds_count": 2,
        "vllm:e2e_request_latency_seconds_count": 2,
    }
    assert grown(served, before).items() >= expected.items()
    joined, ran = lines(caplog, "/gradio_api/queue/join")
    assert (joined.split()[0], f" tokens={result['tokens']} " in ran) == (ran.split()[0], True)


def test_a_run_is_seen_while_it_runs_and_counted_when_it_is_cancelled(served, forwards, caplog):
    caplog.set_level(logging.INFO, "unmask")
    before, forwards.pause = metrics(served), 0.02
    with httpx.stream("POST", f"{served}/v1/responses", json=ENDLESS) as reply:
        now = metrics(served)
        assert (now["vllm:num_requests_running"], now["vllm:num_requests_waiting"]) == (1, 0)
        assert 0 < now["vllm:kv_cache_usage_perc"] <= 1
    until(lambda: grown(served, before).get("vllm:request_success_total abort") == 1)
    until(lambda: metrics(served)["vllm:num_requests_running"] == 0)
    (line,) = lines(caplog, reply.headers["x-request-id"])
    assert re.search(r"status=200 seconds=[\d.]+ finish_reason=cancelled$", line)


def test_a_fatal_device_error_fails_health_and_ends_the_server():
    model = Puppet()  # of its own, since the engine never runs again
    app = unmask.load(model, None, tokenizer=LLADA, mask_id=MASK).serve(free_port(), block=False)

    def status_after(fault):
        model.say = Mock(side_effect=fault)
        return httpx.post(f"{url}/v1/chat/completions", json=CHAT).status_code

    url = app.local_url.rstrip("/")
    try:
        assert status_after(MemoryError()) == 500  # which the next request may not meet
        assert httpx.get(f"{url}/health").status_code == 200
        assert status_after(RuntimeError("CUDA error: device-side assert triggered")) == 500
        assert status_after(None) == 503
        assert httpx.get(f"{url}/health").status_code == 503
        assert metrics(url)["vllm:request_success_total error"] == 3
        with pytest.raises(UnmaskError, match="device-side assert"):
            app.block_thread()
        assert not app.is_running
    finally:
        app.close()
