"""What a trainer or a search needs: commit steps, the draws' probabilities, states and weights."""

import re
import runpy
from collections import Counter

import numpy as np
import pytest
import torch
from support import LLADA, MASK, PROMPTS, ROOT

import unmask
from unmask import UnmaskError

CAT, GRPO = PROMPTS[1], runpy.run_path(str(ROOT / "examples/grpo.py"))
MODES = [
    {},
    {"temperature": 1.5},
    {"preset": "llada", "length": 24, "block_length": 8, "steps": 9, "temperature": 2},
    {"preset": "guided", "length": 16, "steps": 6, "remask": 1, "cache": "prefix", "cfg_scale": 1},
    {"preset": "llada", "length": 16, "block_length": 8, "cache": "dual", "drafts": 3},
    {"preset": "llada", "length": 16, "block_length": 8, "commit": "verify"},
    {"length": 8, "block_length": 8, "max_length": 40, "min_tokens": 20, "temperature": 1},
    {"regex": "[a-z ]{20,30}", "ban": ["the"], "length": 16, "temperature": 1},
    {"json_schema": {"type": "array", "items": {"enum": [1, 2, 3]}, "uniqueItems": True}},
]


def to_the_end(pipe, state):
    states = [state]
    while not states[-1].done:
        states += pipe.advance(states[-1:])
    return states


def comparable(result):
    untimed = result.to_dict() | {"seconds": 0, "guidance_seconds": 0}
    close = {k: pytest.approx(untimed[k], abs=1e-4) for k in ("logprobs", "sampling_logprobs")}
    return untimed | close


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_a_state_ends_as_generate_does_from_each_of_its_steps(guided, mode):
    expected = guided.generate(CAT, seed=3, **mode)
    states = to_the_end(guided, guided.start(CAT, seed=3, **mode))
    assert [state.steps for state in states] == [*range(len(states))]
    for state in guided.advance(states, steps=999):
        assert comparable(expected) == state.result.to_dict() | {
            "seconds": 0,
            "guidance_seconds": 0,
        }


def test_a_block_models_state_ends_as_generate_does(pangu):
    asked = {"length": 24, "temperature": 1, "seed": 1}
    states = to_the_end(pangu, pangu.start(CAT, **asked))
    ends = {tuple(one.result.token_ids) for one in pangu.advance(states, steps=999)}
    assert ends == {tuple(pangu.generate(CAT, **asked).token_ids)}


def test_four_particles_over_eight_steps_take_eight_model_calls(guided, forwards):
    asked = {"preset": "llada", "length": 32, "steps": 8, "temperature": 2, "early_stop": False}
    states = [guided.start(CAT, **asked)] * 4
    assert not forwards.seen
    for step in range(8):
        states = guided.advance([states[i // 2].fork(seed=4 * step + i) for i in range(4)])
    assert [len(passes) for passes, _ in forwards.seen] == [4] * 8
    assert all(state.done for state in states)
    assert guided.advance(states) == states


def test_forks_of_a_state_with_beams_differ_whichever_rival_wins(guided):
    asked = {"preset": "llada", "length": 24, "steps": 4, "temperature": 2, "beams": 4}
    for state in guided.advance([guided.start(CAT, seed=seed, **asked) for seed in range(6)]):
        ends = guided.advance([state.fork(seed=seed) for seed in range(3)], steps=99)
        assert len({tuple(one.result.canvas_ids) for one in ends}) == 3


def test_forks_differ_and_each_repeats_itself(guided):
    asked = {"preset": "llada", "length": 16, "temperature": 3}
    start = guided.start(CAT, **asked)
    (early,) = guided.advance([start.fork(seed=7)], steps=99)
    assert early.result.token_ids == guided.generate(CAT, seed=7, **asked).token_ids
    (state,) = guided.advance([start], steps=2)
    a, b, again = guided.advance([state.fork(seed=seed) for seed in (1, 2, 1)], steps=99)
    assert a.result.token_ids == again.result.token_ids != b.result.token_ids


@pytest.mark.parametrize("cache", ["none", "prefix", "dual"])
def test_a_guess_is_the_models_favourite_at_every_open_position(plain, cache):
    asked = {"preset": "llada", "length": 16, "block_length": 4, "cache": cache}
    (state,) = plain.advance([plain.start(PROMPTS[2], **asked)])
    result = plain.generate(PROMPTS[2], **asked)
    canvas = torch.tensor([result.prompt_ids + [MASK] * 16])
    ids = GRPO["Llada"](LLADA)(canvas)[0, -16:].argmax(-1).tolist()
    ending = next(i for i, token in enumerate(ids) if token in plain.tokenizer.ending_ids)
    assert ending > 4
    assert state.guess == plain.tokenizer.decode(ids[:ending])


def test_what_is_no_state_of_this_pipeline_is_refused(plain, guided):
    for states in (plain.start("Hi"), [guided.start("Hi")], ["Hi"]):
        with pytest.raises(UnmaskError, match=r"^states must"):
            plain.advance(states)
    with pytest.raises(UnmaskError, match="seed"):
        plain.start("Hi").fork(seed="one")
    with pytest.raises(UnmaskError, match="fixed length"):
        plain.start(infill="The [MASK*?] runs.")


@pytest.mark.parametrize("mode", MODES[:7], ids=str)
def test_commit_steps_are_those_of_the_frames_and_outlast_a_branch(guided, mode):
    run, last = guided.trace(CAT, seed=0, **mode), {}
    for step, frame in enumerate(run.frames, 1):
        last |= dict.fromkeys(frame.committed + frame.edited, step)
    result = run.result
    assert result.commit_steps == [last[i] for i in range(len(result.token_ids))]
    assert result.canvas_ids == run.frames[-1].token_ids[: len(result.canvas_ids)]
    assert result.canvas_steps == [
        None if token == MASK else last[i] for i, token in enumerate(result.canvas_ids)
    ]
    assert len(result.canvas_ids) % result.settings["block_length"] == 0
    branch = guided.branch(run, len(run.frames) // 2).result
    assert branch.commit_steps == result.commit_steps
    assert branch.sampling_logprobs == pytest.approx(result.sampling_logprobs, abs=1e-4)


DRAWS = {
    "alone": {"preset": "llada", "temperature": 2, "top_k": 6, "top_p": 0.9},
    "biased": {"preset": "llada", "temperature": 1.5, "logit_bias": {101: 6}, "cfg_scale": 0.5},
    "lattice": {"temperature": 2, "top_k": 4, "sure_threshold": 1},
    "constrained lattice": {"temperature": 2, "top_k": 4, "regex": "[A-Za-z ]+"},
    "constrained": {"preset": "llada", "temperature": 2, "top_k": 3, "regex": "[A-Z][a-z ]+"},
}


@pytest.mark.parametrize("name", DRAWS)
def test_sampling_logprobs_agree_with_counted_frequencies(guided, name):
    count, asked = 600, DRAWS[name] | {"length": 3, "steps": 1, "min_tokens": 3}
    results = guided.sample("Name a city.", count, seed=0, batch_size=100, **asked)
    if name == "constrained":  # each draw is conditional on those to its left
        draws = [(tuple(one.token_ids), sum(one.sampling_logprobs)) for one in results]
    else:
        draws = [((i, r.token_ids[i]), r.sampling_logprobs[i]) for r in results for i in range(3)]
    seen, stated = Counter(key for key, _ in draws), {key: np.exp(value) for key, value in draws}
    common = [key for key in seen if 0.03 < stated[key] < 0.97]
    assert len(common) > 3
    for key in seen:
        spread = np.sqrt(count * stated[key] * (1 - min(stated[key], 1)))
        assert abs(seen[key] - count * stated[key]) <= 4 * spread + 2


def test_a_token_that_was_not_drawn_has_no_luck_in_it(guided):
    result = guided.infill("The [MASK*2] runs.")
    given = [value is None for value in result.logprobs]
    assert result.sampling_logprobs == [None if fixed else 0 for fixed in given]
    assert [step is None for step in result.commit_steps] == given


def test_groups_are_the_samples_of_each_prompt(guided, forwards):
    groups = guided.sample_batch(PROMPTS[:2], 8, seed=0, preset="llada", length=16)
    assert len(forwards.seen[0][0]) == 16
    for prompt, group in zip(PROMPTS, groups, strict=False):
        alone = guided.sample(prompt, 8, seed=0, preset="llada", length=16)
        assert [one.token_ids for one in group] == [one.token_ids for one in alone]
        assert len({one.text for one in group}) > 3
    with pytest.raises(UnmaskError, match=r"^prompts\[1\]: The prompt is empty"):
        guided.sample_batch(["Hi", ""], 3)


def test_each_row_has_its_own_settings(guided):
    own, common = [{"seed": 1}, {"seed": 2, "steps": 4}], {"temperature": 2, "steps": 8}
    results = guided.generate_batch([CAT, CAT], settings=own, **common)
    assert [one.token_ids for one in results] == [
        guided.generate(CAT, **common | one).token_ids for one in own
    ]
    with pytest.raises(UnmaskError, match="a dict for each of the 2 rows"):
        guided.generate_batch([CAT, CAT], settings=own[:1])


@pytest.mark.parametrize("kind", [list, tuple, np.array, torch.tensor])
def test_a_prompt_and_an_answer_may_be_token_ids(guided, kind):
    result = guided.generate(CAT)
    run = guided.trace(kind(result.prompt_ids))
    assert run.result.token_ids == result.token_ids == guided.branch(run, 0).result.token_ids
    answer = kind(guided.tokenizer.encode("The cat."))
    expected = guided.log_likelihood(CAT, "The cat.", samples=4)
    assert guided.log_likelihood(kind(result.prompt_ids), answer, samples=4) == expected
    for wrong, cause in (([5, MASK], "the mask token"), ([-1], "not in"), ([10**6], "not in")):
        with pytest.raises(UnmaskError, match=f"prompt's token id .* is {cause}"):
            guided.generate(kind(wrong))
        with pytest.raises(UnmaskError, match=f"answer's token id .* is {cause}"):
            guided.log_likelihood(CAT, kind(wrong))


def test_a_function_is_charged_for_all_that_the_model_read(guided, forwards, tmp_path):
    def best_of_three(prompt, seed, steps):
        asked = {"preset": "llada", "length": 8, "steps": steps, "early_stop": False}
        return guided.sample(prompt, 3, seed=seed, **asked)[0]

    report = unmask.evaluate(guided, [CAT], {"search": best_of_three}, forwards=[2, 4])
    size = len(guided.generate(CAT).prompt_ids) + 8
    costs = [
        (one["measures"]["forwards"], one["measures"]["tokens_read"]) for one in report.answers
    ]
    assert costs == [(2, 6 * size), (4, 12 * size)]
    with pytest.raises(UnmaskError, match="must return a Result"):
        unmask.evaluate(guided, [CAT], {"text": lambda prompt: prompt})


def test_no_function_finds_the_prompts_that_another_entry_has_read(pangu):
    def plainly(prompt):
        return pangu.generate(prompt, length=4)

    report = unmask.evaluate(pangu, [CAT * 9], {"a": plainly, "b": lambda p: plainly(p)})
    first, second = (one["measures"]["tokens_read"] for one in report.answers)
    assert first == second


def test_stored_answers_do_not_outlast_new_weights(tmp_path):
    pipe = unmask.load(LLADA, scorer=None, device="cpu")
    unmask.evaluate(pipe, [CAT], out=tmp_path)
    pipe.update_weights([("model.transformer.ln_f.weight", torch.zeros(64))])
    with pytest.raises(UnmaskError, match="overwrite"):
        unmask.evaluate(pipe, [CAT], out=tmp_path)


def test_the_guides_examples_run(guided, monkeypatch, capsys):
    monkeypatch.setattr(unmask, "load", lambda: guided, raising=False)
    page = (ROOT / "docs/rollouts.md").read_text()
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert re.search(r"^\| search ", capsys.readouterr().out, re.M)


def test_the_grpo_example_replays_rollouts_and_raises_the_reward(plain):
    result = plain.generate(CAT, seed=0, early_stop=False, **GRPO["SETTINGS"])
    replayed = GRPO["log_probability"](GRPO["Llada"](LLADA), result, MASK).item()
    assert replayed == pytest.approx(sum(result.logprobs), abs=1e-3)
    means = GRPO["train"](LLADA, ["Name a city."], lambda text: "New York" in text)
    assert np.mean(means[-3:]) > np.mean(means[:3]) + 0.3
