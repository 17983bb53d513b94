"""Users' own logits processors, reopen rules and pair scores."""

from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import MASK, PROMPTS, scripted
from test_properties import combinations

import unmask
from unmask.settings import parts

COUNT = PROMPTS[2]


def test_processors_run_in_turn_on_their_own_row_alone(guided):
    (comma,), seen = guided.tokenizer.encode(","), []

    @unmask.logits_processor("no_commas")
    def no_commas(logits, step):
        logits[:, comma] = -torch.inf
        return logits

    @unmask.logits_processor("watch")
    def watch(logits, step, label="none"):
        step.state["calls"] = step.state.get("calls", 0) + 1
        masks = np.flatnonzero(step.canvas == MASK).tolist()
        seen.append((step.state["calls"], label, masks == step.positions.tolist()))
        assert logits[:, comma].isinf().all()
        return logits

    engine, asked = guided._engine, {"length": 16, "steps": 2, "early_stop": False}
    processed = asked | {"processors": ["no_commas", "watch"], "options": {"label": "mine"}}
    results = engine.finish([engine.prepare(COUNT, one) for one in (processed, asked, processed)])
    assert ["," in result.text for result in results] == [False, True, False]
    assert seen == [(1, "mine", True)] * 2 + [(2, "mine", True)] * 2


def test_a_processors_own_tensor_is_not_changed(guided):
    fixed = torch.zeros(4, 512)
    unmask.logits_processor("fixed")(lambda logits, step: fixed[: len(logits)])
    guided.generate(COUNT, length=4, steps=2, processors="fixed", logit_bias={5: 3})
    assert not fixed.any()


def test_a_reopen_rule_gives_second_thoughts():
    @unmask.reopen_rule("doubts")
    def doubts(step, level=0.3):
        assert (step.canvas[step.positions] == step.tokens).all()
        return step.confidence < level

    def beliefs(answer):
        later = [{3: 0.9}, {4: 0.8}] if answer[0] == 2 else [{9: 0.7}, {4: 0.5}]
        return [{2: 0.95}, *later, {5: 0.3}]

    def canvases(**asked):
        steps = unmask.decode_ids(scripted(beliefs), [0], 1, length=4, steps=2, **asked)
        return [(step.token_ids, step.reopened) for step in steps]

    assert canvases(reopen_rule="doubts")[-1] == ([2, 9, 4, 5], [])
    revised = canvases(reopen_rule="doubts", options={"level": 0.8})
    assert revised == [([2, 9, 1, 1], []), ([2, 3, 4, 5], [1])]


@settings(max_examples=40)
@given(data=st.data())
def test_reopening_everything_still_ends_within_the_steps(guided, data):
    unmask.reopen_rule("all")(lambda step: step.confidence >= 0)
    chosen = data.draw(combinations(guided)) | {"remask": 0, "reopen_rule": "all"}
    *earlier, last = guided.stream(COUNT, **chosen)
    edits = chosen["length"] * chosen["edit_steps"] * (chosen["commit"] == "edit")
    assert last.result.forwards <= chosen["steps"] + edits
    assert MASK not in last.result.token_ids
    assert all(f.token_ids[: f.settled] == last.token_ids[: f.settled] for f in earlier)


@pytest.mark.parametrize("seed", range(4))
def test_a_pair_score_needs_no_tables_and_gives_the_best_path(seed):
    rng = np.random.default_rng(seed)
    table, logits = rng.normal(size=(5, 5)), rng.normal(size=(1, 5, 5)).astype(np.float32)
    unmask.pair_score("mine")(lambda first, second: table[first, second])

    def score(path):
        own = sum(logits[0, i + 1, token] for i, token in enumerate(path))
        return own + 2 * sum(table[pair] for pair in zip((0, *path), path, strict=False))

    asked = {"preset": "guided", "length": 4, "steps": 1, "pair_score": "mine", "ngram_weight": 2}
    (step,) = unmask.decode_ids(lambda ids: torch.tensor(logits), [0], 1, **asked)
    assert tuple(step.token_ids) == max(product((0, 2, 3, 4), repeat=4), key=score)


@pytest.mark.parametrize(
    ("register", "setting", "function", "cause"),
    [
        ("logits_processor", "processors", lambda logits, step: None, "must return a tensor"),
        ("logits_processor", "processors", lambda logits, step: logits[:1], r"not \[1, 512\]"),
        ("logits_processor", "processors", lambda logits, step: 1 / 0, "ZeroDivisionError at"),
        ("reopen_rule", "reopen_rule", lambda step: step.confidence, "true or false for each"),
        ("pair_score", "pair_score", lambda first, second: np.zeros(3), "a number for each pair"),
        ("pair_score", "pair_score", lambda first, second: np.nan, "holds no NaN"),
    ],
)
def test_a_faulty_part_is_named(guided, register, setting, function, cause):
    getattr(unmask, register)("faulty")(function)
    with pytest.raises(unmask.UnmaskError, match=f"'faulty' .*{cause}"):
        guided.generate(COUNT, length=4, steps=2, **{setting: "faulty"})


def test_our_names_and_wrong_signatures_are_refused():
    with pytest.raises(unmask.UnmaskError, match="one of unmask's own"):
        unmask.pair_score("pmi")(lambda first, second: 0)
    with pytest.raises(unmask.UnmaskError, match="takes the logits and the step"):
        unmask.logits_processor("short")(lambda logits: logits)
    assert "short" not in parts.REGISTRY["processors"]
