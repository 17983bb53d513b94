"""The texts that the settings `tools`, `tool_choice` and `parallel_tool_calls` allow."""

import jsonschema
import pytest

import unmask
from unmask.constraints.patterns import compiled, pattern_of
from unmask.tools.calls import written


def tool(name, **properties):
    parameters = {"type": "object", "properties": properties, "required": [*properties]}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


TOOLS = [tool("weather", city={"type": "string"}), tool("now")]
WEATHER, NOW = written("weather", {"city": "</tool_call>"}), written("now", {})
TEXTS = {"one": WEATHER, "other": NOW, "two": f"{WEATHER}\n{NOW}", "text": "a <tool_ é"}
TEXTS |= {"both": f"Well.\n{NOW}", "json": "12"}
NEVER = [written("now", {"a": 1}), written("weather", {}), written("x", {}), f"{NOW}.", NOW[:-1]]


@pytest.mark.parametrize(
    ("settings", "allowed"),
    [
        ({}, "one other two text both json"),
        ({"parallel_tool_calls": False}, "one other text both json"),
        ({"tool_choice": "required"}, "one other two"),
        ({"tool_choice": {"type": "function", "function": {"name": "now"}}}, "other"),
        ({"json_schema": {"type": "integer"}}, "one other two json"),
    ],
    ids=str,
)
def test_what_each_choice_allows(settings, allowed):
    own = compiled(pattern_of({"tools": TOOLS} | settings))
    assert [name for name, text in TEXTS.items() if own.accepts(text.encode())] == allowed.split()
    assert not any(own.accepts(text.encode()) for text in NEVER)


def test_an_error_names_the_tool():
    with pytest.raises(unmask.SettingsError, match="tool find: pattern at #/properties/q has"):
        pattern_of({"tools": [*TOOLS, tool("find", q={"pattern": r"\bx"})]})


def test_fifty_tools_in_one_step(guided):
    fields = {"when": {"format": "date"}, "n": {"type": "integer", "minimum": 1, "maximum": 99}}
    tools = [tool(f"tool_{i}", **fields, **{f"note_{i}": {"type": "string"}}) for i in range(50)]
    engine = guided._engine
    request = engine.prepare("Hi", {"regex": "a", "length": 96, "block_length": 96, "steps": 1})
    pattern = pattern_of({"tools": tools, "tool_choice": "required"})
    # Their declarations would not fit this model's context, so the prompt leaves them out.
    (result,) = engine.finish([type(request)(**vars(request) | {"pattern": pattern})])
    call, *_ = unmask.tools.calls.text_and_calls(result.text)[1]
    jsonschema.validate(call.arguments, tools[int(call.name[5:])]["function"]["parameters"])
