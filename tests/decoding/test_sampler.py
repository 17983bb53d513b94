"""The batch's one pass over the logits, against NumPy and against each row alone."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import PROMPTS, scripted

import unmask
from decoding.batch import step_together
from decoding.denoiser import SequenceCache
from decoding.probe import Probe
from decoding.sampler.distribution import sample
from decoding.sampler.query import Draw, Query
from decoding.types import Vocabulary


def softmax(scores):
    weights = np.exp(scores - scores.max())
    return weights / weights.sum()


def random_query(rng, size):
    n = int(rng.integers(1, 5))
    draw = Draw(rng.random(n), rng.choice([0.5, 2]), rng.choice([0, 3, 9]), rng.choice([1, 0.6]))
    return Query(
        torch.from_numpy(3 * rng.standard_normal((n, size), np.float32)),
        Vocabulary(1, ((), (2,), (2, 5))[rng.integers(3)], ((), (0, 3))[rng.integers(2)]),
        k=int(rng.integers(1, 8)),
        bans=[rng.choice(size, 4) if rng.random() < 0.4 else None for _ in range(n)],
        offsets={4: 3.0, 7: -2.0} if rng.random() < 0.5 else {},
        draw=draw if rng.random() < 0.7 else None,
        entropy=bool(rng.random() < 0.5),
        entropy_temperature=rng.choice([1, 0.5]),
        endings=bool(rng.random() < 0.5),
        targets=rng.integers(size, size=n),
    )


def expected_draw(log_probs, draw, uniform):
    weights, ids = softmax(log_probs / draw.temperature), np.arange(len(log_probs))
    if draw.top_k or draw.top_p < 1:
        ids = np.argsort(-log_probs, kind="stable")[: draw.top_k or None]
        ids = ids[weights[ids].cumsum() - weights[ids] < draw.top_p]
    shares = weights[ids] / weights[ids].sum()
    column = np.searchsorted(shares.cumsum(), uniform, "right")
    return ids[column], shares[column]


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.sampled_from([24, 1500]), st.integers(1, 5))
def test_mixed_queries_get_what_numpy_gives_for_each(seed, size, count):
    rng = np.random.default_rng(seed)
    queries = [random_query(rng, size) for _ in range(count)]
    answers = sample([replace(query, logits=query.logits.clone()) for query in queries])
    for query, found in zip(queries, answers, strict=True):
        for i, logits in enumerate(query.logits.numpy().astype(np.float64)):
            logits[[*query.offsets]] += [*query.offsets.values()]
            probs, tempered = softmax(logits), softmax(logits / query.entropy_temperature)
            log_probs = np.log(probs)
            assert found.targets()[i] == pytest.approx(log_probs[query.targets[i]], abs=1e-4)
            ending = probs[[*query.vocabulary.ending_ids]].sum()
            assert found.ending_probability()[i] == pytest.approx(ending, abs=1e-5)
            assert found.entropies()[i] == pytest.approx(-tempered @ np.log(tempered), abs=1e-4)
            banned = [] if query.bans[i] is None else query.bans[i]
            log_probs[[1, *query.vocabulary.banned_ids, *banned]] = -np.inf
            assert found.top(query.k)[0][i].tolist() == np.argsort(-log_probs)[: query.k].tolist()
            if query.draw:
                token, chance = expected_draw(log_probs, query.draw, query.draw.uniforms[i])
                ids, _, chances = found.drawn()
                assert (ids[i], chances[i]) == (token, pytest.approx(chance, abs=1e-4))


@pytest.mark.parametrize("stage", ["ask", "queries", "propose", "advance"])
def test_a_failure_at_any_stage_of_one_row_leaves_the_others(guided, stage):
    engine, asked = guided._engine, {"length": 16, "steps": 4, "seed": 0}
    rows = [engine.row(engine.prepare(prompt, asked)) for prompt in PROMPTS[:2]]

    def fail(*_):
        raise MemoryError

    setattr(rows[0], stage, fail)
    failed, step = map(step_together(rows, engine.model.denoiser).get, rows)
    assert isinstance(failed, MemoryError)
    assert step.token_ids == next(guided.stream(PROMPTS[1], **asked)).token_ids


def test_a_probe_shares_the_forward_and_scores_its_targets(guided, forwards):
    engine, ids = guided._engine, np.array([*guided.tokenizer.encode("The old fox runs."), 495])
    probe = Probe(ids, np.array([1, len(ids) - 1]), ids[:2], 3, 0, engine.checkpoint.vocabulary)
    expected = engine.model.denoiser(probe.ask(None)).log_softmax(-1)[[0, 1], ids[:2]]
    row = engine.row(engine.prepare(PROMPTS[1], {"length": 8}))
    outcomes = step_together([row, probe], engine.model.denoiser)
    np.testing.assert_allclose(outcomes[probe].targets, expected, atol=1e-4)
    assert len(forwards.seen) == 2


def test_a_copied_canvas_goes_on_by_itself_to_the_same_end(guided):
    engine, asked = guided._engine, {"length": 16, "steps": 6, "temperature": 3, "remask": 1}
    request = engine.prepare(PROMPTS[1], asked)
    first, second = engine.row(request), engine.row(request)
    for _ in range(2):
        step_together([first], engine.model.denoiser)
    second.canvas = copy.deepcopy(first.canvas)
    while not first.canvas.done:
        one, other = step_together([first, second], engine.model.denoiser).values()
        assert (one.token_ids, one.committed) == (other.token_ids, other.committed)


def test_nobody_pays_for_predictions_that_nobody_reads(guided):
    engine = guided._engine
    (job,) = engine.run([engine.prepare(PROMPTS[1], {"length": 8, "steps": 1})])
    assert (job.step.predictions, job.step.progress) == ([], None)
    assert job.result.text == guided.trace(PROMPTS[1], length=8, steps=1).result.text


def test_verify_keeps_one_cache_for_the_run(guided, forwards):
    guided.generate(PROMPTS[1], preset="verify", length=32, threshold=1)
    stores = [one.cache for passes, _ in forwards.seen for one in passes if one.cache]
    assert len(stores) > 4
    assert all(isinstance(store, SequenceCache) and store is stores[0] for store in stores)


def test_what_decode_ids_calls_settled_never_changes():
    def beliefs(answer):  # it changes its mind about the first token once it sees the last
        return [{2: 0.6} if answer[3] == 1 else {3: 0.9}, {4: 0.3}, {4: 0.3}, {5: 0.8}]

    steps = [*unmask.decode_ids(scripted(beliefs), [0], 1, length=4, steps=2, remask=1)]
    assert [step.token_ids[0] for step in steps] == [2, 3]
    assert [step.settled for step in steps] == [0, 4]


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ({}, [2, 2, 2, 2]),
        ({"logit_bias": {3: 0.6}}, [3, 3, 3, 3]),
        ({"logit_bias": {"2": -100, "3": -100}}, [4, 4, 4, 4]),
        ({"presence_penalty": 0.6}, [2, 3, 2, 2]),  # ln(0.5/0.3) = 0.51, and ln(0.5/0.1) = 1.61
        ({"presence_penalty": 2}, [2, 3, 4, 2]),
        ({"frequency_penalty": 0.3}, [2, 2, 3, 2]),
    ],
)
def test_biases_and_penalties(asked, expected):
    denoiser = scripted(lambda answer: [{2: 0.5, 3: 0.3, 4: 0.1}] * len(answer))
    *_, last = unmask.decode_ids(denoiser, [0], 1, length=4, block_length=1, **asked)
    assert last.token_ids == expected
