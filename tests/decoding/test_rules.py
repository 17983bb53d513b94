"""The rules of a step, shown on scripted denoisers."""

import math
from collections import Counter

import pytest
import torch
from support import scripted

import unmask

MASK, END = 1, 2


def run(probabilities, **settings):
    settings = {"preset": "llada", "ending_ids": [END], **settings}
    return [*unmask.decode_ids(scripted(probabilities), [0], 1, **settings)]


def constant(*stated):
    return lambda answer: stated


def falling(length):
    return constant(*({5: 0.95 - 0.8 * i / length} for i in range(length)))


@pytest.mark.parametrize(
    ("remask", "canvases"), [(0, ["mz__", "mzl_", "mzlk"]), (1, ["mz__", "mil_", "milk"])]
)
def test_remasking_repairs_a_word(remask, canvases):
    letters = "?_.mzlki"
    m, z, ell, k, i = range(3, 8)

    def spell(answer):
        middle = [{i: 0.9}, {ell: 0.8}] if answer[0] == m else [{z: 0.7}, {ell: 0.5}]
        return [{m: 0.95}, *middle, {k: 0.3}]

    steps = run(spell, length=4, steps=3, pace="ceil", remask=remask)
    assert ["".join(letters[token] for token in step.token_ids) for step in steps] == canvases
    assert [step.reopened for step in steps] == ([[], [1], [2]] if remask else [[], [], []])


@pytest.mark.parametrize(
    ("pace", "counts"), [("front", [3, 3, 2, 2]), ("round", [2, 3, 3, 2]), ("ceil", [3, 2, 3, 2])]
)
def test_paces(pace, counts):
    assert [len(s.committed) for s in run(falling(10), length=10, steps=4, pace=pace)] == counts


def test_steps_are_shared_among_blocks_and_windows():
    steps = run(falling(10), length=10, block_length=4, small_block=2, steps=7)
    assert [s.committed for s in steps] == [[0], [1], [2, 3], [4, 5], [6, 7], [8], [9]]


def test_a_step_with_nothing_to_commit_makes_no_forward():
    assert run(falling(3), length=3, steps=2**31, pace="round")[-1].forwards == 3


@pytest.mark.parametrize(
    ("order", "first"), [("confidence", 0), ("entropy", 1), ("margin", 2), ("path_margin", 2)]
)
def test_orders(order, first):
    stated = {3: 0.6, 4: 0.3}, {3: 0.5, 4: 0.499}, {3: 0.55}
    steps = run(constant(*stated), length=3, order=order, choice="viterbi", ngram_weight=0)
    assert steps[0].committed == [first]


@pytest.mark.parametrize(
    ("order", "bias", "first"),
    [("confidence", 0.2, 2), ("confidence", 0.21, 0), ("path_probability", 1, 0), ("margin", 1, 2)],
)
def test_left_bias_discounts_later_positions(order, bias, first):
    """0.9 two positions on falls below 0.6 once the bias passes log(1.5) / 2 = 0.203."""
    stated = constant({5: 0.6}, {5: 0.5}, {5: 0.9})
    steps = run(stated, length=3, order=order, left_bias=bias, choice="viterbi", ngram_weight=0)
    assert steps[0].committed == [first]


def test_random_order_is_uniform():
    firsts = Counter(
        run(falling(3), length=3, order="random", seed=seed)[0].committed[0] for seed in range(150)
    )
    assert min(firsts[position] for position in range(3)) > 30


def test_ties_go_to_the_lower_id_and_to_the_left():
    logits = torch.zeros(1, 4, 9000)
    logits[..., [8000, 70, 4000]] = 1
    steps = [*unmask.decode_ids(lambda ids: logits.clone(), [0], 1, length=3, steps=3)]
    assert [step.token_ids for step in steps] == [[70, 1, 1], [70, 70, 1], [70, 70, 70]]


def test_banned_ids_count_in_the_softmax_and_are_never_chosen():
    (step,) = run(constant({MASK: 0.5, 3: 0.3, 4: 0.1}), length=1, banned_ids=[3])
    assert step.token_ids == [4]
    assert step.predictions[0].confidence == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({"temperature": 1}, [0.5, 0.3, 0.15, 0.05]),
        ({"temperature": 0.5}, [0.25, 0.09, 0.0225, 0.0025]),
        ({"temperature": 1, "top_k": 2}, [0.5, 0.3, 0, 0]),
        ({"temperature": 1, "top_p": 0.85}, [0.5, 0.3, 0.15, 0]),
    ],
)
def test_independent_sampling(settings, weights):
    stated, n = {3: 0.5, 4: 0.3, 5: 0.15, 6: 0.05 - 1e-7}, 2000
    (step,) = run(constant(*[stated] * n), length=n, block_length=n, steps=1, seed=0, **settings)
    for token, weight in zip(stated, weights, strict=True):
        p = weight / sum(weights)
        assert abs(step.token_ids.count(token) - n * p) <= 4 * math.sqrt(n * p * (1 - p))
    for one in step.predictions:  # never tempered
        assert one.confidence == pytest.approx(stated[one.token_id], rel=1e-4)


@pytest.mark.parametrize("aggressiveness", [0, 0.1])
def test_apd_lowers_its_threshold_and_keeps_its_floor(aggressiveness):
    stated = [{3: 0.95}] * 3 + [{3: 0.3}] * 7
    steps = run(
        constant(*stated), length=10, steps=5, commit="apd", apd_aggressiveness=aggressiveness
    )
    levels = [0.9, 0.886494, 0.754733, 0.579473, 0.5]
    assert [s.threshold for s in steps] == pytest.approx(
        [(1 - aggressiveness) * level for level in levels], abs=1e-5
    )
    assert [len(step.committed) for step in steps] == [3, 2, 2, 2, 1]
    assert [len(step.forced) for step in steps] == [0, 2, 2, 2, 1]


def test_a_sure_ending_waits_for_unsure_words():
    stated = constant({3: 0.95}, {4: 0.5}, {END: 0.99})
    settings = {"length": 3, "commit": "threshold"}
    assert run(stated, **settings)[0].committed == [0, 2]
    assert run(stated, ending_delay=1, **settings)[0].committed == [0]


def test_the_ending_bias_falls_to_nothing():
    settings = {"length": 2, "choice": "viterbi", "ngram_weight": 0, "ending_delay": 9}
    first, last = run(constant({3: 0.9}, {END: 0.75}), **settings)
    assert first.predictions[1].confidence == pytest.approx(0.25 / 0.5)
    assert last.predictions[0].confidence == pytest.approx(0.75)
    ending, other, *_ = first.predictions[1].candidates  # the model's own, and the delay apart
    assert (ending.probability, ending.penalty) == pytest.approx((0.75, math.log(3)))
    assert (other.probability, other.penalty) == pytest.approx((0.25 / 15, 0))


def test_the_stops():
    stated = constant({3: 0.9}, {END: 0.8}, {4: 0.7}, {4: 0.6}, {4: 0.5})
    assert run(stated, length=5)[-1].token_ids == [3, END, MASK, MASK, MASK]
    assert len(run(stated, length=5, early_stop=False)) == 5
    converged = run(stated, length=5, early_stop=False, converge_stop=True)
    assert [step.token_ids for step in converged[1:]] == [[3, END, 4, 4, 4]]


def test_a_classifier_free_pair_counts_once():
    def logits_fn(ids):
        logits = torch.zeros(*ids.shape, 6)
        logits[..., 3] = 2
        logits[..., 4] = torch.where(ids[:, :1] == MASK, 0, 1.5)
        return logits

    assert next(unmask.decode_ids(logits_fn, [0], 1, length=1)).token_ids == [3]
    (step,) = unmask.decode_ids(logits_fn, [0], 1, length=1, cfg_scale=0.5)
    assert (step.token_ids, step.forwards) == ([4], 1)


@pytest.mark.parametrize(
    ("logits_fn", "prompt", "cause"),
    [
        (lambda ids: torch.full((*ids.shape, 8), math.nan), [0], "NaN"),
        (lambda ids: torch.full((*ids.shape, 8), math.inf), [0], "NaN or infinity"),
        (lambda ids: torch.zeros(3), [0], "logits_fn must return"),
        (None, [0, MASK], "holds the mask"),
        (None, ["a"], "prompt_ids"),
    ],
)
def test_a_bad_denoiser_or_prompt_is_named(logits_fn, prompt, cause):
    with pytest.raises(unmask.UnmaskError, match=cause):
        [*unmask.decode_ids(logits_fn, prompt, 1, length=2)]
