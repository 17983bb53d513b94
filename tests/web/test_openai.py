"""OpenAI's routes, through the real `openai` package."""

import json
import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx
import jsonschema
import openai
import pytest
from puppet import strict_client
from support import MASK, PROMPTS, ROOT, free_port
from test_constraints import PERSON

from unmask.text.messages import Raw
from unmask.web.app import launch

COUNT = [{"role": "user", "content": PROMPTS[2]}]


@pytest.fixture(scope="module")
def client(served):
    return strict_client(f"{served}/v1")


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
        len(request.encoded.before),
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
        {"extra_body": {"commit": "schedule"}},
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
    assert type(json.loads(anything.message.content)) is dict
    assert choice.finish_reason == "length"  # this model knows no JSON, so it never closes a string


def test_a_completion_is_raw(client):
    reply = client.completions.create(
        model="any", prompt=["The old", "The"], max_tokens=4, logprobs=1
    )
    assert (reply.usage.prompt_tokens, len(reply.choices)) == (3, 2)
    assert all("".join(one.logprobs.tokens) == one.text for one in reply.choices)


@pytest.mark.parametrize(
    ("more", "hole"),
    [
        ({}, "0-32"),
        ({"max_tokens": 4096}, "0-32"),
        ({"max_tokens": 3}, "0-3"),
        ({"extra_body": {"length": 5}}, "5"),
    ],
)
def test_a_suffix_sizes_its_own_hole(client, guided, more, hole):
    asked = {"model": "any", "prompt": "The old", "suffix": " the moon."} | more
    fill = client.completions.create(**asked).choices[0].text
    assert f"The old{fill} the moon." == guided.infill(f"The old[MASK*{hole}] the moon.").text
    assert "".join(c.choices[0].text for c in streamed_completion(client, **asked)) == fill


def streamed_completion(client, **asked):
    """Not strictly: the package's type lacks the null that OpenAI sends as finish_reason."""
    lenient = openai.OpenAI(base_url=client.base_url, api_key="unused", max_retries=0)
    return lenient.completions.create(**asked, stream=True)


@pytest.mark.parametrize("stream", [False, True])
def test_a_coding_tools_request_to_fill_in_the_middle(client, served, stream):
    asked = {"model": "any", "prompt": "x = [mask]; The old", "suffix": " the moon. [MASK*2]"}
    asked |= {"max_tokens": 4096, "presence_penalty": 1.5, "stop": [f"<{i}>" for i in range(11)]}
    expected = client.completions.create(**asked)
    assert not expected.notices
    reply = httpx.post(f"{served}/v1/fim/completions", json=asked | {"stream": stream}, timeout=60)
    parts = [line.removeprefix("data: ") for line in reply.text.splitlines()]
    choices = [json.loads(part)["choices"][0] for part in parts if part.startswith("{")]
    contents = [choice["delta" if stream else "message"]["content"] for choice in choices]
    assert contents == [choice["text"] for choice in choices]
    assert "".join(contents) == expected.choices[0].text


def test_a_prompt_may_be_token_ids(client, guided):
    ids = guided._engine.prepare(Raw("The old"), {}).encoded.before
    texts = [
        [one.text for one in client.completions.create(model="any", prompt=p, max_tokens=4).choices]
        for p in ("The old", ids, [ids, ids])
    ]
    assert texts == [texts[0], texts[0], texts[0] * 2]
    for wrong, cause in (([MASK], "the mask token"), ([-1], "vocabulary"), ([1, "a"], "token ids")):
        with pytest.raises(openai.BadRequestError, match=cause):
            client.completions.create(model="any", prompt=wrong)


def test_the_chosen_token_is_among_a_completions_alternatives(client):
    found = (
        client.completions.create(
            model="any", prompt="The old", max_tokens=4, logprobs=0, extra_body={"min_tokens": 4}
        )
        .choices[0]
        .logprobs
    )
    pairs = zip(found.tokens, found.token_logprobs, strict=True)
    assert found.top_logprobs == [{token: logprob} for token, logprob in pairs] != []


def test_what_openais_specification_allows_is_accepted(client):
    named = [COUNT[0] | {"name": "Ada"}]
    reply = chat(
        client, named, top_p=0, temperature=2, prompt_cache_retention="24h", reasoning_effort="low"
    )
    greedy = chat(client, extra_body={"choice": "independent"})
    assert reply.choices == greedy.choices
    assert "refusal" in reply.choices[0].message.model_fields_set
    assert all(any(name in one for one in reply.notices) for name in ("name", "reasoning_effort"))


@pytest.mark.parametrize(
    ("more", "seen"),
    [
        ({"reasoning_effort": "low"}, "low True"),
        ({"reasoning_effort": "none"}, "none False"),
        (
            {"reasoning_effort": "low", "chat_template_kwargs": {"enable_thinking": False}},
            "low False",
        ),
    ],
)
def test_reasoning_options_reach_the_template(puppet, monkeypatch, more, seen):
    tokenizer = puppet.pipe._engine.checkpoint.tokenizer
    template = "{{ reasoning_effort }} {{ enable_thinking }}" + tokenizer.codec.template
    monkeypatch.setattr(tokenizer.codec, "template", template)
    reply = chat(puppet.client, extra_body=more)
    assert (puppet.prompt.startswith(seen), reply.notices) == (True, [])


def test_bias_and_penalties_act(puppet):
    puppet.say = lambda prompt: "aaaa"
    (a,), (b,) = (puppet.pipe._engine.checkpoint.tokenizer.encode(one) for one in "ab")
    stepwise = {"extra_body": {"preset": "llada"}, "max_tokens": 4}

    def said(**more):
        return chat(puppet.client, **stepwise, **more).choices[0].message.content

    assert said(logit_bias={b: 100}) == "bbbb"
    assert said(logit_bias={b: 15}) == "aaaa"
    assert said(logit_bias={a: 0, b: 15}, presence_penalty=2).count("b") == 1
    assert said(logit_bias={b: 15}, frequency_penalty=2).count("b") == 2


def test_max_tokens_is_a_cap_and_a_large_one_is_lowered(puppet):
    puppet.say = lambda prompt: " the" * 200
    for preset in ("guided", "llada"):
        reply = chat(puppet.client, max_tokens=4096, extra_body={"preset": preset})
        assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == (
            " the" * 200,
            "stop",
        )
        assert any("at most 1,024 tokens" in notice for notice in reply.notices)
    assert chat(puppet.client, max_tokens=None).choices[0].finish_reason == "stop"
    reply = chat(puppet.client, max_tokens=150)
    assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (150, "length")


def test_json_that_was_closed_to_fit_says_so_on_every_route(puppet):
    body = json.loads((ROOT / "tests/inputs/cut-off-json.json").read_text()) | {"max_tokens": 32}
    fruits = {"fruits": ["apple", "banana", "cherry", "date", "fig", "grape"]}
    puppet.say, client = lambda prompt: json.dumps(fruits), puppet.client
    whole = client.chat.completions.create(**body)
    *_, last = client.chat.completions.create(**body, stream=True)
    assert json.loads(whole.choices[0].message.content) != fruits
    assert whole.choices[0].finish_reason == last.choices[0].finish_reason == "length"
    wanted = {"type": "json_schema", **body["response_format"]["json_schema"]}
    response = client.responses.create(
        model="m", input=body["messages"], max_output_tokens=32, text={"format": wanted}
    )
    assert response.status == "incomplete"
    assert all(any("closed" in one for one in r.notices) for r in (whole, last, response))
    roomy = client.chat.completions.create(**body | {"max_tokens": 128})
    assert (json.loads(roomy.choices[0].message.content), roomy.choices[0].finish_reason) == (
        fruits,
        "stop",
    )


@pytest.mark.parametrize(
    ("more", "named"),
    [
        ({"functions": [{"name": "f"}]}, "use tools"),
        ({"max_tokens": 0}, "max_tokens must be"),
        ({"max_tokens": "8"}, "max_tokens must be"),
        ({"n": 17}, "at most 16"),
        ({"messages": ["Hi"]}, "messages[0] must be an object"),
        ({"extra_body": {"min_p": 0.1}}, "min_p is not supported"),
        ({"extra_body": {"settings": {"max_length": 3}}}, "another max_length"),
        (
            {"response_format": {"type": "json_object"}, "extra_body": {"json_schema": {}}},
            "another json_schema",
        ),
        ({"n": 0}, "n must"),
        ({"seed": 2**64}, "seed"),
        ({"logprobs": True, "top_logprobs": 21}, "top_logprobs"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "type text"),
        ({"messages": [{"role": "function", "content": "x"}]}, "role"),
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
    app = launch(guided._engine, port=free_port(), limits={"run_seconds": 1e-9}, **guard)
    try:
        with pytest.raises(openai.AuthenticationError):
            openai.OpenAI(base_url=f"{app.local_url}v1", api_key="wrong").models.list()
        client = openai.OpenAI(base_url=f"{app.local_url}v1", api_key=key)
        reply = chat(client, extra_body={"preset": "llada"})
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
    common = {"preset": "guided", "early_stop": False}
    modes = [{}, {"cache": "dual"}, {"cfg_scale": 1}, {"choice": "sample", "temperature": 1}]
    asked = [(PROMPTS[i % 5], modes[i % 4] | {"seed": i} | common) for i in range(16)]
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
        create = partial(streamed_completion, client) if stream else client.completions.create
        reply = create(
            model="any",
            prompt=prompt,
            max_tokens=8,
            logprobs=0,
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
    asked = {"preset": "guided", "order": "random", "steps": 2, "seed": 1, "min_tokens": 24}
    first = next(guided.stream(COUNT, length=24, **asked))
    before_the_gap = "".join(first.pieces[: first.pieces.index(None)])
    app = guided.serve(free_port(), limits={"run_seconds": 1e-9}, block=False)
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
