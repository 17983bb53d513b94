"""What `unmask check` tries beyond its questions."""

import re
from dataclasses import replace

import pytest
from support import LLADA, PROMPTS

from unmask.engine import self_test

KNOWN = [(PROMPTS[4], "", "owl"), (PROMPTS[1], "", "cat"), (PROMPTS[2], "", "5")]


def test_the_report_covers_the_features_and_the_speed(cli, monkeypatch):
    monkeypatch.setattr(self_test, "QUESTIONS", KNOWN)
    monkeypatch.setattr("unmask.cli.check_report._modes", lambda _: [{"preset": "fast"}])
    monkeypatch.setattr("unmask.models.loading.hardware.bytes_a_second", lambda _: 1e9)
    report = cli("check", "--model", LLADA, "--scorer", "none", "--device", "cpu").out
    assert all(f"PASS  {name}" in report for name in ("growth", "a hole", "JSON", "a batch"))
    step, ratio, floor = map(
        float, re.search(r"([\d.]+) ms\. That is (\S+) times the (\S+)", report).groups()
    )
    assert floor == pytest.approx(4e-6 * (3 * 10 * 64**2 + 2 * 512 * 64), rel=0.01)
    assert ratio == pytest.approx(step / floor, abs=0.2, rel=0.01)


def test_a_model_that_is_wrong_only_in_a_batch_fails_that_trial(plain, monkeypatch):
    def denoiser(passes):
        return model.denoiser(passes).roll(len(passes) - 1, 1)

    engine, model = plain._engine, plain._engine.model
    monkeypatch.setattr(self_test, "QUESTIONS", KNOWN)
    monkeypatch.setattr(engine, "model", replace(model, denoiser=denoiser))
    assert self_test.FEATURES["a batch"](engine).passed is False
