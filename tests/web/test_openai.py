"""OpenAI's routes, through the real `openai` package."""

import json
import math
from concurrent.futures import ThreadPoolExecutor

import httpx
import jsonschema
import openai
import pytest
from support import PROMPTS, free_port
from test_constraints import PERSON

from unmask.web.app import launch

COUNT = [{"role": "user", "content": PROMPTS[2]}]


@pytest.fixture(scope="module")
def client(served):
    return openai.OpenAI(base_url=f"{served}/v1", api_key="unused", max_retries=0)


def chat(client, messages=COUNT, **more):
    return client.chat.completions.create(
        model="any", messages=messages, **{"max_tokens": 24} | more
    )


def test_a_chat_equals_the_library(client, guided, served):
    parts = [{"type": "text", "text": PROMPTS[2]}]
    asked = [{"role": "developer", "content": "Be kind."}, {"role": "user", "content": parts}]
    reply = chat(
        client, asked, temperature=0, tools=[], presence_penalty=0, extra_body={"steps": 6}
    )
    plain = [{"role": "system", "content": "Be kind."}, *COUNT]
    expected, request = (
        guided.generate(plain, length=24, steps=6),
        guided._engine.prepare(plain, {}),
    )
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == (
        expected.text,
        "stop",
    )
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (
        len(request.framing.before),
        expected.tokens,
    )
    assert (
        chat(client, max_tokens=None, max_completion_tokens=3).choices[0].finish_reason == "length"
    )
    assert [model.id for model in client.models.list()] == [guided.model_name] == [reply.model]
    assert httpx.get(f"{served}/health").status_code == 200


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"stop": [", 5", "never"], "extra_body": {"preset": "autoregressive"}},
        {"extra_body": {"preset": "revise", "block_length": 8}, "temperature": 2},
        {"extra_body": {"preset": "verify"}, "n": 3},
        {"extra_body": {"preset": "autoregressive", "regex": "蜂 🐝+ é"}},
    ],
    ids=lambda more: json.dumps(more)[:50],
)
def test_a_stream_adds_up_to_the_whole_answer(client, more):
    whole = chat(client, seed=1, logprobs=True, **more)
    *chunks, last = chat(
        client, seed=1, logprobs=True, stream=True, stream_options={"include_usage": True}, **more
    )
    assert (last.choices, last.usage) == ([], whole.usage)
    for choice in whole.choices:
        own = [c.choices[0] for c in chunks if c.choices[0].index == choice.index]
        assert "".join(one.delta.content for one in own) == choice.message.content
        assert [one.finish_reason for one in own] == [None] * (len(own) - 1) + [
            choice.finish_reason
        ]
        streamed = [entry.token for one in own if one.logprobs for entry in one.logprobs.content]
        assert streamed == [entry.token for entry in choice.logprobs.content]
    assert len(chunks) > 2


def test_samples_differ_and_equal_the_librarys(client, guided):
    asked = [{"role": "user", "content": PROMPTS[1]}]
    texts = [choice.message.content for choice in chat(client, asked, n=4, seed=1).choices]
    samples = guided.sample(PROMPTS[1], 4, length=24, seed=1)
    assert texts == [result.text for result in samples]
    assert len(set(texts)) > 2
    assert guided.generate(PROMPTS[1], **samples[3].settings).text == texts[3]
    narrow = chat(client, asked, n=2, temperature=1, top_p=1e-6)
    assert len({choice.message.content for choice in narrow.choices}) == 1


def test_logprobs_are_the_models_own_at_each_commit(client, guided):
    run = guided.trace(COUNT, length=24, choice="independent")
    at_commit = {
        p.position: p.confidence
        for f in run.frames
        for p in f.predictions
        if p.position in f.committed
    }
    expected = [math.log(at_commit[i]) for i in range(len(run.result.token_ids))]
    assert run.result.logprobs == pytest.approx(expected, abs=1e-5)
    (choice,) = chat(
        client, logprobs=True, top_logprobs=2, extra_body={"choice": "independent"}
    ).choices
    assert [one.logprob for one in choice.logprobs.content] == pytest.approx(
        expected[:-1], abs=1e-5
    )
    assert b"".join(bytes(one.bytes) for one in choice.logprobs.content).decode() == run.result.text
    assert {len(one.top_logprobs) for one in choice.logprobs.content} == {2}


def test_response_format(client):
    wanted = {"type": "json_schema", "json_schema": {"name": "person", "schema": PERSON}}
    (choice,) = chat(client, response_format=wanted, max_tokens=48).choices
    jsonschema.validate(json.loads(choice.message.content), PERSON)
    anything = chat(client, response_format={"type": "json_object"}).choices[0]
    assert (type(json.loads(anything.message.content)), choice.finish_reason) == (dict, "stop")


def test_a_completion_is_raw_and_a_suffix_is_infilling(client, guided):
    reply = client.completions.create(
        model="any", prompt=["The old", "The"], max_tokens=4, logprobs=1
    )
    assert (reply.usage.prompt_tokens, len(reply.choices)) == (3, 2)
    assert all("".join(one.logprobs.tokens) == one.text for one in reply.choices)
    asked = {"model": "any", "prompt": "The old", "suffix": " the moon.", "max_tokens": 3}
    fill = client.completions.create(**asked).choices[0].text
    assert f"The old{fill} the moon." == guided.infill("The old[MASK*3] the moon.").text
    assert (
        "".join(c.choices[0].text for c in client.completions.create(**asked, stream=True)) == fill
    )


@pytest.mark.parametrize(
    ("more", "named"),
    [
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools"),
        ({"frequency_penalty": 1}, "frequency_penalty"),
        ({"max_tokens": 10**6}, "max_tokens"),
        ({"extra_body": {"min_p": 0.1}}, "min_p is not supported"),
        ({"extra_body": {"settings": {"length": 3}}}, "another length"),
        (
            {"response_format": {"type": "json_object"}, "extra_body": {"json_schema": {}}},
            "another json_schema",
        ),
        ({"n": 0}, "n must"),
        ({"seed": 2**64}, "seed"),
        ({"logprobs": True, "top_logprobs": 20}, "top_logprobs"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "type text"),
        ({"messages": [{"role": "tool", "content": "x"}]}, "role"),
        ({"extra_body": {"stepz": 1}, "stream": True}, "did you mean steps"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_what_cannot_be_honoured_is_refused(client, more, named):
    with pytest.raises(openai.BadRequestError) as refusal:
        chat(client, **more)
    assert named in refusal.value.body["message"]
    assert refusal.value.type == "invalid_request_error"


def test_other_errors_have_openais_shape(client, served, forwards):
    with pytest.raises(openai.NotFoundError):
        client.embeddings.create(model="any", input="Hi")
    for body in (b"{", b"[]", b'{"messages": [{"role": "user", "content": "Hi"}], "\\ud800": 1}'):
        reply = httpx.post(f"{served}/v1/chat/completions", content=body)
        assert (reply.status_code, reply.json()["error"]["type"]) == (400, "invalid_request_error")
    forwards.fault = MemoryError()
    with pytest.raises(openai.InternalServerError, match="Out of memory"):
        chat(client, stream=True)


@pytest.mark.parametrize(
    ("guard", "key"), [({"api_key": "k"}, "k"), ({"auth": ("me", "pw")}, "me:pw")]
)
def test_a_key_or_a_login_guards_the_routes(guided, guard, key):
    app = launch(guided._engine, port=free_port(), time_limit=1e-9, **guard)
    try:
        with pytest.raises(openai.AuthenticationError):
            openai.OpenAI(base_url=f"{app.local_url}v1", api_key="wrong").models.list()
        reply = chat(openai.OpenAI(base_url=f"{app.local_url}v1", api_key=key))
    finally:
        app.close()
    assert (reply.choices[0].finish_reason, reply.unmask[0]["finish_reason"]) == ("length", "time")


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/gradio_api/run/answer"])
def test_another_sites_page_is_refused(served, forwards, path):
    body = {"messages": COUNT} if "v1" in path else {"data": ["Hi", {}]}
    headers = {"Origin": "https://elsewhere.example", "Content-Type": "text/plain"}
    assert httpx.post(served + path, content=json.dumps(body), headers=headers).status_code == 403
    assert not forwards.seen


def test_concurrent_clients_share_forwards_and_equal_their_solo_runs(client, guided, forwards):
    modes = [{}, {"cache": "dual"}, {"cfg_scale": 1}, {"choice": "sample", "temperature": 1}]
    asked = [(PROMPTS[i % 5], modes[i % 4] | {"seed": i, "early_stop": False}) for i in range(16)]
    solo = [guided.generate(prompt, length=24, **own).text for prompt, own in asked]
    in_turn, forwards.pause = len(forwards.seen), 0.05
    with ThreadPoolExecutor(16) as clients:
        replies = clients.map(
            lambda a: chat(client, [{"role": "user", "content": a[0]}], extra_body=a[1]), asked
        )
        assert [reply.choices[0].message.content for reply in replies] == solo
    assert len(forwards.seen) - in_turn <= in_turn / 6


def test_a_prompts_trailing_space_is_not_doubled(client):
    bare, spaced = (
        client.completions.create(
            model="any", prompt=prompt, max_tokens=4, extra_body={"regex": " a"}
        )
        for prompt in ("The old", "The old ")
    )
    assert (bare.choices[0].text, spaced.choices[0].text) == (" a", "a")


def test_other_servers_ways_to_ask_for_nothing_are_accepted(client):
    nothing = {"min_p": 0, "repetition_penalty": 1.0, "top_k": -1, "stop": ""}
    assert chat(client, extra_body=nothing).choices == chat(client).choices


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("more", [{}, {"suffix": " the moon."}], ids=["plain", "suffix"])
@pytest.mark.parametrize("prompt", ["The old", "The old "])
def test_logprobs_cover_the_text_and_no_more(client, prompt, more, stream):
    def completed(**own):
        reply = client.completions.create(
            model="any",
            prompt=prompt,
            max_tokens=8,
            logprobs=0,
            stream=stream,
            **more,
            **own,
            extra_body={"min_tokens": 8, "small_block": 1},
        )
        choices = [one.choices[0] for one in (reply if stream else [reply])]
        pairs = (zip(c.logprobs.tokens, c.logprobs.text_offset, strict=True) for c in choices)
        return "".join(c.text for c in choices), [pair for some in pairs for pair in some]

    text, placed = completed()
    assert len(placed) == 8
    assert all(
        text[at:].startswith(token if at else token.lstrip() if prompt[-1] == " " else token)
        for token, at in placed
    )
    stop = text[placed[4][1] : placed[6][1]]
    cut = text.index(stop)
    assert completed(stop=stop) == (text[:cut], [one for one in placed if one[1] < cut])


@pytest.mark.parametrize("stream", [False, True])
def test_a_run_out_of_time_gives_no_text_beyond_a_gap(guided, stream):
    asked = {"order": "random", "steps": 2, "seed": 1, "min_tokens": 24}
    first = next(guided.stream(COUNT, length=24, **asked))
    before_the_gap = "".join(first.pieces[: first.pieces.index(None)])
    app = guided.serve(free_port(), time_limit=1e-9, block=False)
    try:
        reply = chat(
            openai.OpenAI(base_url=f"{app.local_url}v1", api_key="k"),
            stream=stream,
            extra_body=asked,
        )
        last = [*reply][-1] if stream else reply
    finally:
        app.close()
    (choice,) = last.choices
    assert (choice.delta if stream else choice.message).content == before_the_gap != first.text
    assert before_the_gap
    assert "Time ran out" in last.notices[0]
