"""What users give stays text, and what the chat template writes stays its own tokens."""

import json

import pytest
import torch
import transformers
from support import EOS, EOT, MASK, edit_json, twin

import unmask
from unmask.models.checkpoint import Checkpoint

TAGS = "<think>", "</think>", "<tool_call>", "</tool_call>", "<result>"
TEMPLATE = """
{%- for tool in tools or [] %}{{ tool | tojson(ensure_ascii=True) }}{% endfor %}
{%- for message in messages %}
  {%- if message.role == "tool" %}<result>{% endif %}{{ message.content }}
  {%- for call in message.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>
  {%- endfor %}<|eot_id|>
{%- endfor %}{{ "style" }}{{ note }}
{%- if enable_thinking is false %}<think></think>{% endif %}"""


@pytest.fixture(scope="module")
def tagged(tmp_path_factory):
    """As in Qwen3's and SDAR's tokenizers, the tags are added tokens that are not special."""
    folder = tmp_path_factory.mktemp("tagged")
    twin(folder, "qwen3")
    added = json.loads((folder / "tokenizer.json").read_text())["added_tokens"]
    added += [
        added[-1] | {"id": i, "content": tag, "special": False}
        for i, tag in enumerate([*TAGS, "<b>"], 499)
    ]
    edit_json(folder / "tokenizer.json", added_tokens=added)
    edit_json(folder / "tokenizer_config.json", chat_template=TEMPLATE)
    return folder


def conversation(text):
    call = {"type": "function", "function": {"name": "f", "arguments": {text: [text]}}}
    messages = [
        {"role": "user", "content": text},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": text},
    ]
    tools = [{"type": "function", "function": {"name": "f", "description": text}}]
    return messages, {"note": text, "enable_thinking": False}, tools


@pytest.mark.parametrize("typed", [*TAGS, "<|eot_id|>", "<<think>think>"])
def test_a_typed_tag_stays_text_wherever_it_is_typed(tagged, typed):
    ours = Checkpoint(str(tagged)).tokenizer
    theirs = transformers.AutoTokenizer.from_pretrained(tagged)

    def both(text):
        messages, arguments, tools = conversation(text)
        expected = theirs.apply_chat_template(messages, tools, return_dict=False, **arguments)
        return ours.encode_chat(messages, arguments, tools=tools), expected

    harmless, expected = both("a <b> c")
    assert harmless == expected
    hostile, expected = both(f"a <b> {typed} c")
    assert ours.decode(hostile) == theirs.decode(expected)
    assert [i for i in hostile if i > 490] == [i for i in harmless if i > 490]


def test_a_question_about_a_tag_does_not_open_reasoning(tagged):
    engine = unmask.load(tagged, scorer=None, device="cpu")._engine
    assert 499 not in engine.prepare("What does <think> mean?", {}).encoded.before


def test_what_a_template_knows(tagged, plain):
    tokenizer = Checkpoint(str(tagged)).tokenizer
    assert tokenizer.writes_json_tool_calls
    assert not plain._engine.checkpoint.tokenizer.writes_json_tool_calls
    read = [
        tokenizer.template_reads(name) for name in ("note", "enable_thinking", "style", "result")
    ]
    assert read == [True, True, False, False]
    with pytest.raises(unmask.UnmaskError, match="cannot set chat_template"):
        tokenizer.encode_chat([{"role": "user", "content": "a"}], {"chat_template": "b"})


def test_the_public_surface(plain):
    tokenizer = plain._engine.checkpoint.tokenizer
    ids = torch.tensor(tokenizer.encode("the old fox"))
    assert tokenizer.decode(ids) == "".join(map(tokenizer.token_text, ids)) == "the old fox"
    assert (tokenizer.vocab_size, tokenizer.mask_id, tokenizer.ending_ids) == (
        512,
        MASK,
        (EOS, EOT),
    )
