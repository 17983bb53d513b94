"""Declaring tools, prompting with them, and reading calls back."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unmask import SettingsError, UnmaskError
from unmask.text.messages import as_messages
from unmask.tools.calls import ToolCall, read_answer, text_and_calls, written
from unmask.tools.declarations import toolset_of
from unmask.tools.instructions import with_tools


def tool(name, **more):
    return {"type": "function", "function": {"name": name, **more}}


TRICKY = st.lists(
    st.sampled_from(['"', "\\", "{", "}", "<tool_call>", "</tool_call>", "\n", " ", "é🐝", "<"]),
    max_size=6,
).map("".join)
VALUES = st.recursive(
    TRICKY | st.integers() | st.none(),
    lambda inner: st.lists(inner) | st.dictionaries(TRICKY, inner),
    max_leaves=4,
)
CALLS = st.lists(
    st.builds(
        ToolCall, st.sampled_from(["f", "a.b-c"]), st.dictionaries(TRICKY, VALUES, max_size=2)
    ),
    max_size=3,
)


@given(TRICKY.filter(lambda text: "<tool_call>" not in text), CALLS)
def test_an_answer_is_read_back_and_no_prefix_says_anything_false(text, calls):
    answer = text + "\n".join(written(one.name, one.arguments) for one in calls)
    assert text_and_calls(answer) == (text.rstrip() if calls else text, calls)
    whole_text, whole_calls = read_answer(answer, is_whole=True)
    for end in range(len(answer) + 1):
        begun_text, begun_calls = read_answer(answer[:end], is_whole=False)
        assert whole_text.startswith(begun_text)
        for begun, whole in zip(begun_calls, whole_calls[: len(begun_calls)], strict=True):
            assert (begun.name, whole.arguments.startswith(begun.arguments)) == (whole.name, True)
            assert begun.is_whole == (begun.arguments == whole.arguments)


def test_an_unfinished_call_is_no_call():
    answer = f"Wait.\n{written('f', {'a': 1})}\n{written('f', {'a': 'long'})[:-17]}"
    assert text_and_calls(answer) == ("Wait.", [ToolCall("f", {"a": 1})])


@pytest.mark.parametrize(
    ("more", "names", "required", "parallel"),
    [
        ({}, "fg", False, True),
        ({"tool_choice": "required", "parallel_tool_calls": False}, "fg", True, False),
        ({"tool_choice": "g"}, "g", True, False),
        ({"tool_choice": tool("g")}, "g", True, False),
        (
            {"tool_choice": {"allowed_tools": {"mode": "auto", "tools": [tool("f")]}}},
            "f",
            False,
            True,
        ),
    ],
)
def test_the_choice_of_tools(more, names, required, parallel):
    toolset = toolset_of({"tools": [tool("f"), tool("g", strict=True)], **more})
    assert ([*toolset.schemas], toolset.required, toolset.parallel) == (
        [*names],
        required,
        parallel,
    )
    assert toolset.declarations == [*map(tool, names)]


@pytest.mark.parametrize(
    "settings", [{}, {"tools": []}, {"tools": [tool("f")], "tool_choice": "none"}]
)
def test_without_a_tool_to_call_there_is_no_toolset(settings):
    assert toolset_of(settings) is None


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"tools": [{"name": "f"}]}, "Tool 1 must have the form"),
        ({"tools": [tool("f"), {"type": "web_search"}]}, "Tool 2 has the type 'web_search'"),
        ({"tools": [tool('a"b')]}, "name of tool 1"),
        ({"tools": [tool("f"), tool("f")]}, "Two tools are named f"),
        ({"tools": [tool("f", input_schema={})]}, "unknown key 'input_schema'"),
        ({"tools": [tool("f", parameters={"type": "string"})]}, "an object's JSON schema"),
        ({"tools": [tool("f", description=1)]}, "description"),
        ({"tools": [tool("f")], "tool_choice": "g"}, "not 'g'"),
        ({"tools": [tool("f")], "tool_choice": {"name": "f"}}, "tool_choice must be"),
        ({"tool_choice": "required"}, "at least one tool"),
    ],
)
def test_a_bad_declaration_is_named(settings, cause):
    with pytest.raises(SettingsError, match=cause):
        toolset_of(settings)


def called(identity, city):
    function = {"name": "f", "arguments": json.dumps({"city": city})}
    return {"id": identity, "type": "function", "function": function}


HISTORY = [
    {"role": "developer", "content": "Be kind."},
    {"role": "user", "content": "Both?"},
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [called("1", "Oslo"), called("2", "Rome")],
    },
    {"role": "tool", "tool_call_id": "2", "content": "hot"},
    {"role": "tool", "tool_call_id": "1", "content": "cold"},
]


def test_a_template_without_tools_gets_them_as_text_with_results_in_the_order_of_the_calls():
    messages = as_messages(HISTORY)
    assert as_messages(messages) == messages
    (system, _, calls, results), listed = with_tools(
        messages, toolset_of({"tools": [tool("f")]}), False
    )
    assert (system["role"], listed) == ("system", None)
    assert system["content"].startswith("Be kind.\n\n")
    assert '<tools>\n{"name": "f"}\n</tools>' in system["content"]
    assert text_and_calls(calls["content"])[1] == [
        ToolCall("f", {"city": c}) for c in ("Oslo", "Rome")
    ]
    assert results == {
        "role": "user",
        "content": "The tool returned this result:\ncold\n\nThe tool returned this result:\nhot\n\n"
        "Use it to answer my question in plain text, unless you need another tool.",
    }
    assert "<tool" not in str(with_tools(messages, None, False))


def test_a_model_that_must_call_a_tool_is_not_asked_for_plain_text():
    required = toolset_of({"tools": [tool("f")], "tool_choice": "required"})
    messages, _ = with_tools(as_messages(HISTORY), required, False)
    assert messages[-1]["content"].endswith("Use it to make the next tool call.")
    assert "plain text" not in str(messages)


def test_a_real_model_answers_from_a_result(smollm):
    call = {"name": "get_weather", "arguments": {"city": "Oslo"}}
    chat = [
        {"role": "user", "content": "What is the weather in Oslo?"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "content": "3 degrees, with snow"},
    ]
    text = smollm.generate(chat, tools=[tool("get_weather")], tool_choice="none", length=24).text
    assert ("snow" in text, "<tool" in text) == (True, False)


@pytest.mark.parametrize("call", [ToolCall("f", {"a": 1}), {"name": "f", "arguments": {"a": 1}}])
def test_a_results_own_calls_can_be_sent_back(call):
    chat = [HISTORY[1], {"role": "assistant", "content": "", "tool_calls": [call]}, HISTORY[3]]
    assert as_messages(chat)[1]["tool_calls"][0]["function"] == {"name": "f", "arguments": {"a": 1}}


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (HISTORY[2], "add a message with the role tool"),
        ({"role": "user", "content": "a", "tool_calls": [called("1", "a")]}, "an assistant's"),
        ({"role": "assistant", "tool_calls": [{"name": "f", "arguments": [1]}]}, "JSON object"),
        ({"role": "assistant", "tool_calls": ["f"]}, "needs a name"),
        ({"role": "tool", "content": {"a": 1}}, "needs text"),
        ({"role": "user", "content": "a", "name": 1}, "name of message 2"),
    ],
)
def test_a_bad_message_is_named(message, cause):
    with pytest.raises(UnmaskError, match=cause):
        as_messages([HISTORY[1], message])


@pytest.mark.parametrize("broken", ['{"city": "Os', "[1]"])
def test_an_earlier_call_with_broken_arguments_is_shown_as_it_was(broken):
    call = {"role": "assistant", "tool_calls": [{"name": "f", "arguments": broken}]}
    chat = as_messages([HISTORY[1], call, HISTORY[3]])
    assert chat[1]["tool_calls"][0]["function"]["arguments"] == {"invalid_json": broken}
    assert as_messages(chat) == chat


def test_a_number_beyond_the_floats_stays_valid_json():
    answer = '<tool_call>{"name": "f", "arguments": {"a": [1e999, -1e999, 1.5]}}</tool_call>'
    (call,) = text_and_calls(answer)[1]
    expected = '{"a": [1.7976931348623157e+308, -1.7976931348623157e+308, 1.5]}'
    assert json.dumps(call.arguments, allow_nan=False) == expected
