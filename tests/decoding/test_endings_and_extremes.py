"""Faults that users of other diffusion decoders have reported.

Those that need a server are in test_page.py (an empty answer, Stop) and test_zerogpu.py (plain
data across the fork, a small reservation).
"""

import math

import pytest
import torch
from support import EOS, EOT, LLADA, MASK, PROMPTS, edit_json, scripted

import unmask


@pytest.mark.parametrize("temperature", [0, 0.7])
@pytest.mark.parametrize("ending", [2, 3])
def test_a_delayed_ending_commits_after_a_word(temperature, ending):
    denoiser = scripted(lambda answer: [{5: 0.6}, {ending: 0.99}])
    settings = {"length": 2, "steps": 2, "ending_delay": 10, "temperature": temperature, "top_k": 1}
    assert next(unmask.decode_ids(denoiser, [0], 1, [2, 3], **settings)).token_ids == [5, 1]


def test_rows_stop_at_their_own_ending_and_then_cost_nothing(plain, guided, forwards):
    solo = [plain.generate(prompt, preset="autoregressive", length=24) for prompt in PROMPTS]
    rows = guided.generate_batch(PROMPTS, preset="autoregressive", length=24)
    assert [row.token_ids for row in rows] == [one.token_ids for one in solo]
    assert len({row.forwards for row in rows}) > 2
    assert sum(len(passes) for passes, _ in forwards.seen) == sum(row.forwards for row in rows)


def test_no_remote_code_runs_and_nothing_asks(llada_copy, monkeypatch):
    for name in ("configuration_llada", "modeling_llada", "tokenization"):
        (llada_copy / f"{name}.py").write_text("raise SystemExit('remote code ran')")
    edit_json(
        llada_copy / "tokenizer_config.json", auto_map={"AutoTokenizer": ["tokenization.T", None]}
    )
    monkeypatch.setattr("builtins.input", lambda *_: pytest.fail("it asked"))
    assert unmask.load(llada_copy, scorer=None).generate(PROMPTS[2], length=16).text


@pytest.mark.parametrize("favourite", [2, 5])
def test_a_denoiser_with_one_idea_still_ends(favourite):
    denoiser = scripted(lambda answer: [{favourite: 0.99}] * 8)
    *_, last = unmask.decode_ids(denoiser, [0], 1, ending_ids=[2], length=8)
    assert (last.done, last.token_ids[0]) == (True, favourite)


def test_logits_follow_the_open_positions(guided, forwards):
    settings = {"length": 4, "steps": 2, "temperature": 1, "early_stop": False}
    guided.generate_batch(["z" * 1000] * 8, preset="llada", **settings)
    assert [shape for _, shape in forwards.seen] == [(32, 512), (16, 512)]
    assert len(forwards.seen[0][0][0].ids) > 1000


def test_tokens_a_second_counts_the_answer(plain):
    result = plain.generate("z" * 500, length=5, ending_delay=1)
    assert result.tokens == len(result.token_ids) <= 5
    assert result.tokens_per_second == result.tokens / result.seconds


def test_steps_bound_a_cached_threshold_run_and_forced_commits_show(plain):
    frames = [*plain.stream(PROMPTS[1], preset="fast", length=256, steps=8, early_stop=False)]
    assert len(frames) == 8
    assert MASK not in frames[-1].token_ids
    unsure = [[p.position for p in frame.predictions if p.confidence < 0.9] for frame in frames]
    assert [frame.forced for frame in frames] == unsure
    assert any(unsure)


@pytest.mark.parametrize("choice", ["independent", "sample"])
def test_extreme_temperatures_leave_the_next_request_working(guided, choice):
    def run(temperature):
        return guided.generate(PROMPTS[2], length=16, choice=choice, temperature=temperature)

    assert run(1e-9).text == run(0).text
    assert MASK not in run(1e9).token_ids
    with pytest.raises(unmask.SettingsError, match="temperature"):
        run(math.nan)
    assert run(0).text.startswith("2, 3, 4")


def test_only_the_continuation_comes_back(pangu):
    def size(prompt):
        return len(pangu._engine.prepare(prompt, {}).encoded.before)

    prompt = next(text for n in range(1, 40) if size(text := "z" * n) % 32 == 1)
    result = pangu.generate(prompt, length=32, block_length=32, early_stop=False)
    assert len(result.token_ids) == 32
    assert prompt not in result.text


def test_split_characters_show_whole(plain):
    tokenizer = plain._engine.checkpoint.tokenizer
    ids = tokenizer.encode("a 🐝 蜜蜂!")
    assert len(ids) > 12
    assert "".join(tokenizer.pieces(ids, MASK)) == "a 🐝 蜜蜂!"
    for hidden in range(len(ids)):
        pieces = tokenizer.pieces([*ids[:hidden], MASK, *ids[hidden + 1 :]], MASK)
        assert "\ufffd" not in "".join(filter(None, pieces))


def test_text_stops_before_either_ending():
    result = unmask.load(LLADA, scorer=None).generate(PROMPTS[2], length=32, early_stop=False)
    assert result.text == "2, 3, 4, 5, 6, 7."
    assert {EOS, EOT} <= set(result.token_ids)
    assert result.finish_reason == "ending"


def test_the_defaults_give_an_answer_and_its_endings_cost_one_forward(guided):
    assert guided.generate("Name a city.").text.strip()
    result = guided.generate("Name a city.", preset="guided", length=32)
    slow = guided.generate("Name a city.", preset="guided", length=32, join_endings=False)
    assert (result.text, slow.forwards) == (slow.text, 32)
    assert result.forwards <= result.tokens + 2 <= 10


@pytest.mark.parametrize("begun", ["1, 2,", "1, 2, "])
def test_a_last_message_of_the_assistants_is_continued(guided, begun):
    chat = [
        {"role": "user", "content": "Count from 1 to 4."},
        {"role": "assistant", "content": begun},
    ]
    assert guided.generate(chat, length=16).text == " 3, 4."


@pytest.mark.parametrize("choice", ["independent", "viterbi"])
def test_nan_is_named_however_many_ids_are_banned(choice):
    nan = torch.full((1, 3, 4000), math.nan)
    settings = {"banned_ids": range(40), "length": 2, "choice": choice, "ngram_weight": 0}
    with pytest.raises(unmask.UnmaskError, match="NaN"):
        next(unmask.decode_ids(lambda ids: nan.clone(), [50], 1, **settings))


def test_what_a_model_pads_its_answers_with_is_an_ending(llada_copy, plain):
    """As in the Qwen3 MDLM: the turn's end is its EOS, and padding is its BOS too."""
    edit_json(llada_copy / "config.json", eos_token_id=EOT, pad_token_id=EOS, bos_token_id=EOS)
    edit_json(llada_copy / "tokenizer_config.json", eos_token="<|eot_id|>")
    found, expected = (
        [one.text for one in pipe.generate_batch(PROMPTS, length=32, steps=8)]
        for pipe in (unmask.load(llada_copy, scorer=None), plain)
    )
    assert found == expected
