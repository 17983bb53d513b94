"""The lattice against enumeration of every path."""

import itertools
import math
import re
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import PROMPTS, ROOT, TABLES, read_lines

import unmask
from decoding.canvas import Canvas
from decoding.choosing.lattice.chain import Lattice
from decoding.choosing.lattice.guidance import NO_TOKEN, Guidance, Offers
from decoding.choosing.lattice.pair_rules import coupled
from decoding.choosing.lattice.phrases import PhrasePenalty
from decoding.choosing.lattice.repetition import REPETITIONS, fade
from decoding.types import Vocabulary

IDS, ENDING = 5, 4
VOCABULARY = Vocabulary(mask_id=9, ending_ids=(ENDING,))


class Problem:
    """A random block between two neighbours, scored straight from the definition."""

    def __init__(self, seed, sizes, order, repetition, temperature, phrases):
        rng = np.random.default_rng(seed)
        self.repetition, self.temperature, self.strength = repetition, temperature, 0.7
        sizes, k = [1, *sizes, 1], max(sizes)
        self.ids = np.full((len(sizes), k), NO_TOKEN)
        self.log_probs = np.full(self.ids.shape, -np.inf)
        for i, size in enumerate(sizes):
            self.ids[i, :size] = rng.permutation(IDS)[:size]
            shares = np.sort(rng.dirichlet(np.ones(size + 1))[:size])[::-1]
            self.log_probs[i, :size] = np.log(shares) if size > 1 else 0
        self.pair = rng.normal(size=(IDS, IDS))
        sparse = rng.normal(size=(IDS,) * 3) * (rng.random((IDS,) * 3) < 0.4)
        self.triple, self.order = sparse.astype(np.float32) * (order == 3), order
        self.paths = [*itertools.product(*map(range, sizes))]
        self.phrases, self.written = phrases, rng.integers(NO_TOKEN, IDS, rng.integers(40))

    def scorer(self, ids):
        triples = self.triple[
            ids[:-2, :, None, None], ids[1:-1, None, :, None], ids[2:, None, None]
        ]
        pairs = self.pair[ids[:-1, :, None], ids[1:, None, :]]
        return pairs, np.ascontiguousarray(triples[: len(triples) if self.order == 3 else 0])

    def lattice(self):
        rule = REPETITIONS.get(self.repetition)
        guidance = Guidance(
            self.scorer, self.temperature, rule, self.strength, phrases=self.phrases
        )
        rows = np.flatnonzero(np.isfinite(self.log_probs).sum(-1) > 1)
        return guidance.lattice(Offers(self.ids, self.log_probs, rows, self.written), VOCABULARY, 0)

    def phrase_penalty(self, path):
        y = [self.ids[i, column] for i, column in enumerate(path)]
        total, written = 0, self.written.tolist()
        for size, factor in [(2, 1), (3, 2)][: self.phrases.order - 1] if self.phrases else []:
            held = [written[i : i + size] for i in range(len(written))]
            for i in range(len(y) - size + 1):
                has_choice = (self.ids[i : i + size] >= 0).sum() > size
                if has_choice and y[i : i + size] in held and ENDING not in y[i : i + size]:
                    total += factor * self.phrases.strength
        return total

    def unpenalised(self, path):
        y = [self.ids[i, column] for i, column in enumerate(path)]
        return (
            sum(self.log_probs[i, column] for i, column in enumerate(path))
            + sum(self.pair[pair] for pair in itertools.pairwise(y))
            + sum(float(self.triple[tuple(y[i : i + 3])]) for i in range(1, len(y) - 3))
            - self.phrase_penalty(path)
        )

    def marginals(self, scores, temperature):
        weights = np.exp((scores - scores.max()) / temperature)
        found = np.zeros((len(self.ids) - 1, self.ids.shape[1], self.ids.shape[1]))
        for path, weight in zip(self.paths, weights / weights.sum(), strict=True):
            found[range(len(found)), path[:-1], path[1:]] += weight
        return found

    def scores(self):
        plain = np.array([*map(self.unpenalised, self.paths)])
        q = self.marginals(plain, self.temperature or 1)

        def penalty(i, a, b):
            earlier = [
                (j, self.ids[j].tolist().index(a), self.ids[j + 1].tolist().index(b))
                for j in range(1, i)
                if a in self.ids[j] and b in self.ids[j + 1] and ENDING not in (a, b)
            ]
            s = max(1e-7, math.prod(1 - q[edge] for edge in earlier))
            p = np.exp(self.log_probs)
            return {
                "off": 0,
                "doubled": a == b != ENDING and (self.ids[i : i + 2] >= 0).sum(-1).min() > 1,
                "candidates": len(earlier),
                "expected": sum(p[j, x] * p[j + 1, y] for j, x, y in earlier),
                "risk": math.log((s + 9 * (1 - s)) / s),
            }[self.repetition]

        def total(path):
            y = [self.ids[i, column] for i, column in enumerate(path)]
            return sum(penalty(i, y[i], y[i + 1]) for i in range(1, len(y) - 2))

        return plain - self.strength * np.array([*map(total, self.paths)])


def problems(temperatures):
    return st.builds(
        Problem,
        st.integers(0, 2**32),
        st.lists(st.integers(1, 3), min_size=1, max_size=5),
        st.sampled_from([2, 3]),
        st.sampled_from(["off", *REPETITIONS]),
        st.sampled_from(temperatures),
        st.sampled_from([None, PhrasePenalty(0.75, 2), PhrasePenalty(0.75, 3)]),
    )


@given(problems([0.0]))
def test_best_path_and_margins(problem):
    scores, lattice = problem.scores(), problem.lattice()
    path = lattice.draw_path(0.0, np.random.default_rng(0))
    assert scores[problem.paths.index(tuple(path))] == pytest.approx(scores.max(), abs=1e-6)
    through = np.array(problem.paths) == path
    margins = [scores.max() - scores[~column].max(initial=-np.inf) for column in through.T]
    np.testing.assert_allclose(lattice.margins(path), margins, atol=1e-5)


@given(problems([0.05, 0.7, 1.0, 100.0]))
def test_pair_marginals(problem):
    expected = problem.marginals(problem.scores(), problem.temperature)
    found = problem.lattice().pair_marginals(problem.temperature)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@given(problems([0.0]))
def test_path_probabilities(problem):
    lattice, weights = problem.lattice(), np.exp(problem.scores())
    path = lattice.draw_path(0.0, np.random.default_rng(0))
    expected = weights @ (np.array(problem.paths) == path) / weights.sum()
    np.testing.assert_allclose(lattice.probabilities(path), expected, atol=1e-5)


@given(problems([1.0]))
def test_coupling_keeps_the_models_marginals_and_the_tables_odds(problem):
    is_open = np.isfinite(problem.log_probs).sum(-1) > 1
    pairs, _ = problem.scorer(problem.ids)
    rescaled = coupled(pairs.copy(), problem.log_probs, is_open)
    lattice = Lattice(problem.log_probs, rescaled, np.zeros((0, 1, 1, 1), np.float32))
    probs = np.exp(problem.log_probs[1:])
    found = lattice.pair_marginals(1.0).sum(1)
    np.testing.assert_allclose(found, probs / probs.sum(-1, keepdims=True), atol=5e-3)
    both = is_open[:-1] & is_open[1:]
    assert not rescaled[~both].any()
    odds = [np.diff(np.diff(scores[both], axis=1), axis=2) for scores in (pairs, rescaled)]
    np.testing.assert_allclose(*odds, atol=1e-9)


def test_smoothed_scores_only_pairs_of_open_positions(guided):
    rows = [row["ids"] for row in read_lines(TABLES / "corpus.jsonl")]
    counts = Counter(pair for ids in rows for pair in itertools.pairwise(ids))

    def score(a, b):
        first, second = (
            sum(n for p, n in counts.items() if p[i] == t) for i, t in enumerate([a, b])
        )
        return np.clip(
            math.log((counts[a, b] + 0.5) / (first * second / counts.total() + 0.5)), -4, 4
        )

    settings = {
        "preset": "guided",
        "length": 2,
        "pair_score": "smoothed",
        "ngram_order": 2,
        "steps": 2,
    }
    both_open, one_open = guided.stream(PROMPTS[1], early_stop=False, **settings)
    left, right = both_open.predictions
    expected = [score(one.token_id, right.token_id) for one in left.candidates]
    assert [one.ngram_term for one in left.candidates] == pytest.approx(expected)
    assert min(expected) < 0 < max(expected)
    assert not any(one.ngram_term for one in one_open.predictions[0].candidates)


def test_the_worked_lattice_in_the_docs():
    log_probs = np.log([[1, 1e-300], [0.6, 0.3], [0.5, 0.4], [1, 1e-300]])
    log_probs[[0, 3], 1] = -np.inf
    pairs = np.zeros((3, 2, 2))
    pairs[1] = [[0, 2], [2, 0]]
    lattice = Lattice(log_probs, pairs, np.zeros((0, 2, 2, 2), np.float32))
    path = lattice.draw_path(0.0, np.random.default_rng(0))
    assert path.tolist() == [0, 0, 1, 0]
    text = (ROOT / "docs/decoding.md").read_text()
    assert f"{lattice.margins(path)[1]:.2f} at both positions" in text
    assert f'{lattice.probabilities(path)[2]:.0%} for "Town"' in text


@settings(max_examples=25)
@given(problems([0.4, 1.0, 3.0]))
def test_sampled_frequencies(problem):
    lattice, rng, draws = problem.lattice(), np.random.default_rng(0), 3000
    seen = Counter(tuple(lattice.draw_path(problem.temperature, rng)) for _ in range(draws))
    weights = np.exp(problem.scores() / problem.temperature)
    for path, p in zip(problem.paths, weights / weights.sum(), strict=True):
        assert abs(seen[path] - draws * p) <= 5 * math.sqrt(draws * p * (1 - p)) + 2


@given(problems([0.0]))
def test_a_candidates_terms_explain_swapping_it_in(problem):
    scores, lattice = dict(zip(problem.paths, problem.scores(), strict=True)), problem.lattice()
    path = lattice.draw_path(0.0, np.random.default_rng(0))
    ngram_terms, penalties = lattice.terms_along(path)
    shown = problem.log_probs + ngram_terms - penalties
    for i, column in zip(*np.nonzero(np.isfinite(problem.log_probs)), strict=True):
        swapped = (*path[:i], column, *path[i + 1 :])
        change = scores[swapped] - scores[tuple(path)]
        assert shown[i, column] - shown[i, path[i]] == pytest.approx(change, abs=1e-5)


@given(problems([0.0]))
def test_the_phrase_penalty_is_shown_as_a_penalty_and_not_as_the_tables_score(problem):
    path = np.zeros(len(problem.ids), np.int64)
    shown, _ = problem.lattice().terms_along(path)
    problem.phrases = None
    np.testing.assert_allclose(shown, problem.lattice().terms_along(path)[0], atol=1e-5)


def test_only_what_the_model_wrote_counts_as_a_phrase_in_any_block():
    canvas = Canvas(VOCABULARY, [0, 1], [2, 3, 9, 9, 9, 9], seed=0, holes=np.arange(6) > 1)
    canvas.answer[2:4], canvas.open[2:4] = [1, 2], False
    candidates = np.array([[0, 1, 2], [1, 2, 3]])
    offers = Offers.for_block(canvas, slice(4, 6), candidates, np.zeros((2, 3)))
    lattice = Guidance(phrases=PhrasePenalty(2)).lattice(offers, VOCABULARY, 0)
    assert lattice.penalties[1].tolist() == [[0, 0, 0], [0, 2, 0], [0, 0, 0]]


@given(problems([1e-9, 1e-6, 1e-3, 100.0]))
def test_extreme_temperatures(problem):
    lattice = problem.lattice()
    marginals = lattice.pair_marginals(problem.temperature)
    assert marginals.min() >= 0
    np.testing.assert_allclose(marginals.sum((1, 2)), 1)
    path = lattice.draw_path(problem.temperature, np.random.default_rng(0))
    assert tuple(path) in problem.paths
    if problem.temperature <= 1e-6:
        assert path.tolist() == lattice.draw_path(0.0, np.random.default_rng(0)).tolist()


@pytest.mark.parametrize(("survival", "weight"), [(0.9, 0.5), (0.5, 0.1)])
def test_known_risks(survival, weight):
    ids, marginals = np.array([[0], [1], [0], [1]]), np.full((3, 1, 1), 1 - survival)
    risk = REPETITIONS["risk"](ids, np.zeros((4, 1)), lambda: marginals)
    assert np.exp(-risk).ravel() == pytest.approx([1, 1, weight])


def test_known_fade():
    faded = [fade(step, 6) for step in range(7)]
    assert faded[1:5] == pytest.approx([0.9324, 0.6971, 0.3029, 0.0676], abs=5e-5)
    assert (faded[0], faded[5], faded[6]) == (1, 0, 0)


@pytest.mark.parametrize("prompt", PROMPTS)
@pytest.mark.parametrize("mute", [{"ngram_weight": 0}, {"top_k": 1}])
def test_muted_guidance_equals_none(guided, prompt, mute):
    common = {"preset": "guided", "length": 16, "steps": 3, "ending_delay": 0}
    alone = guided.generate(prompt, choice="independent", **common)
    assert guided.generate(prompt, choice="viterbi", **mute, **common).token_ids == alone.token_ids


def test_no_strength_and_a_finished_fade_skip_the_work(guided, monkeypatch):
    calls, risk = [], REPETITIONS["risk"]
    monkeypatch.setitem(REPETITIONS, "risk", lambda *a: calls.append(1) or risk(*a))

    def run(**more):
        common = {"preset": "guided", "length": 16, "steps": 8, "early_stop": False}
        return guided.generate(PROMPTS[4], **common, **more).token_ids

    assert run(repetition="risk", repetition_strength=0) == run()
    assert run(repetition="risk", fade_steps=1) == run()
    assert not calls
    run(repetition="risk")
    assert len(calls) == 5


def test_frames_explain_what_guidance_overruled(guided):
    (frame,) = guided.stream(PROMPTS[1], length=12, steps=1, repetition="expected")
    assert {one.overruled for one in frame.predictions} == {True, False}
    for one in frame.predictions:
        assert one.overruled == (one.token_id != one.candidates[0].token_id)
        best = max(one.candidates, key=lambda c: math.log(c.probability) + c.ngram_term - c.penalty)
        assert best.token_id == one.token_id == frame.token_ids[one.position]


@pytest.mark.parametrize("order", [2, 3])
def test_a_lattice_too_wide_is_refused_with_a_top_k_that_fits(guided, order):
    wide = {"length": 512, "steps": 2, "ngram_order": order, "order": "path_margin"}
    wide |= {"choice": "sample", "temperature": 1, "repetition": "risk"}
    with pytest.raises(unmask.SettingsError, match="largest top_k that fits") as refusal:
        guided.stream(PROMPTS[0], top_k=100 if order == 3 else 400, **wide)
    fitting = int(re.findall(r"\d+", str(refusal.value))[-1])
    tracemalloc.start()
    try:
        next(guided.stream(PROMPTS[0], top_k=fitting, **wide))
        assert 2e8 < tracemalloc.get_traced_memory()[1] < 1e9
    finally:
        tracemalloc.stop()


def test_a_chain_of_fixed_positions_has_one_path():
    lattice = Lattice(np.zeros((3, 1)), np.ones((2, 1, 1)), np.ones((1, 1, 1, 1), np.float32))
    assert lattice.pair_marginals(1.0).ravel().tolist() == [1, 1]
