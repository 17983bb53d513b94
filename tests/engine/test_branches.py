"""Going on from a step of an earlier run."""

import json

import pytest
import twins
from hypothesis import given, settings
from hypothesis import strategies as st
from support import MASK, PROMPTS, ROOT
from test_properties import combinations, guided_pangu, pipe  # noqa: F401

import unmask
from unmask.editing.branches import prepare_branch
from unmask.engine.requests import Request
from unmask.runs import traces
from unmask.runs.recorder import pieces_after

CAT, COUNT = PROMPTS[1], "Count from 1 to 9."


def as_saved(run):
    return json.loads(traces.dumps([run._recorded]))


@settings(max_examples=40)
@given(data=st.data())
def test_with_no_changes_it_takes_the_originals_remaining_steps(pipe, data):  # noqa: F811
    chosen = data.draw(combinations(pipe))
    chosen["temperature"] = min(chosen["temperature"], 0.8)
    chosen["max_length"] = chosen["length"] + data.draw(st.sampled_from([0, 0, 9]))
    run = pipe.trace(CAT, **chosen)
    step = data.draw(st.integers(0, len(run.frames)))
    other = pipe.branch(as_saved(run), step)
    expected = run.frames[step:] or run.frames[-1:]
    assert [frame.token_ids for frame in other.frames] == [frame.token_ids for frame in expected]
    refills = other.result.forwards - (run.result.forwards - step)
    assert refills == 0 or (refills == 1 and chosen["cache"] != "none")
    assert (other.result.text, other.result.settings) == (run.result.text, run.result.settings)


@settings(max_examples=30)
@given(data=st.data())
def test_changes_are_made_and_the_rest_is_kept(guided, data):
    run = guided.trace(CAT, **data.draw(combinations(guided)))
    step, size = data.draw(st.integers(1, len(run.frames))), len(run.frames[0].token_ids)
    pin, *reopen = data.draw(st.lists(st.integers(0, size - 1), min_size=1, unique=True))
    plainly = {"commit": "schedule", "remask": 0}
    other = guided.branch(run, step, pins={pin: " fox"}, reopen=reopen, **plainly)
    free = {MASK, *guided.tokenizer.ending_ids}
    old, new = run.frames[step - 1].token_ids, other.frames[-1].token_ids
    assert [new[pin]] == guided.tokenizer.encode(" fox")
    assert {i for i in range(size) if old[i] not in (new[i], *free)} <= {pin, *reopen}
    assert " fox" in other.result.text
    assert MASK not in other.result.token_ids


def test_its_trace_has_the_whole_history_and_can_be_branched_again(guided, cli, tmp_path):
    run = guided.trace(CAT, length=16, steps=8, early_stop=False)
    other = guided.branch(run, step=3, pins={5: " fox"}, reopen=[2], temperature=0.8)
    assert other.result.settings["choice"] == "sample"
    other.save(path := tmp_path / "branch.json")
    (saved,) = traces.read(path)
    assert saved["steps"][:3] == traces.runs_of(as_saved(run), "")[0]["steps"][:3]
    assert saved["branch"] == {"step": 3, "pins": {"5": " fox"}, "reopen": [2]}
    assert "".join(pieces_after(saved["pieces"], saved["steps"])).startswith(other.result.text)
    assert cli("replay", path).out == other.result.text + "\n"
    assert guided.branch(path, 4).result.token_ids == other.result.token_ids
    assert guided.branch(path, 2, temperature=0).result.token_ids == run.result.token_ids
    moved = guided.branch(path, pins={5: " owl"}).result
    ids = other.result.token_ids
    assert moved.token_ids == [*ids[:5], *guided.tokenizer.encode(" owl"), *ids[6:]]
    assert moved.forwards == 0


@pytest.mark.parametrize("name", ["v1/comparison.json", "v2/comparison.json", "v2/infill.json"])
def test_a_releases_trace_can_be_branched(guided, name):
    for run in traces.read(ROOT / "tests/formats" / name):
        assert guided.branch(run).result.text == run["result"]["text"]
        kept = pieces_after(run["pieces"], run["steps"][:1])
        frame = guided.branch(run, 1, commit="schedule", remask=0).frames[-1]
        assert all(old in (None, "∎", new) for old, new in zip(kept, frame.pieces, strict=True))


def test_a_ban_reopens_what_is_already_written(guided):
    run = guided.trace(CAT, length=24)
    assert "cat" in run.result.text
    other = guided.branch(run, ban=["cat"]).result
    assert "cat" not in other.text
    assert other.token_ids[3:] == run.result.token_ids[3:]


def test_an_answer_that_hit_its_cap_can_be_continued(pangu):
    run = pangu.trace(COUNT, length=6, block_length=1)
    whole, rest = pangu.generate(COUNT, block_length=1), pangu.branch(run, max_length=64).result
    assert (run.result.finish_reason, rest.finish_reason) == ("length", "ending")
    assert (rest.text, rest.forwards) == (whole.text, whole.forwards - 6)
    assert pangu.branch(run, length=9).result.token_ids == whole.token_ids[:9]


def test_another_preset_keeps_the_task(guided):
    run = guided.trace(CAT, length=16, steps=4, regex=r"[A-Za-z ]+\.", seed=3)
    settings = guided.branch(run, 1, preset="llada").result.settings
    expected = {"choice": "independent", "length": 16, "regex": r"[A-Za-z ]+\.", "seed": 3}
    assert settings.items() >= expected.items()


def test_it_is_plain_data(guided):
    engine, run = guided._engine, guided.trace(CAT, length=16, steps=8)
    request = prepare_branch(engine, run._recorded, 2, {4: " fox"}, [0], {})
    copied = Request.from_dict(json.loads(json.dumps(request.to_dict())))
    assert len({result.text for result in engine.finish([request, copied])}) == 1


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"step": 9}, "step must be a whole number from 0 to 2"),
        ({"step": -1}, "step must be"),
        ({"step": "1"}, "step must be"),
        ({"reopen": [8]}, "reopen has position 8"),
        ({"reopen": 3}, "reopen must be a list"),
        ({"pins": {8: "a"}}, "pins reach position 8"),
        ({"pins": {0: MASK}}, "no token that an answer can hold"),
        ({"pins": {0: "The old", 1: "a"}}, "pins overlap"),
        ({"pins": {1: " fox"}, "reopen": [1]}, "both in pins and in reopen"),
        ({"pins": {1: " fox", 2: "."}, "ban": ["fox"]}, "both in pins and in ban"),
        ({"length": 4}, "has 8 tokens at that step"),
        ({"regex": "z+"}, "regex cannot be met"),
        ({"tempreature": 1}, "did you mean temperature"),
    ],
)
def test_a_bad_branch_is_named(guided, asked, cause):
    with pytest.raises(unmask.UnmaskError, match=cause):
        guided.branch(guided.trace(CAT, length=8, steps=2), **asked)


def test_what_the_model_cannot_do_is_refused(plain, pangu):
    run = pangu.trace(COUNT, length=12, block_length=4)
    with pytest.raises(unmask.UnmaskError, match="cannot rewrite a token with later text"):
        pangu.branch(run, reopen=[1])
    with pytest.raises(unmask.UnmaskError, match="load the model that made it"):
        plain.branch(run)
    with pytest.raises(unmask.UnmaskError, match="takes a Run from trace"):
        plain.branch(run.result)


def test_adapted_defaults_do_not_override_what_it_inherits(plain, tmp_path):
    unmask.pair_score("mine")(lambda first, second: -1.0 * (first == second))
    twins.sdar(tmp_path)
    blocks = unmask.load(tmp_path, scorer=None, device="cpu")
    for pipeline, asked in [
        (blocks, {"block_length": 8, "temperature": 0}),
        (plain, {"pair_score": "mine", "temperature": 2}),
        (plain, {"choice": "viterbi", "ngram_weight": 0, "ngram_order": 3, "phrase_penalty": 1}),
    ]:
        run = pipeline.trace(CAT, length=16, **asked)
        other = pipeline.branch(run, 2).result
        assert (other.settings, other.token_ids) == (run.result.settings, run.result.token_ids)


def test_an_answer_that_was_closed_early_stays_marked(plain):
    run = plain.trace(COUNT, length=6, regex=r"(\d, )*\d\.")
    kept = plain.branch(run, length=32).result
    assert (kept.text, kept.finish_reason) == (run.result.text, "length")
    assert "in the run that this one branches from" in kept.notices[0]
    assert plain.branch(run, 0, length=32).result.finish_reason == "ending"


def test_the_canvas_is_kept_whatever_the_new_length(guided):
    run = guided.trace(CAT, length=32, max_length=64, steps=8)
    assert guided.branch(run, length=8).result.token_ids == run.result.token_ids
    assert guided.branch(run, 0, max_length=None).result.settings["max_length"] is None


def test_a_ranged_infill_keeps_its_text_from_step_0(guided):
    run = guided.trace(COUNT, infill="1, 2,[MASK*1-4] 5")
    assert guided.branch(guided.branch(run, 0)).result.text == run.result.text


def test_a_ranged_infill_keeps_its_text_from_every_step(plain):
    run = plain.trace(infill="The [MASK*1-4] sleeps.")
    assert len(run.frames[1].token_ids) != len(run.frames[-1].token_ids)  # another fill won
    for step in range(len(run.frames) + 1):
        assert plain.branch(run, step).result.text == run.result.text
    steered = plain.branch(run, 2, pins={run.frames[1].pieces.index(None): " owl"})
    assert "owl" in steered.result.text
    assert plain.branch(steered).result.text == steered.result.text


def test_settled_tokens_stay_when_several_windows_are_partly_written(guided):
    run = guided.trace(CAT, length=12, block_length=4, steps=12, remask=1, min_tokens=12)
    *earlier, last = guided.branch(run, reopen=[1, 6], remask=3, temperature=3, seed=1).frames
    assert all(f.token_ids[: f.settled] == last.token_ids[: f.settled] for f in earlier)


def test_a_damaged_or_foreign_run_gets_a_sentence_or_a_whole_answer(guided):
    (run,) = as_saved(guided.trace(CAT, length=8, steps=2))["runs"]
    foreign = run | {"settings": run["settings"] | {"order": "absent"}}
    with pytest.raises(unmask.SettingsError, match="order must be one of"):
        guided.branch(foreign, 1)
    assert guided.branch(foreign, 1, order="confidence").result.text == run["result"]["text"]
    first = run["steps"][0]
    first["progress"]["written"] += [[500, 5, 1, 1], [7, MASK, 1, 1]]
    first["progress"]["pinned"] = [7, 500]
    first["changed"] = [one for one in first["changed"] if one[0] != 7]
    empty = first | {"changed": [], "committed": [], "forced": [], "predictions": [], "end": 0}
    run["steps"] = [*[empty | {"length": 10**6}] * 200, first | {"length": 8}]
    assert MASK not in guided.branch(run).result.token_ids
