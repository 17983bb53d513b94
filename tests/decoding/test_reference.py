"""Outputs recorded from other decoders."""

import json

import numpy as np
import pytest
import torch
from support import REFERENCE, TABLES, cases

from decoding.choosing.lattice.guidance import Guidance
from decoding.denoiser import Attention, Pass
from scorers.tables import Scorer


def recorded(pipe, case):
    """The cases give only the settings that differ from the original Space's method."""
    return ({"preset": "guided"} if pipe._engine.abilities.traits.sees_ahead else {}) | case[
        "settings"
    ]


def holds(pipe, case):
    result = pipe.generate(case["prompt"], **recorded(pipe, case))
    assert result.token_ids == case["token_ids"]
    assert result.forwards <= case.get("max_forwards", case["settings"]["steps"])


@pytest.mark.parametrize("case", cases("llada", "caches", "endings"))
def test_llada_and_fast_dllm(plain, case):
    holds(plain, case)


@pytest.mark.parametrize("case", cases("bigram", "lattice"))
def test_original_space(guided, case):
    holds(guided, case)


@pytest.mark.parametrize("case", cases("samplers"))
def test_the_fields_samplers_step_by_step(plain, case):
    holds(plain, case)
    frames = plain.stream(case["prompt"], **recorded(plain, case))
    assert [frame.pieces.count(None) for frame in frames] == case["masks_left"]


@pytest.mark.parametrize("case", cases("pangu"))
def test_pangu(pangu, case):
    holds(pangu, case)


@pytest.mark.parametrize("case", cases("sampling"))
def test_pair_marginals(guided, case, monkeypatch):
    built = []
    build = Guidance.lattice

    def spy(self, offers, *rest):
        built.append((offers, build(self, offers, *rest)))
        return built[-1][1]

    monkeypatch.setattr(Guidance, "lattice", spy)
    next(guided.stream(case["prompt"], **recorded(guided, case)))
    offers, lattice = built[0]
    assert offers.ids[1:-1].tolist() == case["candidates"]
    marginals = lattice.pair_marginals(case["settings"]["temperature"])[1:-1]
    np.testing.assert_allclose(marginals, case["pair_marginals"], atol=1e-4)


@pytest.mark.parametrize(("fixture", "model"), [("plain", "tiny-llada"), ("pangu", "tiny-pangu")])
def test_prompt_ids_and_logits(request, fixture, model):
    recorded = json.loads((REFERENCE / "logits.json").read_text())[model]
    engine = request.getfixturevalue(fixture)._engine
    assert engine.prepare(recorded["prompt"], {}).encoded.before == recorded["prompt_ids"]
    ids = np.array(recorded["input_ids"])
    one = Pass(
        ids,
        np.arange(len(ids))[-4:],
        attention=Attention.CAUSAL if model == "tiny-pangu" else Attention.FULL,
    )
    expected = torch.tensor(recorded["last_4_logits"])
    torch.testing.assert_close(engine.model.denoiser([one]), expected, atol=1e-4, rtol=0)


def assert_recorded_scores(tables):
    recorded = json.loads((TABLES / "scores.json").read_text())
    for pair in recorded["pairs"]:
        ids = np.array(pair["ids"])[:, None]
        assert tables.pair_counts(ids).item() == pair["count"]
        for name in ("pmi", "conditional"):
            score = Scorer(tables, pair_score=name)(ids)[0].item()
            assert score == pytest.approx(pair[name], abs=1e-5)
    for triple in recorded["triples"]:
        score = Scorer(tables, order=3, trigram_weight=1)(np.array(triple["ids"])[:, None])[1]
        assert score.item() == pytest.approx(triple["delta"], abs=1e-5)


def test_pair_and_triple_scores(guided):
    assert_recorded_scores(guided._engine.tables["tables"])
