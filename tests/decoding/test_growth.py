"""Answers that find their own length."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import MASK, PROMPTS, encoder_twin, scripted
from test_properties import REVISING, combinations, guided_pangu, pipe  # noqa: F401

import unmask
from unmask.runs import traces
from unmask.runs.recorder import pieces_after

COUNT, COUNTED = "Count from 1 to 9.", "1, 2, 3, 4, 5, 6, 7, 8, 9."


@pytest.mark.parametrize(
    "asked",
    [
        {},
        {"preset": "llada"},
        {"preset": "fluent"},
        {"preset": "fast"},
        {"preset": "llada", "cache": "prefix", "drafts": 4},
        {"preset": "verify"},
    ],
    ids=str,
)
def test_a_long_answer_is_not_squeezed(guided, asked):
    assert guided.generate(COUNT, length=16, **asked).text != COUNTED
    result = guided.generate(COUNT, length=8, max_length=64, **asked)
    assert (result.text, result.finish_reason) == (COUNTED, "ending")
    assert guided.generate(COUNT, **result.settings).token_ids == result.token_ids


def test_it_grows_before_it_commits_and_doubles(plain):
    frames = [*plain.stream(COUNT, preset="llada", length=8, steps=4, max_length=64)]
    assert [(len(f.token_ids), len(f.committed)) for f in frames[:3]] == [(16, 0), (32, 0), (32, 2)]


def test_by_default_it_grows_by_64_and_commits_meanwhile():
    def beliefs(answer):  # it fills any canvas below 300, and ends a longer one after 200 tokens
        return [{2 if i >= 200 and len(answer) >= 300 else 3: 0.6} for i in range(len(answer))]

    steps = [*unmask.decode_ids(scripted(beliefs), [0], 1, ending_ids=[2], max_length=1024)]
    sizes = [(len(step.token_ids), len(step.committed)) for step in steps]
    assert sizes[:4] == [(192, 2), (256, 2), (320, 2), (320, 2)]
    assert (sizes[-1][0], steps[-1].token_ids[:201]) == (320, [*[3] * 200, 2])
    assert len(steps) <= 101


def test_an_unused_cap_costs_no_forward_and_reads_no_token(guided):
    asked = {"prompt": "Name a city.", "preset": "llada", "length": 16}
    fixed, capped = guided.trace(**asked), guided.trace(**asked, max_length=200)
    assert [f.token_ids for f in capped.frames] == [f.token_ids for f in fixed.frames]
    assert capped.result.tokens_read == fixed.result.tokens_read
    assert fixed.result.finish_reason == "ending"


def test_the_cap_holds(plain):
    result = plain.generate(COUNT, length=4, max_length=11)
    assert (len(result.token_ids), result.finish_reason) == (11, "length")


@pytest.mark.parametrize("asked", [{"block_length": 1}, {"block_length": 4, "temperature": 1}])
def test_a_block_model_just_goes_on(pangu, asked):
    fixed = pangu.generate(COUNT, length=64, seed=1, **asked)
    grown = pangu.generate(COUNT, length=4, max_length=64, seed=1, **asked)
    assert len(fixed.token_ids) > 8
    assert (grown.token_ids, grown.forwards) == (fixed.token_ids, fixed.forwards)
    assert grown.tokens_read == fixed.tokens_read


def test_added_blocks_get_steps_at_the_same_rate():
    endless = scripted(lambda answer: [{3: 0.5}] * len(answer))
    steps = [
        *unmask.decode_ids(
            endless, [0], 1, ending_ids=[2], length=8, steps=2, max_length=44, growth="double"
        )
    ]
    assert [len(step.committed) for step in steps] == [0, 0, 0, *[4] * 11]


def test_a_canvas_that_fills_with_no_ending_grows_then():
    def beliefs(answer):  # it promises endings, and writes none until the twelfth token
        written = sum(token != 1 for token in answer)
        return [{2 if i > written or i > 10 else 3: 0.9} for i in range(len(answer))]

    asked = {"length": 8, "block_length": 8, "small_block": 1, "max_length": 64}
    *_, last = unmask.decode_ids(scripted(beliefs), [0], 1, ending_ids=[2], **asked)
    assert last.token_ids[:12] == [*[3] * 11, 2]
    assert len(last.token_ids) == 16


def test_a_constrained_answer_is_closed_early_only_at_the_cap(plain):
    asked = {"regex": r"1(, \d)*\.", "preset": "llada"}
    grown = plain.generate(COUNT, length=8, max_length=64, **asked)
    assert (grown.text, grown.finish_reason, grown.notices) == (COUNTED, "ending", [])
    cut = plain.generate(COUNT, length=4, max_length=8, **asked)
    assert (cut.text, cut.finish_reason) == ("1, 2, 3, 4.", "length")
    assert "closed early because more would not fit in 8 tokens" in cut.notices[0]


def test_a_model_with_no_ending_does_not_grow(tmp_path):
    encoder_twin(tmp_path)
    config = tmp_path / "tokenizer_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"chat_template": None}))
    encoder = unmask.load(tmp_path, scorer=None, device="cpu")
    assert encoder.generate("The old").settings["max_length"] is None
    assert not (short := encoder.generate("The old", max_length=5)).notices
    assert len(short.token_ids) == 5
    with pytest.warns(
        UserWarning, match="no ending token, and so always writes length tokens: max_length"
    ):
        assert len(encoder.generate("The old", length=4, max_length=64).token_ids) == 4


def test_a_cap_beyond_the_context_is_lowered_with_a_notice(plain):
    with pytest.warns(UserWarning, match="max_length was lowered"):
        result = plain.generate(PROMPTS[0], length=16, max_length=10**6)
    assert result.settings["max_length"] < plain._engine.checkpoint.context


def test_a_trace_follows_the_canvas(guided, tmp_path):
    run = guided.trace(COUNT, length=8, max_length=64)
    run.save(tmp_path / "run.json")
    (saved,) = traces.read(tmp_path / "run.json")
    for count, frame in enumerate(run.frames, 1):
        pieces = pieces_after(saved["pieces"], saved["steps"][:count])
        assert [piece is None for piece in pieces] == [token == MASK for token in frame.token_ids]
    assert "".join(filter(None, pieces)).startswith(COUNTED)


@settings(max_examples=25)
@given(data=st.data())
def test_any_settings_grow_to_an_ending_or_the_cap(pipe, data):  # noqa: F811
    chosen = data.draw(combinations(pipe))
    chosen |= {"max_length": chosen["length"] + data.draw(st.integers(0, 20))}
    chosen["drafts"] = data.draw(st.sampled_from([0, 3])) * (chosen["commit"] not in REVISING)
    *earlier, last = frames = [*pipe.stream(COUNT, **chosen)]
    lengths = [len(frame.token_ids) for frame in frames]
    assert lengths == sorted(lengths)
    assert lengths[-1] <= chosen["max_length"]
    assert last.result.finish_reason == "ending" or lengths[-1] == chosen["max_length"]
    assert pipe.tokenizer.mask_id not in last.result.token_ids
    assert all(f.token_ids[: f.settled] == last.token_ids[: f.settled] for f in earlier)


def test_a_causal_model_writes_a_story_to_its_end(smollm):
    result = smollm.generate("Write a short story about a robot.")
    assert result.finish_reason == "ending"
    assert result.tokens > 128
