"""What agents and editors send at their defaults."""

import json
import typing

import httpx
import openai
import pytest
from openai.types import completion_create_params as text_types
from openai.types.chat import completion_create_params as chat_types
from openai.types.responses import function_tool_param, response_text_config_param, tool_param
from openai.types.responses import response_create_params as response_types
from openai.types.shared_params import reasoning

from unmask.settings import presets
from unmask.tools.calls import written

ASKED = [{"role": "user", "content": "List the files."}]
COMMAND = {"type": "object", "properties": {"cmd": {"type": "string"}}, "required": ["cmd"]}
SHELL = {"type": "function", "name": "shell", "parameters": COMMAND, "strict": False}

# For each field of OpenAI's requests, a value that asks for something.
HONOURED = {
    **dict.fromkeys(("max_tokens", "max_completion_tokens", "max_output_tokens"), 8),
    **dict.fromkeys(("frequency_penalty", "presence_penalty", "temperature", "n", "seed"), 1),
    **dict.fromkeys(("model", "user", "safety_identifier", "prompt_cache_key", "stop"), "x"),
    **{"instructions": "Be kind.", "suffix": " ends.", "logit_bias": {"5": 1}, "top_p": 1},
    **{"metadata": {"a": "b"}, "service_tier": "flex", "prompt_cache_retention": "24h"},
    **{"prompt_cache_options": {"ttl": "30m"}, "include": ["reasoning.encrypted_content"]},
    **{"tools": [], "tool_choice": "none", "parallel_tool_calls": True, "truncation": "auto"},
    **{
        "response_format": {"type": "text"},
        "format": {"type": "text"},
        "text": {},
        "reasoning": {},
    },
}
NOTICED = {
    **{"store": True, "verbosity": "low", "max_tool_calls": 1, "web_search_options": {}},
    **{"reasoning_effort": "low", "effort": "low", "summary": "concise", "mode": "pro"},
    **{"generate_summary": "concise", "context": "all_turns", "experimental": {"persistent": {}}},
    "prediction": {"type": "content", "content": "Hello."},
    "stream_options": {"include_obfuscation": False},
    "access_programs": {"cyber": "standard"},
    "background_options": {"completion_window": "soonest"},
    "context_management": [{"type": "compaction"}],
    "image": {"context_compression": "disabled"},
    "storage_routing": {"region": "a"},
    **{"async": True, "defer_loading": True, "allowed_callers": ["direct"], "output_schema": {}},
}
REFUSED = {
    **{"audio": {"voice": "a"}, "modalities": ["audio"], "moderation": {"model": "a"}},
    **{"functions": [{"name": "f"}], "function_call": {"name": "f"}, "best_of": 2, "echo": True},
    **{"background": True, "conversation": "a", "previous_response_id": "a", "prompt": {"id": "a"}},
}
CHAT, RESPONSE = {"messages": ASKED, "logprobs": True, "top_logprobs": 1}, {"input": "Hi"}
TYPES = [  # each with its route, the fields that are always given, and where it goes in the body
    (chat_types.CompletionCreateParamsBase, "chat/completions", CHAT, dict),
    (text_types.CompletionCreateParamsBase, "completions", {"prompt": "a", "logprobs": 1}, dict),
    (response_types.ResponseCreateParamsBase, "responses", RESPONSE | {"top_logprobs": 1}, dict),
    (reasoning.Reasoning, "responses", {}, lambda own: RESPONSE | {"reasoning": own}),
    (
        response_text_config_param.ResponseTextConfigParam,
        *("responses", {}, lambda own: RESPONSE | {"text": own}),
    ),
    (
        function_tool_param.FunctionToolParam,
        *("responses", SHELL | {"description": "a"}, lambda own: RESPONSE | {"tools": [own]}),
    ),
]


@pytest.mark.parametrize(("kind", "route", "given", "body"), TYPES, ids=range(len(TYPES)))
def test_every_field_of_openais_requests_is_decided(puppet, kind, route, given, body):
    puppet.say = lambda prompt: "Hi"
    for name in kind.__annotations__.keys() - given.keys():
        value = (HONOURED | NOTICED | REFUSED)[name]  # a KeyError is a new field
        reply = httpx.post(f"{puppet.url}/{route}", json=body(given | {name: value}), timeout=60)
        assert reply.status_code == (400 if name in REFUSED else 200), (name, reply.text)
        if name in REFUSED:
            assert reply.json()["error"]["param"] == name
        elif name in NOTICED:
            assert any(name in notice for notice in reply.json()["notices"]), name


def test_every_other_kind_of_tool_is_skipped_by_name(puppet):
    hints = (typing.get_type_hints(one)["type"] for one in typing.get_args(tool_param.ToolParam))
    kinds = [typing.get_args(one)[0] for one in hints][1:]
    puppet.say = lambda prompt: "Hi"
    tools = [SHELL, *({"type": kind} for kind in kinds)]
    reply = httpx.post(f"{puppet.url}/responses", json=RESPONSE | {"tools": tools}, timeout=60)
    (notice,) = reply.json()["notices"]
    assert (notice.split(": ")[1], len(kinds) > 10) == (", ".join(kinds) + ".", True)


@pytest.mark.parametrize(
    "more",
    [
        {"tools": [{"type": "web_search"}], "tool_choice": "required"},
        {"tools": [SHELL | {"allowed_callers": ["programmatic"]}], "tool_choice": "required"},
        {"tools": [SHELL, {"type": "custom", "name": "a"}], "tool_choice": {"type": "custom"}},
        {
            "tools": [SHELL, {"type": "mcp"}],
            "tool_choice": {
                "type": "allowed_tools",
                "mode": "required",
                "tools": [{"type": "mcp"}],
            },
        },
    ],
    ids=range(4),
)
def test_a_skipped_tool_cannot_be_required(puppet, more):
    with pytest.raises(openai.BadRequestError, match="requires a tool that was skipped"):
        puppet.client.responses.create(model="any", input="Hi", **more)


def test_codex_goes_through_a_call_and_its_result(puppet):
    def said(role, text):
        return {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}

    patch = {"type": "custom", "name": "apply_patch", "format": {"type": "text"}}
    docs = {"type": "namespace", "name": "mcp__docs", "description": "", "tools": [SHELL]}
    body = {
        "model": "any",
        "instructions": "You are Codex.",
        "input": [
            said("developer", "Ask first."),
            said("user", "Patch it."),
            {"type": "reasoning", "summary": [], "content": None, "encrypted_content": "a"},
            {"type": "custom_tool_call", "call_id": "c", "name": "apply_patch", "input": "*** End"},
            {"type": "custom_tool_call_output", "call_id": "c", "output": "Patched."},
            said("user", "List the files."),
        ],
        "tools": [SHELL, patch, {"type": "web_search", "external_web_access": False}, docs],
        **{"tool_choice": "auto", "parallel_tool_calls": False, "store": False, "stream": True},
        **{"reasoning": {"summary": "auto"}, "include": ["reasoning.encrypted_content"]},
        **{"prompt_cache_key": "thread", "client_metadata": {"x-codex-installation-id": "a"}},
    }

    def finished():
        lines = httpx.post(f"{puppet.url}/responses", json=body, timeout=60).text.splitlines()
        assert lines[-3] == "event: response.completed"
        return json.loads(lines[-2].removeprefix("data: "))["response"]

    puppet.say = lambda prompt: "One." if "a.py" in prompt else written("shell", {"cmd": "ls"})
    (call,), (notice,) = map(finished().get, ("output", "notices"))
    assert (call["name"], call["arguments"]) == ("shell", '{"cmd": "ls"}')
    assert notice.endswith(": apply_patch, web_search, mcp__docs.")
    assert "*** End" in puppet.prompt
    body["input"] += [
        call,
        {"type": "function_call_output", "call_id": call["call_id"], "output": "a.py"},
    ]
    assert finished()["output"][0]["content"][0]["text"] == "One."


def test_a_broken_call_a_lone_system_message_and_twenty_alternatives(puppet):
    puppet.say, create = lambda prompt: "Hi", puppet.client.chat.completions.create
    call = {"id": "a", "type": "function", "function": {"name": "shell", "arguments": '{"cmd": l'}}
    retry = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "Bad JSON"}]
    for messages, seen in (
        ([*ASKED, *retry], r"{\"cmd\": l"),
        ([{"role": "system", "content": "Greet."}], "Greet."),
    ):
        reply = create(model="any", messages=messages, logprobs=True, top_logprobs=20)
        assert (reply.choices[0].message.content, seen in puppet.prompt) == ("Hi", True)
        assert len(reply.choices[0].logprobs.content[0].top_logprobs) == 5
        assert any("5 best" in notice for notice in reply.notices)


LLAMA_VIM = {
    **{"input_prefix": "Hi.\n", "prompt": "The old", "input_suffix": " the moon.\n", "stop": []},
    **{"input_extra": [{"filename": "a", "text": "b\n", "time": [1, 2]}], "n_predict": 3},
    **{"n_indent": 0, "top_k": 40, "top_p": 0.9, "samplers": ["top_k", "top_p", "infill"]},
    **{"cache_prompt": True, "t_max_prompt_ms": 500, "t_max_predict_ms": 1000, "id_slot": 0},
}


def test_llama_cpps_infill(served, guided, forwards):
    def post(**more):
        return httpx.post(f"{served}/infill", json=LLAMA_VIM | more, timeout=60)

    warming = post(n_predict=0, input_prefix="", prompt="", input_suffix="", response_fields=[""])
    assert (warming.status_code, warming.json(), forwards.seen) == (200, {}, [])
    fill = guided.infill("Hi.\nThe old[MASK*1-3] the moon.\n").holes[0]["text"]
    whole = post(min_tokens=1).json()
    assert (whole["content"], whole["stop"], whole["stop_type"]) == (fill, True, "eos")
    assert any("input_extra" in notice for notice in whole["notices"])
    lines = post(min_tokens=1, stream=True).text.split("\n\n")[:-1]
    chunks = [json.loads(line.removeprefix("data: ")) for line in lines]
    assert [(one["content"], one["stop"]) for one in chunks] == [(fill, False), ("", True)]
    asked = post(min_tokens=1, response_fields=["content", "timings/predicted_n", "unknown"]).json()
    assert asked == {"content": fill, "timings/predicted_n": whole["tokens_predicted"]}


def test_an_infill_at_the_end_of_a_long_file_reads_what_is_near(served, forwards):
    body = {"input_prefix": "The old cat sleeps.\n" * 400, "prompt": "The old", "n_predict": 2}
    reply = httpx.post(f"{served}/infill", json=body, timeout=60).json()
    assert (reply["truncated"], 700 < reply["tokens_evaluated"] <= 770) == (True, True)


@pytest.mark.parametrize("more", [{}, {"length": 3}], ids=["ranged", "fixed"])
def test_a_finished_infill_has_ended_by_itself(served, guided, more):
    body = {"prompt": "The old", "suffix": " the moon.", "max_tokens": 3} | more
    reply = httpx.post(f"{served}/v1/completions", json=body, timeout=60).json()
    assert reply["choices"][0]["finish_reason"] == "stop"
    assert guided.infill("The old[MASK*3] the moon.").finish_reason == "ending"


@pytest.mark.parametrize("number", ["1e999", "NaN", "-Infinity"])
def test_a_body_whose_echo_would_not_be_json_is_refused(served, number):
    body = '{"input": "Hi", "metadata": {"size": NUMBER}}'.replace("NUMBER", number)
    reply = httpx.post(f"{served}/v1/responses", content=body)
    assert (reply.status_code, f"{number} is not a finite number" in reply.text) == (400, True)


def test_the_settings_of_a_chat_are_checked_once(served, monkeypatch):
    seen, checked = [], presets.checked
    monkeypatch.setattr(presets, "checked", lambda values: seen.append(values) or checked(values))
    body = {"messages": ASKED, "n": 2, "max_tokens": 4, "stop": "a"}
    httpx.post(f"{served}/v1/chat/completions", json=body, timeout=60).raise_for_status()
    assert seen == [{"stop": "a", "max_length": 4}]
