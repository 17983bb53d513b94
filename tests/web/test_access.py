"""Who may call a server. Other hosts and sites appear only in the headers of loopback requests."""

import re
from contextlib import contextmanager

import httpx
import pytest
from gradio_client import Client
from support import free_port, twin

import unmask
from unmask import UnmaskError
from unmask.engine.engine import Engine

CHAT = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2}
ANSWER = {"data": ["Hi", {"length": 2}]}
KEY = {"Authorization": "Bearer k"}


@contextmanager
def serving(pipe, **options):
    app = pipe.serve(free_port(), block=False, **options)
    try:
        with httpx.Client(base_url=app.local_url, timeout=30) as http:
            http.app = app
            yield http
    finally:
        app.close()


@pytest.fixture(scope="module")
def locked(guided):
    with serving(guided, api_key="k") as http:
        yield http


def test_a_key_guards_gradios_calls(locked, forwards):
    asked = {"prompt": "Hi", "settings": {"length": 2}}
    for headers in ({}, {"Authorization": "Bearer wrong"}):
        reply = locked.post("/gradio_api/call/v2/answer", json=asked, headers=headers)
        assert (reply.status_code, forwards.seen) == (401, [])
    ticket = locked.post("/gradio_api/call/v2/answer", json=asked, headers=KEY).json()["event_id"]
    assert "event: complete" in locked.get(f"/gradio_api/call/answer/{ticket}", headers=KEY).text


def test_only_the_login_form_and_health_are_open(locked, guided):
    paths = {*locked.app.server_app.openapi()["paths"], "/metrics", "/infill", "/v1/models", "/"}
    assert {"/gradio_api/queue/join", "/monitoring/summary", "/config"} <= paths
    answered = set()
    for path in {re.sub(r"\{.*?\}", "x", path) for path in paths} | {"/health"}:
        for method in ("GET", "POST"):
            reply = locked.request(method, path)
            assert guided.model_name not in reply.text
            if reply.status_code not in (401, 404, 405):
                answered.add(path.rstrip("/"))
    expected = "", "/login", "/logout", "/theme.css", "/favicon.ico", "/manifest.json", "/health"
    assert answered <= {*expected, "/gradio_api/startup-events"}
    assert {"", "/health"} <= answered


def test_the_page_asks_for_the_key(locked):
    with httpx.Client(base_url=locked.base_url) as browser:
        assert "the API key as password" in browser.get("/").text
        assert browser.post("/login", data={"username": "me", "password": "é"}).status_code == 400
        assert browser.get("/config").status_code == 401
        assert browser.post("/login", data={"username": "me", "password": "k"}).status_code == 200
        assert browser.post("/gradio_api/run/answer", json=ANSWER).status_code == 200


def test_gradios_client_sends_the_key(locked, guided):
    client = Client(str(locked.base_url), auth=("any", "k"), verbose=False, analytics_enabled=False)
    assert client.predict(api_name="/describe")["model"]["name"] == guided.model_name


@pytest.mark.parametrize("origin", [{}, {"Origin": "http://site.test:7860"}])
def test_a_loopback_server_answers_only_to_loopback_names(served, forwards, origin):
    headers = {"Host": "site.test:7860", **origin}
    reply = httpx.post(f"{served}/gradio_api/run/answer", json=ANSWER, headers=headers)
    assert (reply.status_code, "--allow-host" in reply.text, forwards.seen) == (403, True, [])
    assert httpx.get(f"{served}/config", headers=headers).status_code == 403
    for host in ("localhost:1", "127.0.0.1", "[::1]:7860", "app.localhost"):
        assert httpx.get(f"{served}/health", headers={"Host": host}).status_code == 200


def test_no_file_is_stored_or_served(served):
    reply = httpx.post(f"{served}/gradio_api/upload", files={"files": b"a" * 900_000})
    assert (reply.status_code, reply.json()["error"]["code"]) == (404, "not_found")
    assert httpx.get(f"{served}/gradio_api/file=README.md").status_code == 404


def test_the_owner_may_name_hosts_and_origins(guided):
    named = {"allow_hosts": ["site.test"], "allow_origins": ["app://notes", "vscode-webview://*"]}
    with serving(guided, api_key="k", **named) as http:
        for origin in ("app://notes", "vscode-webview://1a2b", "app://notes2"):
            asks = {"Origin": origin, "Access-Control-Request-Method": "POST"}
            asks["Access-Control-Request-Headers"] = "authorization"
            preflight = http.options("/v1/chat/completions", headers=asks)
            reply = http.post("/v1/chat/completions", json=CHAT, headers=KEY | {"Origin": origin})
            allowed = [one.headers.get("access-control-allow-origin") for one in (preflight, reply)]
            expected = (403, [None] * 2) if origin == "app://notes2" else (200, [origin] * 2)
            assert (reply.status_code, allowed) == expected
        assert http.get("/v1/models", headers={"Origin": "app://notes"}).status_code == 401
        for origin, status in (("https://site.test", 200), ("https://other.test", 403)):
            headers = KEY | {"Host": "site.test", "Origin": origin}
            reply = http.post("/gradio_api/run/answer", json=ANSWER, headers=headers)
            assert reply.status_code == status


@pytest.mark.parametrize(
    "options",
    [
        {"allow_origins": ["notes"]},
        {"allow_hosts": "ab"},
        {"allow_hosts": ["a:80"]},
        {"api_key": ""},
    ],
    ids=str,
)
def test_a_mistaken_guard_is_refused(guided, options):
    with pytest.raises(UnmaskError, match=r"such as|empty"):
        guided.serve(block=False, **options)


@pytest.mark.parametrize(
    ("options", "is_private"),
    [
        ({}, True),
        ({"allow_hosts": ["site.test"]}, False),
        ({"allow_origins": ["*"]}, False),
        ({"allow_hosts": ["site.test"], "api_key": "k"}, True),
    ],
    ids=["loopback", "proxy", "origins", "key"],
)
def test_strangers_never_share_a_cache_scope(guided, monkeypatch, options, is_private):
    scopes, work = [], Engine.work

    def noting(engine, request, watched):
        scopes.append(request.cache_scope)
        return work(engine, request, watched)

    monkeypatch.setattr(Engine, "work", noting)
    with serving(guided, **options) as http:
        for more in ({"n": 2}, {}, *({"prompt_cache_key": key} for key in "aab")):
            http.post("/v1/chat/completions", json=CHAT | more, headers=KEY).raise_for_status()
        one, other = (
            Client(str(http.base_url), headers=KEY, verbose=False, analytics_enabled=False)
            for _ in range(2)
        )
        for client, name in ((one, "/answer"), (one, "/decode"), (other, "/answer")):
            client.predict(*ANSWER["data"], api_name=name)
    first_of_each = [0, 0, 0, 3, 3, 5, 0, 0, 0] if is_private else [0, 0, 2, 3, 3, 5, 6, 6, 8]
    assert [*map(scopes.index, scopes)] == first_of_each
    assert ("" in scopes) == is_private  # the scope of the library's own calls


def test_only_a_prompts_owner_is_told_that_it_was_cached(tmp_path):
    twin(tmp_path, "llama")
    chat = CHAT | {"messages": [{"role": "user", "content": "The old cat sleeps. " * 12}]}

    def cached(**more):
        usage = http.post("/v1/chat/completions", json=chat | more).json()["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"] > 0

    with serving(unmask.load(tmp_path, None, "cpu"), allow_hosts=["site.test"]) as http:
        assert [cached(), cached()] == [False, False]
        assert [cached(prompt_cache_key=key) for key in "aba"] == [False, False, True]
