"""An answer is an optional thought and then the content: in Python, streams and all routes."""

import json
import random
import re

import pytest
import twins
from puppet import strict_client
from support import EOS, edit_json, free_port

import unmask
from unmask.tools.calls import written

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
OPEN, CLOSE = 499, 500
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": CITY}}]
CALL, ASKED = written("weather", {"city": "Oslo"}), [{"role": "user", "content": "Where?"}]
THINKING = "{{ '<think>\\n' if enable_thinking else '<think></think>' }}"
FAMILIES = {
    "nemotron": (twins.nemotron, ("<think>", "</think>"), THINKING),
    "gemma": (twins.gemma, ("<|channel>", "<channel|>"), ""),
}


class Thinker:
    """A miniature that is made sure of `script`. Nemotron's prompt opens the thought."""

    def __init__(self, family, folder):
        build, marks, ending = FAMILIES[family]
        build(folder)
        added = json.loads((folder / "tokenizer.json").read_text())["added_tokens"]
        added += [
            added[-1] | {"id": i, "content": mark, "special": family == "gemma"}
            for i, mark in zip((OPEN, CLOSE), marks, strict=True)
        ]
        edit_json(folder / "tokenizer.json", added_tokens=added)
        template = json.loads((folder / "tokenizer_config.json").read_text())["chat_template"]
        edit_json(folder / "tokenizer_config.json", chat_template=template + ending)
        self.pipe = unmask.load(folder, None, "cpu")
        self.encode = self.pipe.tokenizer.encode
        self.opening = [OPEN, *self.encode("thought\n")] if family == "gemma" else []
        self.settings = {"processors": ["script"], "seed": 1}
        if family == "nemotron":
            self.settings["template_arguments"] = {"enable_thinking": True}

    def follow(self, logits, step):
        ids = [self.script[i] if i < len(self.script) else EOS for i in step.positions]
        logits[range(len(ids)), ids] += 60
        return logits

    def says(self, thought, content, gap=""):
        """Returns the length of the thought, with its marks."""
        thinking = [] if thought is None else [*self.opening, *self.encode(thought), CLOSE]
        self.script = [*thinking, *self.encode(gap + content)]
        return len(thinking)

    def generate(self, **more):
        return self.pipe.generate(ASKED, **self.settings | more)

    def chat(self, **more):
        """Returns the content, thought, calls and reason, whole and streamed alike."""
        asked = {"model": "any", "messages": ASKED, "extra_body": self.settings | more}
        (choice,) = self.client.chat.completions.create(**asked).choices
        pieces = [c.choices[0] for c in self.client.chat.completions.create(**asked, stream=True)]
        whole = joined([choice.message], choice.finish_reason)
        assert joined([one.delta for one in pieces], pieces[-1].finish_reason) == whole
        return whole


def joined(messages, reason):
    return (
        "".join(one.content or "" for one in messages),
        "".join(getattr(one, "reasoning_content", "") for one in messages),
        "".join(call.function.arguments for one in messages for call in one.tool_calls or []),
        reason,
    )


@pytest.fixture(scope="module", params=FAMILIES)
def _served(request, tmp_path_factory):
    thinker = Thinker(request.param, tmp_path_factory.mktemp("thinker"))
    app = thinker.pipe.serve(free_port(), block=False)
    thinker.client = strict_client(f"{app.local_url}v1")
    yield thinker
    app.close()


@pytest.fixture
def thinker(_served):
    unmask.logits_processor("script")(lambda logits, step: _served.follow(logits, step))
    return _served


def test_a_call_that_is_only_considered_is_not_made(thinker):
    thinker.says(thought := f"maybe {CALL} no", "Oslo")
    result = thinker.generate(tools=TOOLS)
    assert (result.text, result.reasoning, result.tool_calls) == ("Oslo", thought, [])
    assert thinker.chat(tools=TOOLS) == ("Oslo", thought, "", "stop")


@pytest.mark.parametrize("more", [{}, {"tools": TOOLS}], ids=["plain", "tools"])
def test_a_thought_that_is_cut_off_is_not_the_answer(thinker, more):
    thinker.says("the cat " * 40, "Oslo")
    content, thought, _, reason = thinker.chat(max_tokens=24, **more)
    assert (content, thought[:15], reason) == ("", "the cat the cat", "length")


@pytest.mark.parametrize("gap", ["", "\n\n"])
@pytest.mark.parametrize(
    ("more", "content", "expected"),
    [
        ({"regex": r" ?\d+"}, " 42", (" 42", "", "stop")),
        ({"json_schema": CITY}, '{"city": "Oslo"}', ('{"city": "Oslo"}', "", "stop")),
        ({"tools": TOOLS, "tool_choice": "required"}, CALL, ("", '{"city": "Oslo"}', "tool_calls")),
        ({"stop": ["cat"]}, "the old cat sleeps", ("the old ", "", "stop")),
    ],
    ids=["regex", "schema", "required", "stop"],
)
def test_formats_and_stops_apply_to_the_content_alone(thinker, more, content, expected, gap):
    thinker.says("the cat é?", content, gap)
    text, thought, *rest = thinker.chat(**more)
    assert (thought, (text, *rest)) == ("the cat é?", expected)


def test_a_format_that_begins_with_a_newline_keeps_it(thinker):
    thinker.says("hm", "\na", gap="\n\n")
    assert thinker.generate(regex=r"\n+a").text == "\na"


def test_a_thought_is_no_way_around_a_format(thinker):
    thinker.says("the owl", "the old cat sleeps on the moon")
    result = thinker.generate(regex=r"\d+")
    assert (result.reasoning, result.text.isdigit()) == ("the owl", True)
    thinker.says(None, "the old cat sleeps on the moon")
    result = thinker.generate(regex=r"\d+", template_arguments={})
    assert (result.reasoning, result.text.isdigit()) == ("", True)


def test_a_long_thought_is_closed_in_time_for_the_format(thinker):
    thinker.says("the cat " * 40, '{"city": "Oslo"}')
    schema = CITY | {"properties": {"city": {"type": "string", "maxLength": 900}}}
    result = thinker.generate(json_schema=schema, max_length=48)
    assert (result.reasoning[:7], result.finish_reason) == ("the cat", "length")
    assert "city" in json.loads(result.text)
    assert any("thought was closed early" in notice for notice in result.notices)


def test_a_completion_keeps_its_thought_apart(thinker):
    thinker.says("the owl", "Oslo")
    prompt = thinker.encode("Where?") + ([] if thinker.opening else [OPEN])
    (choice,) = thinker.client.completions.create(
        model="any", prompt=prompt, extra_body=thinker.settings
    ).choices
    assert (choice.text, choice.reasoning_content) == ("Oslo", "the owl")


def test_a_response_streams_its_thought_and_counts_its_tokens(thinker):
    size = thinker.says("the cat " * 9 + "sleeps", "Oslo")
    asked = {"model": "any", "input": ASKED, "extra_body": thinker.settings, "top_logprobs": 1}
    *events, last = thinker.client.responses.create(**asked, stream=True)
    pieces = [one.delta for one in events if one.type == "response.reasoning_text.delta"]
    for response in last.response, thinker.client.responses.create(**asked):
        thought, message = response.output
        assert thought.content[0].text == "".join(pieces) == "the cat " * 9 + "sleeps"
        assert "".join(one.token for one in message.content[0].logprobs) == "Oslo"
        assert response.usage.output_tokens_details.reasoning_tokens == size
    assert len(pieces) > 1


@pytest.mark.parametrize("seed", [0, 1, pytest.param(2, marks=pytest.mark.slow)])
def test_thoughts_and_calls_that_are_cut_at_every_position(thinker, seed):
    rng = random.Random(seed)
    tools = [{"type": "function", "function": {"name": "f"}}]
    call = written("f", {})
    more, content = [({}, "the é 🐝"), ({"regex": r"\d{2,}"}, "12345"), ({"tools": tools}, call)][
        seed
    ]
    thought = " ".join(rng.sample(["the", "é", "7", call if "tools" in more else "owl"], 4))
    size = thinker.says(thought, content, rng.choice(["", "\n\n"]))
    for cap in range(3, len(thinker.script) + 2):
        text, reasoning, arguments, reason = thinker.chat(max_tokens=cap, **more)
        assert thought.startswith(reasoning.rstrip("\ufffd "))
        if "regex" in more:
            assert re.fullmatch(more["regex"], text)
        elif cap <= size:
            assert (text, arguments, reason) == ("", "", "length")
        elif not more:
            assert (reasoning, content.startswith(text.rstrip("\ufffd"))) == (thought, True)
        assert arguments in ("", "{}")
    assert (reasoning, text or arguments) == (thought, "{}" if "tools" in more else content)
    assert reason != "length"
