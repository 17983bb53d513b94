"""Holes that find their own length, and how holes are written."""

import gc
import itertools
import json
import re
import time
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import MASK, PROMPTS

import unmask
from unmask.editing.cost import cost_of
from unmask.editing.lengths import best_first
from unmask.engine.requests import Request
from unmask.engine.task import Call
from unmask.runs import traces
from unmask.runs.recorder import pieces_after
from unmask.text.holes import Holes

COUNT = "Count from 2 to 7."


@pytest.mark.parametrize("missing", ["fox", "fox counts the stars"])
def test_a_hole_takes_the_length_of_what_is_missing(guided, forwards, missing):
    whole = "The old fox counts the stars at night."
    codec, model = guided._engine.checkpoint.tokenizer.codec, forwards.denoiser
    known = np.array([*codec.prefix, *guided.tokenizer.encode(whole)])

    def knows_one_sentence(passes):
        logits = model(passes) * 0
        for own, one in zip(
            logits.split([len(p.logit_positions) for p in passes]), passes, strict=True
        ):
            if len(one.ids) == len(known):
                own[range(len(own)), known[one.logit_positions]] = 20
        return logits

    forwards.denoiser = knows_one_sentence
    (hole,) = guided.infill(whole.replace(missing, "[MASK*?]")).holes
    assert (hole["text"], hole["length"]) == (missing, len(guided.tokenizer.encode(f" {missing}")))


def test_zero_deletes_the_hole_with_its_space(plain):
    result = plain.infill("2, 3, 4 [MASK*0-3], 5, 6, 7.", prompt=COUNT)
    assert (result.text, result.holes[0]["length"]) == ("2, 3, 4, 5, 6, 7.", 0)
    assert plain.infill("The [MASK*0-0] old [MASK*0-0]fox [MASK*0-0].").text == "The old fox."
    assert len(plain.infill("[MASK*0-1]").token_ids) == 1
    with pytest.raises(unmask.UnmaskError, match="is empty"):
        plain.infill("[MASK*0-0]")


@settings(max_examples=15)
@given(data=st.data())
def test_given_text_stays_and_each_length_is_in_its_range(guided, data):
    texts = st.sampled_from(["", "The old", " fox ", "é\n", "<|eot_id|>", "🦊"])
    ranges = data.draw(st.lists(st.sampled_from([(0, 2), (1, 3), (2, 2), (0, 1)]), max_size=2))
    ranges, parts = [(0, 3), *ranges], [data.draw(texts) for _ in range(len(ranges) + 2)]
    chosen = {"preset": data.draw(st.sampled_from(["guided", "fast", "revise", "verify"]))}
    chosen |= {"block_length": data.draw(st.sampled_from([2, 32]))}
    engine, holes = guided._engine, Holes(parts, [range(a, b + 1) for a, b in ranges])
    request = engine.prepare(PROMPTS[1], chosen, holes)
    frames = [*engine.frames(request)]
    result = frames[-1].result
    fills = [hole["text"] for hole in result.holes]
    assert result.text == parts[0] + "".join(map(str.__add__, fills, parts[1:]))
    assert all(hole["length"] <= most for hole, (_, most) in zip(result.holes, ranges, strict=True))
    assert MASK not in result.token_ids
    assert [frame.done for frame in frames] == [False] * (len(frames) - 1) + [True]
    assert frames[-1].token_ids[: len(result.token_ids)] == result.token_ids
    copied = Request.from_dict(json.loads(json.dumps(request.to_dict())))
    assert engine.finish([copied])[0].holes == result.holes


def test_a_hole_at_the_end_holds_its_fewest_tokens(plain):
    assert plain.infill("2, 3, 4, 5, 6, 7.[MASK*3-6]", prompt=COUNT).holes[0]["length"] >= 3


def test_the_answer_is_that_of_the_fixed_hole_and_its_settings_replay_it(guided):
    text, chosen = "The old [MASK*{}] the moon.", {"temperature": 1.5, "steps": 3}
    result = guided.infill(text.format("?"), **chosen)
    again = guided.infill(text.format("?"), **result.settings)
    assert (again.text, again.holes) == (result.text, result.holes)
    (hole,) = result.holes
    assert hole["alternatives"]
    for one in [hole, *hole["alternatives"]]:
        fixed = guided.infill(text.format(one["length"]), seed=result.settings["seed"], **chosen)
        assert fixed.holes[0]["text"] == one["text"]
        assert one["score"] <= hole["score"]


def test_it_costs_one_more_model_call_however_many_holes_there_are(guided, forwards):
    read = []
    for count in (1, 4):
        forwards.seen.clear()
        result = guided.infill("The" + " [MASK*?] cat" * count, steps=2, block_length=64)
        assert result.forwards == len(forwards.seen) <= 3
        assert result.tokens_read == sum(len(p.ids) for passes, _ in forwards.seen for p in passes)
        assert all(hole["alternatives"] for hole in result.holes)
        read.append([len(passes) for passes, _ in forwards.seen])
    assert read[0][0] == read[1][0] == 24
    assert max(read[1][1:]) <= 5


def test_the_cost_is_known_beforehand(guided, forwards):
    request = guided._engine.prepare(None, {}, "The old [MASK*0-9] fox [MASK*?].")
    guided._engine.finish([request])
    (passes, shape), *later = forwards.seen
    cost = cost_of(request)
    assert (cost.probe_tokens, cost.logit_rows) == (sum(len(p.ids) for p in passes), shape[0])
    assert max(len(passes) for passes, _ in later) <= cost.rows


def test_in_a_batch_it_gives_what_it_gives_alone(guided):
    engine = guided._engine
    texts = "The old [MASK*?] the moon.", None, "[MASK*0-4] fox [MASK*2] runs."
    requests = [engine.prepare(PROMPTS[1], {"seed": 1, "length": 16}, text) for text in texts]
    alone = [engine.finish([request])[0].text for request in requests]
    assert [result.text for result in engine.finish(requests)] == alone


def test_a_trace_follows_the_canvas_as_its_length_changes(guided, tmp_path):
    run = guided.trace(COUNT, infill="2, 3, [MASK*?] 6, 7.")
    run.save(tmp_path / "run.json")
    (recorded,) = traces.read(tmp_path / "run.json")
    for count, frame in enumerate(run.frames, 1):
        pieces = pieces_after(recorded["pieces"], recorded["steps"][:count])
        assert pieces == frame.pieces
    assert "".join(pieces) == run.result.text
    assert len(pieces) < len(recorded["pieces"])


def test_a_branch_goes_on_with_the_lengths_that_its_step_shows(guided):
    run = guided.trace(COUNT, infill="2, 3, [MASK*?] 6, 7 [MASK*0-1].", preset="llada")
    for step, frame in enumerate(run.frames, 1):
        ids = guided.branch(run, step=step, seed=run.result.settings["seed"] + 1).result.token_ids
        assert all(old in (MASK, new) for old, new in zip(frame.token_ids, ids, strict=True))
    assert guided.branch(run, step=0).result.holes == run.result.holes
    assert guided.branch(run, step=1, pins={4: " 9"}).result.text.startswith("2, 3, 9")


def test_a_constraint_decides_the_lengths(guided):
    regex = r"Call \d{5} or \d{2}\."
    assert re.fullmatch(regex, guided.infill("Call [MASK*?] or [MASK*?].", regex=regex).text)
    with pytest.raises(unmask.SettingsError, match="regex cannot be met"):
        guided.infill("Call [MASK*0-1] or 12.", regex=regex)


def test_combinations_come_once_each_and_best_first():
    scores = [{0: -1.0, 1: 0.0, 2: -0.3}, {4: 2.0}, {1: 0.5, 2: 0.1, 3: -2.0, 4: 0.45}]

    def total(lengths):
        return sum(one[length] for one, length in zip(scores, lengths, strict=True))

    assert [*best_first(scores)] == sorted(itertools.product(*scores), key=total, reverse=True)


@pytest.mark.parametrize(
    ("size", "cause"),
    [
        ("6-2", "reversed"),
        ("0-999999999999999999999999", "may end at 64"),
        *[(size, "whole number") for size in ("1-", "-3", "1-2-3", "1..3", "??", "", "1.5-2")],
    ],
)
def test_a_bad_range_is_named(plain, size, cause):
    with pytest.raises(unmask.UnmaskError, match=cause) as raised:
        plain.infill(f"The [MASK*{size}] runs.")
    assert f"[MASK*{size}]" in str(raised.value)


def test_a_model_that_cannot_see_ahead_refuses_by_name(pangu):
    with pytest.raises(unmask.UnmaskError, match="cannot choose the length of a hole"):
        pangu.infill("The old[MASK*?]", prompt=PROMPTS[1])


def test_a_hole_in_an_ordinary_prompt_is_pointed_out(plain):
    with pytest.warns(UserWarning, match=r"'\[MASK\*4\]' in the prompt is kept as text"):
        assert plain.generate("The old [MASK*4] runs.", length=2).notices


def test_an_infill_can_keep_the_word_itself(plain):
    result = plain.infill(r"Write [\MASK], [\MASK*2] or [\\MASK] for C:\[MASK].")
    assert result.text.startswith("Write [MASK], [MASK*2] or [\\MASK] for C:\\")
    assert (len(result.holes), result.notices) == (1, [])


@pytest.mark.parametrize("typo", ["[MAKS]", "MASK]", "{MASK}", "[MSK*2]", "MASK*3]", "[mask]"])
def test_a_near_miss_beside_a_real_hole_gets_a_notice(plain, typo):
    (notice,) = plain._engine.prepare(None, {}, f"The {typo} old [MASK] runs.").notices
    assert notice.startswith(f"{typo!r} is kept as text")


def test_ordinary_text_and_a_suffix_get_no_advice_on_holes(plain):
    prepare = plain._engine.prepare
    assert not prepare(None, {}, "[TASK] [SMS] a[BIT_MASK] the MASK is [MASK].").notices
    assert not prepare(None, {}, Holes(["x = y[mask] + [MASK]", "[MAKS]"], [range(3)])).notices


@pytest.mark.parametrize("fault", [None, RuntimeError("broken")])
def test_an_ended_job_holds_no_row(guided, forwards, fault):
    engine = guided._engine
    request = engine.prepare(None, {"cache": "dual"}, "The old [MASK*?] the moon.")
    call = Call()
    lane = engine.add(call, [(0, request)], detailed=True)
    engine.scheduler.step_until(lane, lambda: call.outputs)
    rows = [weakref.ref(row) for row in call.works[0].members]
    forwards.fault = fault
    engine.scheduler.step_until(lane, lambda: call.outputs[-1].is_last)
    gc.collect()
    assert bool(call.outputs[-1].error) == bool(fault)
    assert [row() for row in rows] == [None] * 4


def test_time_that_runs_out_among_the_lengths_still_gives_a_result(guided):
    request = guided._engine.prepare(None, {}, "The old [MASK*?] the moon.")
    (frame,) = guided._engine.frames(request, deadline=0)
    assert (frame.result.finish_reason, frame.result.forwards) == ("time", 1)


def test_a_run_stops_at_a_blocks_end_if_the_next_block_would_be_late(plain, monkeypatch):
    clock, engine = [0.0], plain._engine
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    chosen = {"preset": "llada", "length": 24, "block_length": 4, "min_tokens": 24}
    forward = engine.scheduler.forward

    def a_second_long(passes):
        clock[0] += 1
        return forward(passes)

    monkeypatch.setattr(engine.scheduler, "forward", a_second_long)
    *_, last = engine.frames(engine.prepare(COUNT, chosen), deadline=10.5)
    assert (last.result.finish_reason, last.result.forwards) == ("time", 8)
    assert [token == MASK for token in last.token_ids] == [False] * 8 + [True] * 16


def test_modernbert_no_longer_pads_a_short_answer(modernbert):
    result = modernbert.infill("The capital of France is [MASK*?], and it lies on the Seine.")
    assert result.holes[0]["text"] == "Paris"
    assert modernbert.infill("def add(a, b):\n    return [MASK*?]\n").holes[0]["text"] == "a + b"
