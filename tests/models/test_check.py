"""What `unmask check` tries beyond its questions."""

import re
from dataclasses import replace

import pytest
from support import LLADA, PROMPTS

from unmask.engine import self_test
from unmask.models.runner.roofline import Roofline

KNOWN = [(PROMPTS[4], "", "owl"), (PROMPTS[1], "", "cat"), (PROMPTS[2], "", "5")]


@pytest.mark.parametrize("peak", [1e15, 1e9])
def test_the_report_covers_the_features_and_the_speed(cli, monkeypatch, plain, peak):
    monkeypatch.setattr(self_test, "QUESTIONS", KNOWN)
    monkeypatch.setattr("unmask.cli.check_report._modes", lambda _: [{"preset": "fast"}])
    monkeypatch.setattr(Roofline, "measure", lambda _: Roofline(1e9, peak))
    report = cli("check", "--model", LLADA, "--scorer", "none", "--device", "cpu").out
    assert all(f"PASS  {name}" in report for name in ("growth", "a hole", "JSON", "a batch"))
    lines = re.findall(r"([\d.]+) ms a step, (\S+) times the floor of (\S+)", report)
    (step, ratio, floor), (_, _, floor_of_16) = (map(float, line) for line in lines)
    one = plain.generate(KNOWN[0][0], length=64, seed=0)
    parameters, tokens = 3 * 10 * 64**2 + 2 * 512 * 64, one.tokens_read / one.forwards
    assert floor == pytest.approx(1e-6 * parameters * (4 if peak > 1e9 else 2 * tokens), rel=0.01)
    assert floor_of_16 == floor if peak > 1e9 else floor_of_16 > 2 * floor
    assert ratio == pytest.approx(step / floor, abs=0.2, rel=0.01)


def test_a_model_that_is_wrong_only_in_a_batch_fails_that_trial(plain, monkeypatch):
    def denoiser(passes):
        return model.denoiser(passes).roll(len(passes) - 1, 1)

    engine, model = plain._engine, plain._engine.model
    monkeypatch.setattr(self_test, "QUESTIONS", KNOWN)
    monkeypatch.setattr(engine, "model", replace(model, denoiser=denoiser))
    assert self_test.FEATURES["a batch"](engine).passed is False
