"""A request with no settings is as right as the official sampler's, and whole."""

import pytest
from bench_zerogpu import TASKS, simulate
from support import LLADA, TABLES, read_lines, scripted

import unmask
from decoding.denoiser import FunctionDenoiser

CHECKABLE = {
    row["prompt"]: row["text"]
    for row in read_lines(TABLES / "toy-chat.jsonl")
    if row["prompt"].startswith(("Count", "Say"))
}


@pytest.fixture(scope="module")
def english():
    """Its tables know nothing of the miniature's tasks."""
    return unmask.load(LLADA, "starter", "cpu")


def right(pipe, **settings):
    results = pipe.generate_batch(CHECKABLE, batch_size=54, **settings)
    return sum(one.text == text for one, text in zip(results, CHECKABLE.values(), strict=True))


def test_the_default_is_within_two_of_the_official_sampler(english):
    official = right(english, preset="llada", length=32)
    assert (len(CHECKABLE), official) == (54, 50)
    assert right(english, length=32) >= official - 2
    assert right(english, length=32, steps=8) >= official - 2
    assert right(english, length=32, steps=8, preset="guided") == 33


@pytest.mark.parametrize("probability", [0.6, 0.75, 0.95])
@pytest.mark.parametrize("sentence", ["I like the sea.", "It is in the", "1, 2, 3"])
def test_a_likely_ending_after_a_whole_answer_is_kept(english, monkeypatch, sentence, probability):
    tokenizer = english.tokenizer
    ids, (rival, *_) = tokenizer.encode(sentence), tokenizer.encode(" the")
    for ending in tokenizer.ending_ids:

        def beliefs(canvas, ending=ending):
            after = {ending: probability, rival: 0.99 - probability}
            return [*({token: 0.9} for token in ids), *[after] * (len(canvas) - len(ids))]

        logits_fn = scripted(beliefs, size=512)
        monkeypatch.setattr(
            english._engine.scheduler, "forward", FunctionDenoiser(logits_fn, "cpu")
        )
        assert english.generate([40], cache="none").token_ids == [*ids, ending]


@pytest.mark.parametrize("task", TASKS)
def test_a_typical_answer_is_whole_on_a_cold_zerogpu_worker(english, task):
    quota, seconds, result = simulate(english, *TASKS[task])
    assert (result.finish_reason, result.tokens) == ("ending", TASKS[task][0] + 1)
    assert seconds < quota <= 20


def test_a_growing_answer_of_512_tokens_reads_under_20_000(english):
    *_, result = simulate(english, 512, 544, prompt=20)
    assert result.tokens == 513
    assert result.tokens_read < 20_000


def test_the_built_in_problems_compare_presets_at_their_own_steps(cli, tmp_path):
    flags = (
        "--model",
        LLADA,
        "--scorer",
        "none",
        "--judge",
        "none",
        "--length",
        4,
        "--max-length",
        4,
    )
    entries = "--compare", "llada", "--compare", "balanced", "--forwards", "own"
    table = cli("eval", "problems", "--out", tmp_path, *flags, *entries).out
    assert "| Match |" in table
    steps = {
        (one["name"], one["settings"]["steps"]) for one in read_lines(tmp_path / "answers.jsonl")
    }
    assert steps == {("llada", 4), ("balanced", 2)}
