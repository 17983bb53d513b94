"""Tool calls on OpenAI's routes, through the real `openai` package with strict validation."""

import json
import re

import jsonschema
import openai
import pytest
from puppet import strict_client
from support import ROOT

from unmask.tools.calls import written

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "weather", "description": "The weather in a city.", "parameters": CITY}
TOOLS = [{"type": "function", "function": f} for f in (WEATHER, {"name": "clock"})]
FLAT_TOOLS = [{"type": "function", **one["function"]} for one in TOOLS]
ASKED = [{"role": "user", "content": "Is it cold in Oslo?"}]
OSLO, ODD = {"city": "Oslo"}, {"city": 'é "}}\n</tool_call>'}
TWO_CALLS = f"I will look.\n{written('weather', OSLO)}\n{written('weather', ODD)}"


def chat(puppet, messages=ASKED, **more):
    return puppet.client.chat.completions.create(
        model="any", messages=messages, **{"tools": TOOLS} | more
    )


def calls_in(message):
    functions = [call.function for call in message.tool_calls or []]
    return [(one.name, json.loads(one.arguments)) for one in functions]


def test_calls_go_out_and_their_results_come_back(puppet):
    puppet.say = lambda prompt: "Yes." if "The tool returned" in prompt else TWO_CALLS
    (choice,) = chat(puppet).choices
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", "I will look.")
    assert calls_in(choice.message) == [("weather", OSLO), ("weather", ODD)]
    assert "The weather in a city." in puppet.prompt

    results = [
        {"role": "tool", "tool_call_id": call.id, "content": text}
        for call, text in zip(choice.message.tool_calls, ["-3", "none"], strict=True)
    ]
    (choice,) = chat(puppet, [*ASKED, choice.message, *results[::-1]]).choices
    assert (choice.finish_reason, choice.message.content) == ("stop", "Yes.")
    assert choice.message.tool_calls is None
    assert TWO_CALLS in puppet.prompt
    assert puppet.prompt.index("\n-3\n") < puppet.prompt.index("\nnone\n")


def test_a_stream_gives_calls_in_pieces_that_add_up(puppet):
    puppet.say = lambda prompt: TWO_CALLS
    asked = {
        "model": "any",
        "messages": ASKED,
        "tools": TOOLS,
        "extra_body": {"preset": "llada", "max_length": 512},
    }
    with puppet.client.chat.completions.stream(**asked) as stream:
        kinds = [event.type for event in stream]
        (choice,) = stream.get_final_completion().choices
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", "I will look.")
    assert calls_in(choice.message) == [("weather", OSLO), ("weather", ODD)]
    assert len({call.id for call in choice.message.tool_calls}) == 2
    assert kinds.count("tool_calls.function.arguments.delta") > 6


@pytest.mark.parametrize(
    ("more", "names"),
    [
        ({"tool_choice": "required"}, ["weather", "weather"]),
        ({"parallel_tool_calls": False}, ["weather"]),
        ({"tool_choice": {"type": "function", "function": {"name": "clock"}}}, ["clock"]),
        ({"tool_choice": "none"}, []),
        ({"stop": "Oslo"}, ["weather", "weather"]),
    ],
    ids=str,
)
def test_the_choice_of_tools_is_enforced(puppet, more, names):
    puppet.say = lambda prompt: TWO_CALLS.partition("\n")[2]
    (choice,) = chat(puppet, **more).choices
    assert [name for name, _ in calls_in(choice.message)] == names
    assert (choice.message.content is None) == bool(names) == ("<tools>" in puppet.prompt)


def test_a_call_that_the_cap_closed_is_valid_and_says_length(puppet):
    puppet.say = lambda prompt: written("weather", {"city": "Oslo " * 100})
    reply = chat(puppet, tool_choice="required", max_tokens=80)
    ((_, arguments),) = calls_in(reply.choices[0].message)
    assert (reply.choices[0].finish_reason, arguments["city"][:5]) == ("length", "Oslo ")
    assert any("closed" in notice for notice in reply.notices)


@pytest.mark.parametrize("steps", [1, 7])
def test_a_model_that_knows_no_tools_still_calls_one_of_fifty(served, steps):
    schemas = {f"t{i}": {"const": {f"p{i}": i}} for i in range(50)}  # tiny-llada spells them out
    tools = [
        {"type": "function", "function": {"name": n, "parameters": s}} for n, s in schemas.items()
    ]
    reply = strict_client(f"{served}/v1").chat.completions.create(
        model="any",
        messages=ASKED,
        tools=tools,
        tool_choice="required",
        n=2,
        seed=1,
        extra_body={"length": 80, "steps": steps},
    )
    for choice in reply.choices:
        assert choice.message.tool_calls
        for name, arguments in calls_in(choice.message):
            jsonschema.validate(arguments, schemas[name])


def respond(puppet, stream, **asked):
    if not stream:
        return puppet.client.responses.create(model="any", **asked)
    events = [*puppet.client.responses.create(model="any", stream=True, **asked)]
    assert [event.sequence_number for event in events] == [*range(len(events))]
    response = events[-1].response
    assert (events[0].type, events[-1].type) == ("response.created", f"response.{response.status}")
    for index, item in enumerate(response.output):
        added, *own, done = [e for e in events if getattr(e, "output_index", None) == index]
        assert (added.item.id, added.item.status, done.item) == (item.id, "in_progress", item)
        text = item.content[0].text if item.type == "message" else item.arguments
        assert "".join(e.delta for e in own if e.type.endswith(".delta")) == text
    return response


@pytest.mark.parametrize("stream", [False, True])
def test_a_response_calls_tools_and_takes_its_output_back(puppet, stream):
    puppet.say = lambda prompt: "Yes." if "The tool returned" in prompt else TWO_CALLS
    first = respond(
        puppet, stream, input=ASKED[0]["content"], tools=FLAT_TOOLS, instructions="Be kind."
    )
    calls = first.output[1:]
    assert (first.status, first.output_text) == ("completed", "I will look.")
    assert [(c.name, json.loads(c.arguments)) for c in calls] == [
        ("weather", OSLO),
        ("weather", ODD),
    ]
    assert "Be kind." in puppet.prompt

    results = [
        {"type": "function_call_output", "call_id": c.call_id, "output": "-3"} for c in calls
    ]
    second = respond(puppet, stream, input=[*ASKED, *first.output, *results], tools=FLAT_TOOLS)
    assert (second.output_text, TWO_CALLS in puppet.prompt) == ("Yes.", True)
    assert second.usage.input_tokens > first.usage.input_tokens > 0


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("said", "status"), [("", "completed"), ("word " * 99, "incomplete")])
def test_a_response_that_is_empty_or_cut(puppet, stream, said, status):
    puppet.say = lambda prompt: said
    response = respond(puppet, stream, input="Hi", max_output_tokens=16)
    assert (response.status, len(response.output), bool(response.output_text)) == (
        status,
        1,
        bool(said),
    )
    assert bool(response.incomplete_details) == bool(said)


def test_the_packages_helpers_parse_a_streamed_response(puppet):
    class Place(openai.BaseModel):
        city: str

    puppet.say = lambda prompt: json.dumps(OSLO)
    with puppet.client.responses.stream(model="any", input="Where?", text_format=Place) as stream:
        assert stream.get_final_response().output_parsed.city == "Oslo"


@pytest.mark.parametrize(
    ("more", "advice"),
    [
        ({"previous_response_id": "resp_1"}, "send the whole conversation"),
        ({"prompt": {"id": "a"}}, "instructions and input"),
        ({"input": [{"type": "item_reference", "id": "a"}]}, "input[0].type must be 'message'"),
        ({"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "type text"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_what_a_response_cannot_do_is_refused_with_advice(puppet, more, advice):
    with pytest.raises(openai.BadRequestError) as refusal:
        puppet.client.responses.create(model="any", **{"input": "Hi"} | more)
    assert advice in refusal.value.body["message"]


def test_the_example_in_the_docs(puppet, monkeypatch, capsys):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/tools.md").read_text(), re.DOTALL)
    puppet.say = lambda prompt: "It snows." if "snow" in prompt else written("get_weather", OSLO)
    monkeypatch.setattr("unmask.load", lambda name: puppet.pipe)
    exec(code, {})
    assert capsys.readouterr().out == "get_weather {'city': 'Oslo'}\nIt snows.\n"
